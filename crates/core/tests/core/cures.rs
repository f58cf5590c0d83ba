//! A printed fix must give the right pixels.

use crate::support::*;
use image::{Rgba, RgbaImage, imageops};
use surefoot_core::data::Inspection;
use surefoot_core::diagnostic::Code;

fn with_floats(value: impl Fn(u32, u32, u32) -> f32) -> Project {
    let project = Project::empty();
    for number in 0..10 {
        project.save_floats(&format!("images/{number}.tif"), |x, y| value(number, x, y));
        project.save(&format!("masks/{number}.png"), mask(number, &[0, 1]));
    }
    project
}

fn grey(number: u32) -> Vec<f32> {
    photo(number).pixels().map(|pixel| f32::from(pixel[0])).collect()
}

/// As they are before the normalisation.
fn values(inspection: Inspection, number: usize) -> Vec<f32> {
    let data = inspection.into_checked().unwrap();
    data.plan.image_options().adjust(data.load_image(&data.samples[number]).unwrap()).values.into_floats()
}

#[test]
fn a_no_data_value_becomes_the_lowest_real_one_and_the_rest_stay() {
    let greys = Vec::from_iter((0..10).map(grey));
    for marker in [-9999.0, 65535.0, f32::MIN, f32::NAN] {
        let project =
            with_floats(|number, x, y| if y < 4 { marker } else { greys[number as usize][(y * SIDE + x) as usize] });
        let said = project.check("").diagnostics.0.into_iter().find(|said| said.render(false).contains("data.no_data"));
        let said = said.unwrap_or_else(|| panic!("{marker}"));
        let line = said.help.iter().flat_map(|help| &help.settings).find(|line| line.contains("no_data")).unwrap();
        assert!(!said.render(false).contains("rescale"));

        let real = &greys[3][4 * SIDE as usize..];
        let lowest = real.iter().copied().fold(f32::MAX, f32::min);
        assert_eq!(values(project.check(line), 3), [&[lowest; 4 * SIDE as usize], real].concat());
    }
}

#[test]
fn images_on_two_scales_become_equal_when_standardised() {
    let greys = Vec::from_iter((0..10).map(grey));
    let scaled = |scale: f32| {
        with_floats(|number, x, y| {
            greys[number as usize][(y * SIDE + x) as usize] * if number < 3 { scale } else { 1.0 }
        })
    };
    let cured = values(scaled(1.0 / 255.0).stops("", Code::MixedRanges).1.unwrap(), 0);
    let expected = values(scaled(1.0).check("data.standardise = true"), 0);
    assert!(cured.iter().zip(&expected).all(|(cured, expected)| (cured - expected).abs() < 1e-3));
    assert!((cured.iter().map(|value| value * value).sum::<f32>() / cured.len() as f32 - 1.0).abs() < 1e-3);
}

#[test]
fn a_window_clips() {
    let project = with_floats(|number, x, y| 40.0 * x as f32 - 1000.0 + (number * y) as f32);
    let expected = (0..SIDE * SIDE).map(|pixel| (40.0 * (pixel % SIDE) as f32 - 1000.0).clamp(-160.0, 240.0));
    assert_eq!(values(project.check("data.window = [-160, 240]"), 0), Vec::from_iter(expected));
}

#[test]
fn a_fourth_band_is_not_dropped_in_silence() {
    let project = Project::clean();
    for number in 0..10 {
        let [colours, band] = [number, number + 50].map(photo);
        let pixel = |x, y| Rgba([colours[(x, y)][0], colours[(x, y)][1], colours[(x, y)][2], band[(x, y)][0]]);
        project.save(&format!("images/{number}.png"), RgbaImage::from_fn(SIDE, SIDE, pixel));
    }
    let said = project.warns("", Code::MixedChannels);
    let kept = values(project.check_with("", &said.help[0].settings), 0);
    assert_eq!(Vec::from_iter(kept.into_iter().skip(3).step_by(4)), grey(50));
}

#[test]
fn masks_at_another_resolution_are_resized() {
    let doubled = |number| imageops::resize(&mask(number, &[0, 1]), 2 * SIDE, 2 * SIDE, imageops::Nearest);
    let project = Project::with_masks(doubled);
    let said = project.check("").diagnostics.first_error().unwrap().clone();
    assert_says(&said, &["data.resize_masks = true"]);
    assert_eq!(project.reads("data.resize_masks = true"), disc_pixels(10, 1));
}

#[test]
fn a_missing_mask_can_be_all_background() {
    let project = Project::clean();
    let said = project.remove("masks/2.png").stops("", Code::Unpaired).0;
    assert_eq!(pixels(&project.check_with("", &fix(&said, "no object"))), [10 * 4096 - 9 * 305, 9 * 305]);
}

#[test]
fn a_photograph_among_the_masks_is_not_cut_as_a_soft_mask() {
    let project = Project::clean();
    let (said, fixed) = project.save("masks/4.png", imageops::grayscale(&photo(4))).stops("", Code::Swapped);
    assert_says(&said, &["masks/4.png"]);
    assert_eq!(pixels(&fixed.unwrap()), disc_pixels(9, 1));
}
