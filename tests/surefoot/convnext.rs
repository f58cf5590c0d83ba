//! ConvNeXts as the encoder, and how any encoder is trained.

use crate::encoders::TimmCase;
use crate::support::*;
use surefoot::config::{Binary, Draft, Plan, Size};
use surefoot::loss::Loss;
use surefoot::model::{Architecture, Arrays, Labels, ModelSpec};
use surefoot::nn::{Engine, Images, Isa, download};
use surefoot::params::ParamStore;
use surefoot::run::Model;
use surefoot::train::{StepSettings, Trainer};

pub const ATTO: &str = "--set model.encoder=convnext-atto --set model.widths=[8,8,8] --set model.pretrained=false";
const RESNET: &str = "--set model.encoder=resnet18 --set model.widths=[4,4,4,8,8] --set model.pretrained=false";

/// With layer scales that let each block count.
fn trainer(engine: &Engine) -> Trainer<Binary> {
    let spec = ModelSpec::new(Architecture::new(2, vec![8, 8, 8], Binary), Some("convnext-atto")).unwrap();
    let mut arrays = spec.initial(1);
    for (_, array) in arrays.iter_mut().filter(|(name, _)| name.starts_with("encoder.") && name.ends_with(".gamma")) {
        array.values = noise(array.values.len(), 2);
    }
    Trainer::new(ParamStore::upload(spec, arrays, engine).unwrap(), Loss::bce(Binary).with_dice())
}

fn batch() -> (Images, Labels<Binary>) {
    let size = Size { height: 37, width: 70 };
    let values = noise(2 * size.pixels() * 2, 3);
    let labels = values.iter().step_by(2).map(|&value| u8::from(value > 0.0)).collect();
    (Images::new(values, size, 2).unwrap(), Labels::new(Binary, labels, 2).unwrap())
}

fn weights(place: &Workplace, run: &str) -> Arrays {
    let model = Model::load(&Model::file(&place.path(run)), &Engine::fused_cpu(Isa::best())).unwrap();
    model.weights.download().unwrap()
}

pub fn compare_gradients(engine: &Engine, reference: &Engine) {
    let [found, expected] = [engine, reference]
        .map(trainer)
        .map(|trainer| trainer.explain(trainer.forward_backward(vec![batch()]).unwrap().unwrap()).unwrap());
    assert!(found.len() > 100 && found.len() == expected.len());
    for ((what, found), (_, expected)) in found.iter().zip(&expected) {
        assert_close(found, expected, 2e-3, what);
    }
}

#[test]
fn every_gradient_matches_that_of_burns_own_layers() {
    compare_gradients(&Engine::fused_cpu(Isa::best()), &Engine::portable(surefoot::burn::tensor::Device::flex()));
}

#[test]
fn the_encoder_moves_at_its_share_of_the_rate() {
    for engine in engines() {
        let mut trainer = trainer(&engine).with_encoder_rate_share(0.1);
        let before = trainer.weights().download().unwrap();
        let (images, labels) = batch();
        trainer.step(images, &labels, StepSettings { rate: 0.01, weight_decay: 0.0, clip_norm: 12.0 }).unwrap();
        let after = trainer.weights().download().unwrap();
        // AdamW's first step is as long as the rate.
        let rates = [
            ("encoder.stem.0.weight", 1e-3),
            ("encoder.stages.3.blocks.1.gamma", 1e-3),
            ("up.2.merge.first.weight", 1e-2),
        ];
        for (name, rate) in rates {
            let moves = before[name].values.iter().zip(&after[name].values).map(|(a, b)| (a - b).abs());
            assert_close(&[moves.fold(0.0, f32::max)], &[rate], 0.01, name);
        }
    }
}

#[test]
fn each_encoder_has_a_default_rate_that_a_setting_replaces() {
    let share = |lines: &str| {
        let draft = Draft::parse("c", &format!("data.root = 'x'\ntrain.learning_rate = 0.002\n{lines}"), None);
        Plan::new(draft.unwrap()).unwrap().encoder_rate_share()
    };
    assert_eq!(share("model.encoder = 'resnet34'"), 1.0);
    assert_eq!(share("model.encoder = 'convnext-tiny'"), 0.15);
    assert_eq!(share("model.encoder = 'convnext-tiny'\nmodel.pretrained = false"), 1.0);
    assert_eq!(share("model.encoder = 'resnet34'\ntrain.encoder_learning_rate = 0.0005"), 0.25);
}

