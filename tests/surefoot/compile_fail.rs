//! Mistakes that must not compile. rustc is given the library that is already built, so Burn isn't built again.

use crate::support::*;
use std::process::Command;

fn compile(body: &str) -> Finished {
    let deps = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let libraries = deps.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_ours = |name: &str| name.starts_with("libsurefoot-") && name.ends_with(".rlib");
    let library = libraries
        .filter(|path| is_ours(&path.file_name().unwrap().to_string_lossy()))
        .max_by_key(|path| path.metadata().unwrap().modified().unwrap());
    let place = Workplace::empty();
    let source = format!(
        "#![allow(unused)]
        use surefoot::{{config::*, loss::*, model::*, ops::*}};
        pub fn case(engine: &Engine, logits: Logits<Binary>, labels: &Labels<Binary>, three: Labels<Multiclass>) {{ {body}; }}"
    );
    std::fs::write(place.path("case.rs"), source).unwrap();
    // An object file, because constants are evaluated only when code is generated.
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc
        .args(["--edition=2024", "--crate-type=lib", "--emit=obj", "--color=never", "--out-dir"])
        .arg(place.path("out"))
        .arg(place.path("case.rs"));
    finish(
        rustc
            .arg(format!("-Ldependency={}", deps.display()))
            .arg(format!("--extern=surefoot={}", library.unwrap().display())),
    )
}

#[test]
fn the_valid_forms_compile() {
    compile(
        "Loss::cross_entropy(Multiclass::softmax::<2>()); Loss::bce(Binary::sigmoid::<1>()).of(engine, logits, labels)",
    )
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
    sigmoid_over_several: "Binary::sigmoid::<3>()" => "use softmax; overlapping labels are not supported yet",
    bce_on_a_multiclass_head: "Loss::bce(Multiclass::softmax::<3>())" => "expected `Binary`, found `Multiclass`",
    cross_entropy_on_a_binary_head: "Loss::cross_entropy(Binary)" => "expected `Multiclass`, found `Binary`",
    labels_of_another_head: "Loss::bce(Binary).of(engine, logits, &three)" => "expected `&Labels<Binary>`, found `&Labels<Multiclass>`",
    probabilities_as_logits: "Loss::bce(Binary).of(engine, logits.probabilities().unwrap(), labels)" => "expected `Logits<Binary>`, found `Probabilities<Binary>`",
}
