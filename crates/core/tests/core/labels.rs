use crate::support::*;
use image::imageops::{FilterType, resize};
use image::{DynamicImage, GrayImage, Luma, Rgb};
use surefoot_core::config::{Head, HeadKind};
use surefoot_core::diagnostic::Code;

const TWO_WAY: &str = "[model]\nnum_classes = 2\n\n[loss]\nkind = \"cross_entropy\"\n";

/// A disc of 1, or discs of 1 and 2, with 255 on the outline.
fn outlined(number: u32, values: &[u8]) -> GrayImage {
    let plain = mask(number, values);
    GrayImage::from_fn(SIDE, SIDE, |x, y| {
        if x > 0 && plain[(x - 1, y)] != plain[(x, y)] { Luma([255]) } else { plain[(x, y)] }
    })
}

fn blurred(mask: &GrayImage) -> GrayImage {
    resize(&resize(mask, 48, 48, FilterType::Triangle), SIDE, SIDE, FilterType::Triangle)
}

#[test]
fn two_values_read_as_binary_with_one_output_or_two() {
    for values in [[0, 1], [0, 255]] {
        let project = Project::with_values(&values);
        assert_eq!(project.check("").reading.unwrap().head, Head::Binary);
        for config in ["", "model.num_classes = 1", TWO_WAY] {
            assert_eq!(project.reads(config), disc_pixels(10, 1));
        }
        assert_eq!(project.asks("model.num_classes = 3", Code::ClassCount), disc_pixels(10, 1));
    }
}

#[test]
fn black_and_white_masks_say_how_they_are_read() {
    let project = Project::clean();
    insta::assert_snapshot!(project.rendered(&project.check(TWO_WAY).diagnostics));
}

#[test]
fn zero_one_and_255_in_one_mask_is_a_question() {
    let project =
        Project::with_masks(|number| if number == 4 { outlined(number, &[0, 1]) } else { mask(number, &[0, 1]) });
    insta::assert_snapshot!(project.rendered(&project.check(TWO_WAY).diagnostics));
    assert_eq!(project.asks(TWO_WAY, Code::MaybeIgnore).iter().sum::<u64>(), 10 * 64 * 64 - 2 * 19);
}

#[test]
fn ignoring_255_must_not_hide_the_foreground() {
    assert_eq!(Project::clean().asks("data.ignore = 255", Code::NoForeground), disc_pixels(10, 1));
}

#[test]
fn mixed_conventions_are_counted() {
    let project = Project::with_masks(|number| mask(number, &[0, if number < 4 { 1 } else { 255 }]));
    assert_says(&project.stops("", Code::MixedConventions).0, &["4 masks use 0 and 1, and 6 use 0 and 255"]);
    assert_eq!(project.asks("", Code::MixedConventions), disc_pixels(10, 1));
}

#[test]
fn ids_from_zero_are_the_classes() {
    let project = Project::with_values(&[0, 1, 2]);
    assert_eq!(project.check("").reading.unwrap().head.outputs(), 3);
    assert_eq!(project.reads("model.num_classes = 3"), disc_pixels(10, 2));
    assert_says(&project.warns("model.num_classes = 4", Code::AbsentClass), &["class 3"]);
    for too_few in ["model.num_classes = 2", "loss.kind = 'bce'", "data.names = ['a', 'b']"] {
        assert_eq!(project.asks(too_few, Code::UnknownLabel), disc_pixels(10, 2));
    }
    assert_eq!(project.asks("loss.class_weights = [1, 2]", Code::Conflict), disc_pixels(10, 2));
}

#[test]
fn gaps_a_start_at_one_and_grey_levels_need_a_map() {
    for (values, config) in [
        (&[1, 2, 3][..], "model.num_classes = 3"),
        (&[2, 1, 3], ""),
        (&[0, 1, 2, 4], "model.num_classes = 4"),
        (&[0, 128, 255], "loss.kind = 'bce'"),
        (&[0, 5], ""),
    ] {
        assert_eq!(Project::with_values(values).asks(config, Code::NeedsLabelMap), disc_pixels(10, values.len() - 1));
    }
}

#[test]
fn thin_lines_in_many_greys_are_not_taken_for_soft_edges() {
    let project = Project::with_masks(|_| {
        GrayImage::from_fn(SIDE, SIDE, |x, _| Luma([if x % 10 == 5 { 255 - 40 * (x / 10) as u8 } else { 0 }]))
    });
    assert_eq!(project.asks("", Code::NeedsLabelMap)[1..], [640; 6]);
}

