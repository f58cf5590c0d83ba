//! Samples that are made of several files.

use crate::support::*;
use image::{GrayImage, Luma, imageops};
use surefoot_core::diagnostic::Code;

/// The first or the second disc alone.
fn one_disc(number: u32, which: usize) -> GrayImage {
    GrayImage::from_fn(SIDE, SIDE, |x, y| Luma([255 * u8::from(disc(number, 2, x, y) == which)]))
}

/// `*` stands for the number.
fn with(masks: [(&str, usize); 2]) -> Project {
    let project = Project::empty();
    for number in 0..6 {
        project.save(&format!("images/s{number}.png"), photo(number));
        for (path, which) in masks {
            project.save(&path.replace('*', &format!("s{number}")), one_disc(number, which));
        }
    }
    project
}

#[test]
fn a_file_or_a_folder_for_each_class_gives_named_classes() {
    for paths in [
        ["masks/cup/*.png", "masks/rim/*.png"],
        ["masks/*_cup.png", "masks/*_rim.png"],
        ["masks/*/cup.png", "masks/*/rim.png"],
    ] {
        let fixed = with([(paths[0], 1), (paths[1], 2)]).stops("", Code::Layout).1.unwrap();
        assert_eq!((names(&fixed), pixels(&fixed)), (vec!["background", "cup", "rim"], disc_pixels(6, 2)), "{paths:?}");
    }
}

#[test]
fn a_file_for_each_object_is_joined_and_never_just_dropped() {
    let project = with([("masks/*_mask.png", 1), ("masks/*_mask_1.png", 2)]);
    assert_eq!(project.asks("data.skip_unpaired = true", Code::DoublePartner)[1..], [12 * 305]);
}

#[test]
fn of_two_observers_one_is_chosen() {
    let project = with([("masks/first/*.png", 1), ("masks/second/*.png", 1)]);
    assert_says(&project.stops("", Code::Layout).0, &["first alone", "second alone"]);
    assert_eq!(project.asks("", Code::Layout), disc_pixels(6, 1));
}

#[test]
fn images_that_share_a_mask_become_its_channels() {
    for paths in [["A/*.png", "B/*.png"], ["images/*_t1.png", "images/*_t2.png"]] {
        let project = Project::empty();
        let channel = |number: u32, nth: u32| imageops::grayscale(&photo(2 * number + nth));
        for number in 0..6 {
            for (nth, path) in (0..).zip(paths) {
                project.save(&path.replace('*', &format!("s{number}")), channel(number, nth));
            }
            project.save(&format!("label/s{number}.png"), mask(number, &[0, 255]));
        }
        let data = project.stops("", Code::Layout).1.unwrap().into_checked().unwrap();
        let image = data.load_image(&data.samples[2]).unwrap();
        let expected = [0, 1].map(|nth| f32::from(channel(2, nth)[(5, 0)][0]));
        assert_eq!((data.samples.len(), Vec::from_iter(image.pixel(5))), (6, expected.into()));
    }
}
