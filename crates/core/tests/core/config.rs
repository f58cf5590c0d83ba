use crate::support::*;
use proptest::prelude::*;
use surefoot_core::config::{Draft, Head, HeadChoice, KEYS, Multiclass, PRESETS, Plan, Root};
use surefoot_core::diagnostic::{Code, Diagnostics, explain};

fn load(text: &str, settings: &[&str]) -> Result<Plan, Diagnostics> {
    let mut draft = Draft::parse("test.toml", text, None)?;
    draft.set("data.root=data");
    for line in settings {
        draft.set(line);
    }
    Plan::new(draft)
}

#[test]
fn every_invalid_head_is_refused_and_both_of_its_fixes_work() {
    let cases = [
        ("model.num_classes = 1\nmodel.activation = 'softmax'", "softmax needs 2 or more classes"),
        ("model.num_classes = 3\nmodel.activation = 'sigmoid'", "overlapping labels"),
        ("model.num_classes = 3\nloss.kind = 'bce'", "BCE doesn't fit a multiclass head"),
        ("model.activation = 'softmax'\nloss.kind = 'bce_dice'", "BCE doesn't fit a multiclass head"),
        ("model.num_classes = 1\nloss.kind = 'cross_entropy'", "cross-entropy doesn't fit a binary head"),
        ("model.activation = 'sigmoid'\nloss.kind = 'ce_dice'", "cross-entropy doesn't fit a binary head"),
    ];
    for (text, reason) in cases {
        let from_flags = load("", &Vec::from_iter(text.lines())).unwrap_err();
        for problems in [load(text, &[]).unwrap_err(), from_flags] {
            let [error] = &problems.0[..] else { panic!("{problems}") };
            assert_eq!((error.code.exit_code(), error.marks.len(), error.help.len()), (2, 2, 2));
            assert_says(error, &[reason]);
            for fix in &error.help {
                _ = load(text, &Vec::from_iter(fix.settings.iter().map(String::as_str))).unwrap();
            }
        }
    }
}

#[test]
fn a_conflict_marks_both_lines() {
    insta::assert_snapshot!(load("[model]\nnum_classes = 1\n\n[loss]\nkind = \"cross_entropy\"\n", &[]).unwrap_err());
}

#[test]
fn every_mistake_is_reported_in_one_pass() {
    let text = "[model]\nepochs = 3\n\n[train]\nlearing_rate = 0.1\nbatch_size = \"8\"\nprecision = \"fp32\"\n";
    insta::assert_snapshot!(load(text, &["train.epochs=0"]).unwrap_err());
}

#[test]
fn values_out_of_range_are_refused() {
    let lines = [
        "model.num_classes = 0",
        "model.num_classes = 256",
        "model.widths = []",
        "model.widths = [8, 0]",
        "train.batch_size = 0",
        "train.batch_size = 2.5",
        "train.epochs = 99999999999999999999",
        "train.learning_rate = 0",
        "train.learning_rate = -1e-3",
        "train.learning_rate = nan",
        "train.learning_rate = inf",
        "data.size = [1, 2, 3]",
        "data.val_fraction = 1",
        "data.group = '('",
        "data.labels = [0, '#12']",
        "loss.class_weights = [0, 0]",
        "seed = -1",
        "version = 2",
    ];
    for line in lines {
        for problems in [load(line, &[]).unwrap_err(), load("", &[line]).unwrap_err()] {
            assert_eq!(problems.0[0].code, Code::BadValue, "{line}");
            assert_says(&problems.0[0], &[line, "must be"]);
        }
    }
}

#[test]
fn settings_that_disagree_are_refused() {
    for (text, code) in [
        ("model.num_classes = 3\nloss.class_weights = [1, 2]", Code::Conflict),
        ("model.num_classes = 3\ndata.labels = [0, 255]", Code::Conflict),
        ("data.labels = [0, 255]\ndata.names = ['a', 'b', 'c']", Code::Conflict),
        ("data.labels = [0, 255]\ndata.ignore = 255", Code::Conflict),
        ("data.val_fraction = 0.5\ndata.test_fraction = 0.5", Code::Conflict),
        ("[data]\nsize = 64\n[train]\ndata.size = 32", Code::Conflict),
        ("data.size = 8", Code::TooSmall),
        ("data.size = 16\ntrain.batch_size = 1", Code::TooSmall),
    ] {
        let error = &load(text, &[]).unwrap_err().0[0];
        assert_eq!(error.code, code, "{text}");
        for fix in error.help.iter().filter(|help| !help.settings.is_empty()) {
            load(text, &Vec::from_iter(fix.settings.iter().map(String::as_str))).unwrap();
        }
    }
}

#[test]
fn any_one_key_implies_the_head() {
    let three = HeadChoice::Fixed(Head::Multiclass(Multiclass::softmax::<3>()));
    for (text, head) in [
        ("", HeadChoice::FromData),
        ("loss.kind = 'bce'", HeadChoice::Fixed(Head::Binary)),
        ("model.activation = 'softmax'", HeadChoice::Softmax),
        ("model.num_classes = 3", three),
    ] {
        assert_eq!(load(text, &[]).unwrap().head, head);
    }
}

