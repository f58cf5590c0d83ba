use crate::support::*;
use surefoot::config::Size;
use surefoot::metrics::{Evaluation, Measured, Metric, Overlap, Scores, count};

fn scores(images: &[[&[u8]; 2]], classes: usize) -> Scores {
    let counts: Vec<_> = images.iter().map(|[predicted, truth]| count(predicted, truth, classes)).collect();
    Scores::new(&counts, ["a", "b", "c", "d"].into_iter().take(classes))
}

fn both(dice: f64, iou: f64) -> Overlap {
    Overlap { dice: Some(dice), iou: Some(iou) }
}

#[test]
fn means_over_images_differ_from_pooled_scores() {
    let found = scores(&[[&[1, 1, 1, 1], &[1, 1, 1, 1]], [&[0, 0, 0, 0], &[1, 0, 0, 0]]], 2);
    assert_eq!((found.mean, found.pooled), (both(0.5, 0.5), both(8.0 / 9.0, 0.8)));
}

#[test]
fn empty_pairs_are_counted_apart_and_false_findings_score_zero() {
    let found = scores(&[[&[0, 0], &[0, 0]], [&[1, 0], &[0, 0]], [&[1, 1], &[1, 255]]], 2);
    assert_eq!((found.images, found.empty_images, found.mean), (3, 1, both(0.5, 0.5)));
}

#[test]
fn an_absent_class_has_no_score() {
    let found = scores(&[[&[0, 0, 1, 2], &[0, 1, 1, 2]]], 4);
    assert_eq!(
        (found.classes[3].pooled, found.headline()),
        (Overlap::default(), ("foreground Dice", Some((2.0 / 3.0 + 1.0) / 2.0)))
    );
}

fn measured(predicted: &[u8], truth: &[u8], width: usize, classes: usize) -> Measured {
    Measured::new(String::new(), predicted.into(), truth, Size { height: truth.len() / width, width }, classes, 2.0)
}

#[test]
fn scores_match_monais_and_scikit_learns() {
    let cases: Vec<serde_json::Value> =
        serde_json::from_slice(&std::fs::read(fixture("scores.json")).unwrap()).unwrap();
    assert_eq!(cases.len(), 4);
    for case in cases {
        let [predicted, truth] =
            [0, 1].map(|nth| Vec::from_iter(case["masks"][nth].as_str().unwrap().bytes().map(|digit| digit - b'0')));
        let classes = case["scores"]["dice"].as_array().unwrap().len();
        let image = measured(&predicted, &truth, number(&case["width"]) as usize, classes);
        for metric in Metric::ALL.into_iter().filter(|&metric| metric != Metric::ThresholdedJaccard) {
            for (found, expected) in image.values().iter().zip(case["scores"][metric.key()].as_array().unwrap()) {
                assert!(
                    (found[metric as usize].unwrap() - number(expected)).abs() < 1e-5,
                    "{metric:?}: {found:?}, {expected}"
                );
            }
        }
        assert_eq!(image.overall(Metric::Accuracy), case["accuracy"].as_f64());
    }
}

#[test]
fn a_jaccard_below_isics_threshold_is_zero_and_a_miss_is_as_far_as_the_diagonal() {
    let of = |found: usize, metric| {
        measured(&[vec![1; found], vec![0; 12 - found]].concat(), &[1; 12], 4, 2).overall(metric)
    };
    assert_eq!([7, 9].map(|found| of(found, Metric::ThresholdedJaccard)), [Some(0.0), Some(0.75)]);
    assert_eq!([Metric::Hd95, Metric::Nsd].map(|metric| of(0, metric)), [Some(5.0), Some(0.0)]);
}

#[test]
fn an_interval_is_as_wide_as_the_standard_error_says() {
    // Half the images score 1, and half 0.
    let images = Vec::from_iter((0..400).map(|nth| measured(&[(nth % 2) as u8], &[1], 1, 2)));
    let dice = Evaluation::new(&images, &["a".into(), "b".into()]).unwrap().headline().unwrap();
    assert_eq!(dice.value, 0.5);
    assert_close(&dice.interval.unwrap().map(|end| end as f32), &[0.451, 0.549], 0.015, "interval");
}
