//! Losses for a model that ends in its activation, and the checks on their inputs.

use crate::support::*;
use surefoot::config::{Binary, Head, LossPlan, Multiclass};
use surefoot::data::IGNORE;
use surefoot::diagnostic::{Code, Diagnostics};
use surefoot::loss::Loss;
use surefoot::model::{Labels, Probabilities};
use surefoot::nn::download;

#[test]
fn values_and_gradients_match_pytorchs_bce_and_nll() {
    #[derive(serde::Deserialize)]
    struct Case {
        outputs: usize,
        probabilities: Vec<f32>,
        labels: Vec<f32>,
        loss: f32,
        gradient: Vec<f32>,
    }
    let cases: Vec<Case> = from_pytorch("probabilities");
    assert_eq!(cases.len(), 2);
    for (case, engine) in cases.iter().zip(engines()) {
        let head = Head::try_from(case.outputs).unwrap();
        let leaf = engine.upload(case.probabilities.clone(), [2, 2, 3, case.outputs]).autodiff().require_grad();
        let probabilities = Probabilities::from_tensor(head, leaf.clone()).unwrap();
        let labels = Labels::from_tensor(head, engine.upload(case.labels.clone(), [2, 2, 3]), None).unwrap();
        let loss =
            Loss::planned(head, &LossPlan::default()).unwrap().of_probabilities(&engine, &probabilities, &labels);
        let gradient = download(leaf.grad(&loss.backward()).unwrap()).unwrap();
        assert_close(&download(loss).unwrap(), &[case.loss], 1e-5, "the loss");
        for (nth, (&found, &expected)) in gradient.iter().zip(&case.gradient).enumerate() {
            // At exactly 0 or 1 and right, PyTorch's quotient is 0, where the logarithm's slope is not.
            if ![0.0, 1.0].contains(&case.probabilities[nth]) {
                assert_close(&[found], &[expected], 1e-4, &format!("gradient {nth}"));
            }
        }
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Diagnostics>, code: Code, phrases: &[&str]) {
    let failure = result.err().expect("it is refused");
    let text = failure.to_string();
    assert!(failure.with_code(code).is_some() && phrases.iter().all(|phrase| text.contains(phrase)), "{text}");
}

#[test]
fn probabilities_are_checked_before_they_are_clamped() {
    let engine = &engines()[0];
    let with = |value: f32| {
        Probabilities::from_tensor(Binary, engine.upload(vec![0.5, 0.5, 0.5, 0.5, 0.5, value], [1, 2, 3, 1]))
    };
    assert_refused(with(f32::NAN), Code::Diverged, &["is NaN", "image 0, row 1, column 2"]);
    assert_refused(with(1.5), Code::Model, &["is 1.5", "row 1, column 2", "likely logits"]);
    assert_refused(with(f32::NEG_INFINITY), Code::Model, &["is -inf"]);

    let labels = Labels::new(Binary, vec![0, 0, 0, 0, 0, 1], 1).unwrap();
    for rounded in [-1e-7, 0.0, 1.0000001] {
        let probabilities = with(rounded).unwrap();
        assert!(probabilities.values().iter().all(|&value| value > 0.0 && value < 1.0));
        assert!(download(Loss::bce(Binary).of_probabilities(engine, &probabilities, &labels)).unwrap()[0].is_finite());
    }
    let sigmoids = engine.upload(vec![0.9, 0.8, 0.1], [1, 1, 1, 3]);
    assert_refused(
        Probabilities::from_tensor(Multiclass::softmax::<3>(), sigmoids.clone()),
        Code::Model,
        &["add up to"],
    );
    assert_refused(Probabilities::from_tensor(Binary, sigmoids), Code::Model, &["last axis has 3"]);
}

#[test]
fn targets_are_checked_likewise() {
    let with = |value: f32, ignore| {
        Labels::from_tensor(Binary, engines()[0].upload(vec![0.0, 1.0, value, 0.0], [2, 1, 2]), ignore)
    };
    assert_refused(with(255.0, None), Code::UnknownLabel, &["target 255", "image 1, row 0, column 0", "0/255 mask"]);
    assert_refused(with(0.4, None), Code::UnknownLabel, &["target 0.4", "resized"]);
    assert_refused(with(f32::NAN, None), Code::UnknownLabel, &["target NaN"]);
    assert_refused(with(-1.0, None), Code::UnknownLabel, &["target -1"]);
    assert_eq!(with(-100.0, Some(-100.0)).unwrap().values()[..], [0, 1, IGNORE, 0]);
}