#[test]
fn a_convnext_learns_resumes_exactly_and_predicts_in_tiles() {
    let place = Workplace::with_discs(10, 70, 40);
    let train = format!("train --config small.toml {ATTO} --set train.epochs=3 --set train.average=0.5");
    let train = format!("{train} --set train.learning_rate=0.003 --set train.encoder_learning_rate=0.001");
    place.run(&train).exits(0, &["on convnext-atto"]);
    place.json(&format!("{train} --out broken --set train.max_steps=2"));
    place.json(&format!("{train} --out broken --resume"));
    let history = place.history("runs/small");
    assert!(history == place.history("broken") && number(&history[2][2]) < number(&history[0][2]), "{history:?}");

    disc_pair(50, 150, 93).0.save(place.path("wide.png")).unwrap();
    place.json("predict --run runs/small wide.png --tiles");
    assert_eq!(image::image_dimensions(place.path("predictions/wide.png")).unwrap(), (150, 93));
    let bench = place.json(&format!("bench --config small.toml {ATTO} --batch-sizes 2 --seconds 0 --precisions f32"));
    assert!(number(&bench["rows"][0]["peak_bytes"]) > 60e6, "{bench}");
}

#[test]
fn a_frozen_encoder_keeps_its_values_and_has_no_moments() {
    for encoder in [ATTO, RESNET] {
        let place = Workplace::with_discs(10, 64, 40);
        place.json(&format!("train --config small.toml {encoder} --set train.max_steps=1 --out parent"));
        // Without validation, the child's last model is kept.
        let train =
            "train --data data --set model.init=parent --set model.freeze_encoder=true --set data.val_fraction=0";
        let train = format!("{train} --set train.epochs=2 --set train.batch_size=4 --set train.average=0.5");
        place.run(&format!("{train} --out child")).exits(0, &["which is frozen"]);
        place.json(&format!("{train} --out broken --set train.max_steps=2"));
        place.json(&format!("{train} --out broken --resume --set train.max_steps=99"));
        let [parent, child, resumed] = ["parent", "child", "broken"].map(|run| weights(&place, run));
        assert!(child == resumed && child.len() == parent.len());
        for (name, array) in &child {
            assert_eq!(*array == parent[name], name.starts_with("encoder."), "{name}");
        }

        let (checkpoint, _) =
            surefoot::run::RunFolder::open(&place.path("child")).unwrap().latest_checkpoint().unwrap().unwrap();
        assert!(checkpoint.arrays.contains_key("adamw.mean.head.weight"));
        assert!(!checkpoint.arrays.keys().any(|name| name.contains(".encoder.")));
    }
}

#[test]
fn settings_that_do_not_fit_are_named() {
    let place = Workplace::with_discs(6, 64, 64);
    let cases = [
        ("--set model.encoder=convnext-tiny --set model.widths=[4,8]".into(), "needs 3 widths"),
        (format!("{ATTO} --set model.deep_supervision=true"), "no heads for deep supervision"),
        (format!("{ATTO} --set data.size=16"), "32 pixels a side"),
        (format!("{ATTO} --set model.freeze_encoder=true"), "would keep its random weights"),
        ("--set model.freeze_encoder=true".into(), "only an encoder can be frozen"),
        ("--set train.encoder_learning_rate=0.1".into(), "only an encoder can have a rate"),
        ("--set model.name=convnext-tiny".into(), "model.encoder = \"convnext-tiny\""),
    ];
    for (settings, phrase) in cases {
        place.run(&format!("train --config small.toml {settings}")).exits(2, &[phrase]);
    }
}

#[test]
#[ignore = "downloads timm's weights"]
fn features_match_timms_for_any_number_of_channels() {
    let place = Workplace::empty();
    let size = Size { height: 96, width: 128 };
    for TimmCase { encoder, channels, features } in TimmCase::all("timm-convnext.json") {
        let data = crate::encoders::with_fetched_encoder(&place, &encoder, channels);
        let arrays = surefoot::run::first_arrays(&data).unwrap();
        let weights =
            ParamStore::upload(ModelSpec::of(&data).unwrap(), arrays, &Engine::fused_cpu(Isa::best())).unwrap();

        let value = |index: usize| ((index as f64).powi(2).sin() + (index as f64 / 900.0).sin()) as f32;
        let images = Images::new((0..size.pixels() * channels).map(value).collect(), size, channels).unwrap();
        let stages = weights.convnext_features(images).unwrap();
        assert_eq!(stages.len(), features.len());
        for (stage, (found, expected)) in stages.into_iter().zip(&features).enumerate() {
            let all = download(found).unwrap();
            let found = Vec::from_iter((0..expected.len()).map(|nth| all[nth * 7919 % all.len()]));
            assert_close(&found, expected, 1e-4, &format!("{encoder}, {channels} channels, stage {stage}"));
        }
    }

    let tiny = place.path("cache/encoders/convnext_tiny.fb_in22k_ft_in1k.safetensors");
    let train = format!("train --config small.toml {ATTO} --set model.pretrained={}", tiny.display());
    Workplace::with_discs(6, 64, 64).run(&train).exits(2, &["C013", "a deeper network"]);
}