#[test]
fn outlines_of_255_suggest_ignore() {
    let (_, fixed) =
        Project::with_masks(|number| outlined(number, &[0, 1, 2])).stops("model.num_classes = 3", Code::MaybeIgnore);
    assert_eq!(pixels(&fixed.unwrap())[1..], [10 * (305 - 19); 2]);
}

#[test]
fn a_stated_map_names_merges_and_ignores() {
    let inspection = Project::with_values(&[7, 20, 30, 99])
        .check("[data]\nlabels = [7, '20..30']\nnames = ['soil', 'plant']\nignore = 99");
    assert_eq!(pixels(&inspection), [disc_pixels(10, 3)[0], 6100]);
    assert_eq!(inspection.reading.unwrap().labels.classes[1].name, "plant");
}

#[test]
fn soft_edges_and_jpeg_noise_are_cut_in_the_middle() {
    let jpeg = Project::clean();
    for number in 0..10 {
        _ = jpeg.remove(&format!("masks/{number}.png")).save(&format!("masks/{number}.jpg"), mask(number, &[0, 255]))
    }
    let resaved = Project::with_masks(|number| image::open(jpeg.path(&format!("masks/{number}.jpg"))).unwrap());
    for project in [&jpeg, &resaved, &Project::with_masks(|number| blurred(&mask(number, &[0, 255])))] {
        assert_says(&project.warns("", Code::SoftMasks), &["above 127.5", "% of the pixels"]);
        assert!(pixels(&project.check(""))[1].abs_diff(3050) < 60);
        project.stops("data.ignore = 255", Code::NoForeground);
    }
}

#[test]
fn a_third_class_in_a_jpeg_is_not_cut_away() {
    let project = Project::clean();
    for number in 0..10 {
        _ = project
            .remove(&format!("masks/{number}.png"))
            .save(&format!("masks/{number}.jpg"), mask(number, &[0, 128, 255]))
    }
    let found = project.asks("", Code::NeedsLabelMap);
    assert!(found.len() == 3 && found[1].abs_diff(3050) < 30 && found[2].abs_diff(3050) < 30, "{found:?}");
}

#[test]
fn labels_invented_by_blending_are_noticed() {
    let blended = Project::with_masks(|number| blurred(&mask(number, &[0, 2])));
    assert_says(&blended.warns("model.num_classes = 3", Code::BlendedLabels), &["class 1 lies only"]);
}

#[test]
fn colours_need_a_map_and_a_stray_colour_stops() {
    let project = Project::with_masks(|number| {
        let mut mask = colour_mask(number, &[[0; 3], [255, 0, 0], [0, 255, 0]]);
        for x in (0..5).filter(|_| number == 3) {
            mask[(x, 0)] = Rgb([0, 0, 90]);
        }
        mask
    });
    assert_eq!(project.asks("", Code::NeedsLabelMap), disc_pixels(10, 2));
    let config = "data.labels = ['#000000', '#FF0000', '#00ff00']";
    assert_says(&project.stops(config, Code::UnknownLabel).0, &["#00005a", "masks/3.png"]);
    assert_eq!(project.asks(config, Code::UnknownLabel), disc_pixels(10, 2));
}

#[test]
fn one_mask_saved_four_ways_reads_alike_in_one_folder() {
    let project = Project::with_masks(|number| {
        let grey = DynamicImage::from(mask(number, &[0, 255]));
        [grey.clone(), grey.to_rgb8().into(), grey.to_rgba8().into(), grey.to_luma_alpha8().into()][number as usize % 4]
            .clone()
    });
    assert_eq!(project.reads(""), disc_pixels(10, 1));
}

#[test]
fn palettes_that_put_white_first_in_some_files_or_all_are_a_question() {
    let project = Project::clean();
    for white_first_from in [5, 0] {
        for number in 0..10 {
            let (palette, values) = if number < white_first_from {
                ([0, 0, 0, 255, 255, 255], [0, 1])
            } else {
                ([255, 255, 255, 0, 0, 0], [1, 0])
            };
            let mut encoder = png::Encoder::new(
                std::fs::File::create(project.path(&format!("masks/{number}.png"))).unwrap(),
                SIDE,
                SIDE,
            );
            encoder.set_color(png::ColorType::Indexed);
            encoder.set_palette(palette.to_vec());
            encoder.write_header().unwrap().write_image_data(&mask(number, &values)).unwrap();
        }
        assert_eq!(project.asks("", Code::MixedConventions), disc_pixels(10, 1));
    }
}

#[test]
fn a_wholly_transparent_mask_is_empty() {
    let white = |number| {
        image::RgbaImage::from_fn(SIDE, SIDE, |x, y| {
            [255, 255, 255, 255 * disc(number, usize::from(number > 1), x, y) as u8].into()
        })
    };
    assert_eq!(Project::with_masks(white).reads("")[1], 8 * 305);
}

