use surefoot::metrics::{Overlap, Scores, count};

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
    assert_eq!((found.classes[3].pooled, found.headline()), (Overlap::default(), ("mIoU", Some(2.0 / 3.0))));
}
