//! Mistakes that must not compile. rustc is given the library that is already built, so Burn isn't built again.

use crate::support::*;
use std::path::PathBuf;
use std::process::Command;

fn compile(body: &str) -> Finished {
    let source = format!(
        "#![allow(unused)]
        use surefoot::{{config::*, loss::*, model::*, nn::*}};
        pub fn case(engine: &Engine, logits: Logits<Binary>, labels: &Labels<Binary>, three: Labels<Multiclass>) {{ {body}; }}"
    );
    // An object file, because constants are evaluated only when code is generated.
    compile_source(&source, &["--crate-type=lib", "--emit=obj"])
}

fn compile_source(source: &str, flags: &[&str]) -> Finished {
    let deps = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let newest = |name: &str| {
        let is_wanted = |path: &PathBuf| {
            let file = path.file_name().unwrap().to_string_lossy();
            file.starts_with(&format!("lib{name}-")) && file.ends_with(".rlib")
        };
        let libraries = deps.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(is_wanted);
        let library = libraries.max_by_key(|path| path.metadata().unwrap().modified().unwrap()).unwrap();
        format!("--extern={name}={}", library.display())
    };
    let place = Workplace::empty();
    std::fs::write(place.path("case.rs"), source).unwrap();
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc
        .args(["--edition=2024", "--color=never"])
        .args(flags)
        .arg("--out-dir")
        .args([place.path("out"), place.path("case.rs")]);
    rustc.arg(format!("-Ldependency={}", deps.display())).args(["surefoot", "clap", "rayon", "serde_json"].map(newest));
    finish(rustc.env("CARGO_PKG_NAME", "case"))
}

/// Its example, its benchmark, and a program that names each item that has since moved or been renamed.
#[test]
fn programs_written_against_0_1_compile() {
    for name in ["train.rs", "step.rs", "paths.rs"] {
        let source = std::fs::read_to_string(fixture("api-0.1").join(name)).unwrap();
        compile_source(&source, &["--emit=metadata", "-Adeprecated"]).exits(0, &[]);
    }
}

#[test]
fn the_rust_in_the_manual_compiles() {
    let programs = Vec::from_iter(crate::manual::blocks("rust").into_iter().flat_map(|(_, own)| own));
    assert!(!programs.is_empty());
    for program in programs {
        compile_source(&program, &["--emit=metadata", "-Dwarnings"]).exits(0, &[]);
    }
}

#[test]
fn the_valid_forms_compile() {
    compile(
        "Loss::cross_entropy(Multiclass::softmax::<2>()); Loss::bce(Binary::sigmoid::<1>()).of(engine, logits, labels)",
    )
    .exits(0, &[]);
    compile("typed::Config::new(\"scans\", typed::Loss::cross_entropy(Multiclass::softmax::<3>()).with_dice())")
        .exits(0, &[]);
}

macro_rules! rejected {
    ($($name:ident: $body:literal => $reason:literal,)*) => {$(
        #[test]
        fn $name() {
            let Finished { code, stderr, .. } = compile($body);
            assert!(code == Some(1) && stderr.contains($reason), "{stderr}");
        }
    )*};
}

rejected! {
    softmax_over_no_class: "Multiclass::softmax::<0>()" => "evaluation panicked: a head needs at least 1 class",
    sigmoid_over_no_class: "Binary::sigmoid::<0>()" => "evaluation panicked: a head needs at least 1 class",
    softmax_over_one_class: "Multiclass::softmax::<1>()" => "evaluation panicked: softmax over 1 class is always 1",
    sigmoid_over_several: "Binary::sigmoid::<3>()" => "use softmax, or `Multilabel::sigmoid` for overlapping labels",
    overlapping_labels_without_a_label: "Multilabel::sigmoid::<0>()" => "a head needs at least 1 label",
    cross_entropy_on_overlapping_labels: "Loss::cross_entropy(Multilabel::sigmoid::<3>())" => "expected `Multiclass`, found `Multilabel`",
    bce_on_a_multiclass_head: "Loss::bce(Multiclass::softmax::<3>())" => "expected `Binary`, found `Multiclass`",
    cross_entropy_on_a_binary_head: "Loss::cross_entropy(Binary)" => "expected `Multiclass`, found `Binary`",
    labels_of_another_head: "Loss::bce(Binary).of(engine, logits, &three)" => "expected `&Labels<Binary>`, found `&Labels<Multiclass>`",
    a_config_with_softmax_over_one_class: "typed::Config::new(\"d\", typed::Loss::cross_entropy(Multiclass::softmax::<1>()))" => "softmax over 1 class is always 1",
    a_config_with_sigmoid_over_several: "typed::Config::new(\"d\", typed::Loss::bce(Binary::sigmoid::<3>()))" => "sigmoid takes 1 output",
    a_config_with_bce_on_a_multiclass_head: "typed::Loss::bce(Multiclass::softmax::<3>())" => "expected `Binary`, found `Multiclass`",
    a_config_with_cross_entropy_on_a_binary_head: "typed::Loss::cross_entropy(Binary)" => "expected `Multiclass`, found `Binary`",
    a_config_given_another_heads_loss: "typed::Config::new(\"d\", typed::Loss::bce(Binary)).loss = typed::Loss::cross_entropy(Multiclass::softmax::<3>())" => "expected `Loss<Binary>`, found `Loss<Multiclass>`",
    logits_as_probabilities: "Loss::bce(Binary).of_probabilities(engine, &logits, labels)" => "expected `&Probabilities<Binary>`, found `&Logits<Binary>`",
    probabilities_as_logits: "Loss::bce(Binary).of(engine, logits.probabilities().unwrap(), labels)" => "expected `Logits<Binary>`, found `Probabilities<Binary>`",
}