#[test]
fn soft_masks_beside_ones_on_another_scale_get_no_map() {
    let project =
        Project::with_masks(
            |number| if number < 4 { mask(number, &[0, 1]) } else { blurred(&mask(number, &[0, 255])) },
        );
    let (error, fixed) = project.stops("", Code::MixedConventions);
    assert!(error.message.starts_with("4 masks run from 0 to 1") && fixed.is_none());
}

#[test]
fn three_blurred_grey_levels_are_offered_as_three_classes() {
    assert_eq!(
        Project::with_masks(|number| blurred(&mask(number, &[0, 128, 255]))).asks("", Code::NeedsLabelMap).len(),
        3
    );
}

#[test]
fn jpeg_masks_neither_lose_a_small_class_nor_gain_an_edge_colour() {
    let [grey, coloured] = [Project::clean(), Project::clean()];
    for number in 0..10 {
        let mut small = mask(number, &[0, 255]);
        let old = format!("masks/{number}.png");
        let new = format!("masks/{number}.jpg");
        for dot in 0..25 {
            small[(45 + dot % 5, 45 + dot / 5)] = Luma([128]);
        }
        grey.remove(&old).save(&new, small);
        coloured.remove(&old).save(&new, colour_mask(number, &[[0; 3], [255, 0, 0], [0, 255, 0]]));
    }
    grey.stops("", Code::NeedsLabelMap);
    assert_eq!(coloured.asks("", Code::NeedsLabelMap).len(), 3);
}

#[test]
fn a_number_for_each_object_offers_non_zero() {
    let objects =
        |x: u32, y: u32| if x % 12 < 6 && y % 12 < 6 && x.max(y) < 60 { 1 + x / 12 + 5 * (y / 12) } else { 0 };
    let project = Project::with_masks(|_| image::ImageBuffer::from_fn(SIDE, SIDE, |x, y| Luma([objects(x, y) as u16])));
    assert_eq!(project.asks("", Code::NeedsLabelMap)[1..], [10 * 25 * 36]);
}

#[test]
fn empty_masks_are_fine_unless_all_are() {
    Project::with_values(&[0]).stops("", Code::NoForeground);
    assert_eq!(
        Project::with_masks(|number| mask(number, &[0, 255][..1 + usize::from(number > 2)])).reads("")[1],
        7 * 305
    );
}

#[test]
fn a_class_that_only_validation_has_is_untrained() {
    let project = Project::with_masks(|number| mask(number, &[0, 1, 2][..2 + usize::from(number == 9)]));
    assert_says(
        &project.write("val.txt", "8\n9").warns("", Code::AbsentClass),
        &["no training mask holds class 2", "masks/9.png"],
    );
}

#[test]
fn labels_numbered_file_by_file_are_suspected() {
    let build = |values: fn(u32) -> Vec<u8>| {
        let project = Project::empty();
        for n in 0..60 {
            _ = project.save(&format!("images/{n}.png"), photo(n)).save(&format!("masks/{n}.png"), mask(n, &values(n)))
        }
        project
    };
    build(|number| (0..2 + number as u8 % 3).collect()).warns("", Code::PerFileLabels);
    build(|number| if number == 7 { vec![0, 2] } else { (0..2 + number as u8 % 3).collect() }).reads("");
}

#[test]
fn an_inverted_mask_is_named() {
    let project = Project::with_masks(|number| mask(number, if number == 6 { &[255, 0] } else { &[0, 255] }));
    assert_says(&project.warns("", Code::InvertedMask), &["1 mask looks inverted", "masks/6.png"]);
    Project::with_values(&[255, 0]).reads("");
}

#[test]
fn lines_that_vanish_at_the_training_size_are_noticed() {
    let project = Project::empty();
    for number in 0..3 {
        let lines = GrayImage::from_fn(512, 512, |x, _| Luma([if x % 32 == 9 { 255 } else { 0 }]));
        project
            .save(&format!("images/{number}.png"), photo_sized(number, 512, 512))
            .save(&format!("masks/{number}.png"), lines);
    }
    assert_says(&project.warns("data.size = 64", Code::ThinObjects), &["data.patch = 256", "[512, 512]"]);
}

#[test]
fn a_tiny_foreground_needs_more_than_bce() {
    let project = Project::with_masks(|_| GrayImage::from_fn(SIDE, SIDE, |x, y| Luma([u8::from(x < 2 && y < 2)])));
    assert_says(&project.warns("loss.kind = 'bce'", Code::Imbalance), &["0.098%", "bce_dice"]);
}
