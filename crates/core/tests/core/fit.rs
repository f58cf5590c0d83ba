//! Masks that don't lie on their images, and splits that differ from each other.

use crate::support::*;
use image::{GrayImage, Luma, Rgb, RgbImage, imageops};
use surefoot_core::diagnostic::Code;

const PAIRS: u32 = 30;

fn with(mask: impl Fn(u32) -> GrayImage) -> Project {
    let project = Project::empty();
    for number in 0..PAIRS {
        project.save(&format!("images/{number}.png"), scene(number).0);
        project.save(&format!("masks/{number}.png"), mask(number));
    }
    project
}

#[test]
fn the_transform_that_undoes_the_damage_is_named() {
    with(|number| scene(number).1).reads("");
    type Damage = fn(&GrayImage) -> GrayImage;
    let cases: [(Damage, &str); 6] = [
        (imageops::flip_horizontal, "mask[:, ::-1]"),
        (imageops::flip_vertical, "mask[::-1]"),
        (imageops::rotate90, "np.rot90(mask)"),
        (imageops::rotate270, "np.rot90(mask, -1)"),
        (|mask| GrayImage::from_fn(SIDE, SIDE, |x, y| mask[(y, x)]), "mask.T"),
        (|mask| GrayImage::from_fn(SIDE, SIDE, |x, y| mask[(x.saturating_sub(5), y)]), "5 pixels left"),
    ];
    for (damage, cure) in cases {
        assert_says(&with(|number| damage(&scene(number).1)).warns("", Code::Misfit), &[cure]);
    }
}

#[test]
fn masks_of_other_images_are_found_in_a_set_and_singly() {
    assert_says(&with(|number| scene(number + 100).1).warns("", Code::Misfit), &["no better than other images'"]);
    let one = with(|number| scene(if number == 7 { 107 } else { number }).1).warns("", Code::Misfit);
    assert_says(&one, &["1 mask", "masks/7.png"]);
}

#[test]
fn the_fix_for_masks_numbered_off_by_one_gives_each_image_its_own() {
    let same_names = with(|number| scene(number.wrapping_sub(1)).1);
    let later_names = with(|number| scene(number.wrapping_sub(1)).1);
    later_names.remove("masks/0.png").save(&format!("masks/{PAIRS}.png"), scene(PAIRS - 1).1);
    for (project, code, pairs) in [(same_names, Code::Misfit, PAIRS - 1), (later_names, Code::Unpaired, PAIRS)] {
        let said = project.check("").diagnostics.with_code(code).unwrap().clone();
        assert_eq!(said.help.len(), 1, "skipping two files is no cure");
        let data = project.check_with("", &said.help[0].settings).into_checked().unwrap();
        assert_eq!(data.samples.len(), pairs as usize);
        for sample in &data.samples {
            let number = sample.pair.image.path.file_stem().unwrap().to_str().unwrap().parse().unwrap();
            let labels = data.load_labels(sample, &data.reading().labels, data.reading().size).unwrap();
            assert_eq!(labels, Vec::from_iter(scene(number).1.iter().map(|value| value / 255)));
        }
    }
}

fn with_splits(image: impl Fn(&str, RgbImage) -> RgbImage) -> Project {
    let project = Project::empty();
    for number in 0..16 {
        let split = if number < 10 { "train" } else { "val" };
        project.save(&format!("{split}/images/{number}.png"), image(split, scene(number).0));
        project.save(&format!("{split}/masks/{number}.png"), scene(number).1);
    }
    project
}

#[test]
fn a_split_in_bgr_or_on_another_scale_is_named() {
    let mapped = |mut image: RgbImage, map: &dyn Fn([u8; 3]) -> [u8; 3]| {
        for pixel in image.pixels_mut() {
            *pixel = Rgb(map(pixel.0));
        }
        image
    };
    let exchanged = with_splits(|split, image| {
        mapped(image, &|[red, green, blue]| {
            if split == "val" { [blue / 2, green, red] } else { [red, green, blue / 2] }
        })
    });
    assert_says(&exchanged.warns("", Code::SplitsDiffer), &["val split", "red and blue"]);
    let dim =
        with_splits(|split, image| mapped(image, &|pixel| pixel.map(|own| own / if split == "val" { 8 } else { 1 })));
    assert_says(&dim.warns("", Code::SplitsDiffer), &["another scale"]);
}

#[test]
fn overlapping_tiles_across_splits_are_named() {
    let project = Project::empty();
    let strip = RgbImage::from_fn(SIDE * 6, SIDE, {
        let photos = Vec::from_iter((0..6).map(photo));
        move |x, y| photos[(x / SIDE) as usize][(x % SIDE, y)]
    });
    for number in 0..20 {
        let split = if number % 3 == 1 { "val" } else { "train" };
        let tile = imageops::crop_imm(&strip, 16 * number, 0, SIDE, SIDE).to_image();
        let bright = GrayImage::from_fn(SIDE, SIDE, |x, y| Luma([u8::from(tile[(x, y)][0] > 160)]));
        project
            .save(&format!("{split}/images/t{number}.png"), tile)
            .save(&format!("{split}/masks/t{number}.png"), bright);
    }
    assert_says(project.check("").diagnostics.with_code(Code::Groups).unwrap(), &["overlapping tiles"]);
}