#[test]
fn a_fix_can_be_pasted_at_the_end_of_any_config() {
    let plan = load("[data]\nsize = 64\n[train]\nepochs = 2\ndata.ignore = 255\nmodel.num_classes = 3", &[]).unwrap();
    assert_eq!((plan.data.ignore.as_ref().map(Vec::len), plan.head.classes()), (Some(1), Some(3)));
}

#[test]
fn a_config_reads_alike_in_any_encoding_and_finds_data_beside_itself() {
    let project = Project::empty();
    let text = "# größe\r\n[data]\r\nroot = \"bilder-ä\"\r\n";
    std::fs::create_dir(project.path("bilder-ä")).unwrap();
    let utf16 = "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for bytes in [format!("\u{feff}{text}").into_bytes(), utf16, text.chars().map(|c| c as u8).collect()] {
        let plan = Plan::new(Draft::find(&project.write("a.toml", bytes).path("a.toml")).unwrap()).unwrap();
        assert!(matches!(&plan.data.root, Root::Folder(root) if *root == project.path("bilder-ä")));
    }
}

#[test]
fn presets_load() {
    for (name, _) in PRESETS {
        assert_eq!(
            Plan::new(Draft::find(name.as_ref()).unwrap()).unwrap().source(),
            Some(&*format!("built-in {name}"))
        );
    }
}

#[test]
fn the_manual_has_every_key_and_every_code() {
    let manual = include_str!("../../../../docs/config.md");
    for key in KEYS {
        assert!(manual.contains(&format!("`{key}`")), "{key}");
    }
    assert_eq!(
        Vec::from_iter(explain::sections().map(|(id, _)| id)),
        Vec::from_iter(Code::ALL.iter().map(|code| code.id()))
    );
}

#[test]
fn a_pasted_pytorch_error_is_recognised() {
    let line = "Loss.cu:250: nll_loss_forward_reduce_cuda_kernel_2d: block: [0,0,0] Assertion `t >= 0 && t < n_classes` failed.";
    assert!(matches!(&explain::foreign_error(line)[..], [known] if known.next_step.contains("surefoot check")));
    assert_eq!(
        explain::foreign_error("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`").len(),
        1
    );
    assert!(explain::foreign_error("all is well").is_empty());
    assert!(explain::code("error[d004]").is_some_and(|section| section.starts_with("D004")));
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_value_for_any_key_loads_or_renders(key in proptest::sample::select(KEYS), value in r##"[\[\]{},"'#0-9a-z.*=é\\ \n\x1b-]{0,12}"##) {
        let line = format!("{key} = {value}");
        for result in [load(&line, &[]), load("", &[&line])] {
            match result {
                Ok(plan) => prop_assert!(load(&plan.with_defaults().to_toml(|_| None), &[]).is_ok()),
                Err(problems) => prop_assert!(!problems.render(false).contains('\x1b')),
            }
        }
    }
}

#[test]
fn a_typed_config_has_a_field_for_every_key() {
    use surefoot_core::config::typed::{Config, Loss};
    use surefoot_core::config::{Binary, KEYS};
    let config = Config::new("scans", Loss::bce(Binary));
    let mut fields = serde_json::json!(config);
    fields["loss"] = serde_json::json!(config.loss);
    let of_head = config.settings().unwrap();
    for key in KEYS.iter().filter(|&&key| key != "version") {
        let has_field = fields.pointer(&format!("/{}", key.replace('.', "/"))).is_some();
        assert!(has_field || of_head.iter().any(|line| line.starts_with(key)), "{key}");
    }
}

#[test]
fn a_typed_config_means_what_its_toml_does_and_is_checked_as_that_is() {
    use surefoot_core::config::typed::{Config, Labels, Loss, OrAuto, Pretrained, Stored};
    use surefoot_core::config::{Backbone, Draft, Encoder, Multiclass, Plan, Precision};
    let loss = Loss::cross_entropy(Multiclass::softmax::<3>()).with_tversky(0.7).with_class_weights(OrAuto::Auto);
    let mut config = Config::new("scans", loss);
    let colour = Stored::Text("#ff0000".into());
    config.data.labels = Some(Labels::Map(vec![vec![Stored::Number(0)], vec![Stored::Number(7)], vec![colour]]));
    config.data.size = Some([64, 96]);
    config.model.encoder = Some(Backbone::ResNet(Encoder::Resnet18));
    config.model.pretrained = Some(Pretrained::FromHub(false));
    config.train.batch_size = Some(OrAuto::Given(3));
    config.train.precision = Some(Precision::Bf16);
    let text = "data = { root = 'scans', labels = [[0], [7], ['#ff0000']], size = [64, 96] }
        model = { task = 'multiclass', num_classes = 3, activation = 'softmax', encoder = 'resnet18', pretrained = false }
        loss = { kind = 'ce_dice', tversky = 0.7, class_weights = 'auto' }
        train = { batch_size = 3, precision = 'bf16' }";
    let written = Plan::new(Draft::parse("same", text, None).unwrap()).unwrap().with_defaults();
    assert_eq!(config.plan().unwrap().with_defaults().to_toml(|_| None), written.to_toml(|_| None));

    config.data.names = Some(vec!["sky".into(), "road".into()]);
    assert!(config.plan().unwrap_err().to_string().contains("disagree on the number of classes"));
}
