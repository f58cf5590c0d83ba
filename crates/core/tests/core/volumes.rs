//! NIfTI, NRRD, MetaImage and TIFF stacks: read by position, checked, cached and cut into patches.

use crate::scans::*;
use crate::support::*;
use proptest::prelude::*;
use surefoot_core::config::{Draft, Plan};
use surefoot_core::data::{CheckedDataset, Epoch, IGNORE, Inputs, MaskStyle, SampleCache, Split};
use surefoot_core::diagnostic::{Code, Severity};

fn voxels(pairs: u64) -> [u64; 2] {
    [pairs * (VOXELS - LABELLED), pairs * LABELLED]
}

fn checked(project: &Project, config: &str) -> CheckedDataset {
    project.check(config).into_checked().unwrap_or_else(|failure| panic!("{failure}"))
}

/// Of the first sample, on its image's grid.
fn image_and_labels(data: &CheckedDataset) -> (Vec<f32>, Vec<u8>) {
    let sample = data.samples.iter().min_by_key(|sample| &sample.pair.name).unwrap();
    let image = data.load_image(sample).unwrap();
    let labels = data.load_labels(sample, &data.reading().labels, image.size).unwrap();
    (image.values.into_floats(), labels)
}

fn expected([image, mask]: [Scan; 2]) -> (Vec<f32>, Vec<u8>) {
    (image.values.into_iter().map(Into::into).collect(), mask.values.into_iter().map(|label| label as u8).collect())
}

#[test]
fn every_format_gives_the_same_voxels() {
    for ending in ["nii", "nii.gz", "nrrd", "mha"] {
        let project = Project::of_scans(3, ending, |_, pair| pair);
        assert_eq!(project.reads(""), voxels(3));
        assert_eq!(image_and_labels(&checked(&project, "")), expected(pair(0)), "{ending}");
    }
}

#[test]
fn values_may_be_in_another_file_big_endian_or_scaled() {
    let [image, mask] = pair(0);
    let swapped = Vec::from_iter(image.values.iter().flat_map(|value| value.to_be_bytes()));
    let mut scaled = image.clone().mapped(|value| 2 * (value - 7)).nifti();
    scaled[112..120].copy_from_slice(&[0.5, 7.0].map(f32::to_le_bytes).concat());
    let files = [
        (
            "a.nhdr",
            image.nrrd_header("endian: big\nencoding: raw\nbyte skip: -1\ndata file: a.raw").into_bytes(),
            [&[9; 5], &swapped[..]].concat(),
        ),
        ("a.mhd", image.metaimage_header("a.raw").replace('\n', "\r\n").into_bytes(), image.bytes()),
        ("a.nii", scaled, vec![]),
    ];
    for (name, header, values) in files {
        let project = Project::empty();
        project.write(&format!("images/{name}"), header).write("images/a.raw", values).save_scan("masks/a.nrrd", &mask);
        assert_eq!(image_and_labels(&checked(&project, "")), expected(pair(0)), "{name}");
    }
}

#[test]
fn a_qform_places_a_volume_as_an_sform_does() {
    // Half a turn about the axis to the head makes NIfTI's axes DICOM's.
    let [image, mask] = pair(0);
    let mut file = mask.nifti();
    file[252..256].copy_from_slice(&[1, 0, 0, 0]);
    file[256..280].copy_from_slice(&[0.0, 0.0, 1.0, 10.0, -20.0, 300.0].map(f32::to_le_bytes).concat());
    let project = Project::empty();
    project.save_scan("images/a.nrrd", &image).write("masks/a.nii", &file);
    assert_eq!(image_and_labels(&checked(&project, "")), expected(pair(0)));

    let mut both = image.nifti();
    both[252] = 1;
    project.remove("images/a.nrrd").write("images/a.nii", both);
    assert_says(&project.warns("data.val_fraction = 0", Code::Geometry), &["qform and the sform", "a.nii"]);
}

#[test]
fn a_mask_on_a_finer_or_a_smaller_grid_is_laid_on_by_position() {
    let [image, mask] = pair(0);
    let finer = Scan {
        origin: mask.position([-0.25, -0.25, 0.0]),
        ..Scan::new([48, 40, 16], |[x, y, z]| mask.at([x / 2, y / 2, z])).with_spacing([0.4, 0.4, 1.25])
    };
    let cropped = Scan {
        origin: mask.position([2.0, 2.0, 1.0]),
        ..Scan::new([18, 14, 11], |[x, y, z]| mask.at([x + 2, y + 2, z + 1]))
    };
    for other in [finer, cropped] {
        let project = Project::empty();
        let data = checked(project.save_scan("images/a.nii", &image).save_scan("masks/a.nii", &other), "");
        assert_eq!(image_and_labels(&data), expected(pair(0)));
        assert_eq!(data.diagnostics.with_code(Code::Misplaced).unwrap().severity, Severity::Note);
    }
}

#[test]
fn a_mask_that_has_lost_its_header_is_a_question() {
    let lose = |number, [image, mask]: [Scan; 2]| {
        [image, if number == 1 { Scan { origin: [0.0; 3], ..mask.with_spacing([1.0; 3]) } } else { mask }]
    };
    let project = Project::of_scans(3, "nii", lose);
    let (error, fixed) = project.stops("", Code::Misplaced);
    assert_says(&error, &["masks/1.nii", "np.eye(4)"]);
    assert_eq!(pixels(&fixed.unwrap()), voxels(3));
    assert_says(&project.stops("data.mask_grid = 'own'", Code::Misplaced).0, &["100.0% of its labels lie outside"]);
}

#[test]
fn masks_whose_arrays_were_flipped_are_named() {
    for (axis, name) in ["first", "second", "third"].into_iter().enumerate() {
        let flip = |_, [image, mask]: [Scan; 2]| {
            [image, Scan { values: mask.reordered([0, 1, 2], [0, 1, 2].map(|own| own == axis)).values, ..mask }]
        };
        let warning = Project::of_scans(10, "nii", flip).warns("", Code::Misfit);
        assert_says(&warning, &[&format!("flipped along the {name} axis"), &format!("np.flip(mask, {axis})")]);
    }
    Project::of_scans(10, "nii", |_, pair| pair).reads("");
}

#[test]
fn a_spacing_in_metres_is_named() {
    let shrink = |number, pair: [Scan; 2]| {
        pair.map(|scan| if number == 2 { scan.with_spacing([8e-4, 8e-4, 1e-3]) } else { scan })
    };
    assert_says(&Project::of_scans(6, "nrrd", shrink).warns("", Code::Spacing), &["images/2.nrrd", "0.0008"]);
    let flatten = |_, pair: [Scan; 2]| pair.map(|scan| scan.with_spacing([1.0, 1.0, 0.0]));
    assert_says(&Project::of_scans(2, "nrrd", flatten).stops("", Code::Geometry).0, &["spacing of 0"]);
}

#[test]
fn ct_is_clipped_and_must_be_in_hounsfield_units() {
    let as_ct = |shifted| {
        move |number, [image, mask]: [Scan; 2]| {
            let offset = if number == shifted { 1024 } else { 0 };
            [image.mapped(|value| offset + if value < 100 { value - 1040 } else { value - 300 }), mask]
        }
    };
    let options = checked(&Project::of_scans(6, "nii", as_ct(9)), "").plan.image_options().clone();
    assert_eq!((options.window, options.standardise), (Some([20.0, 99.0]), false));
    assert_says(&Project::of_scans(6, "nii", as_ct(4)).warns("", Code::Hounsfield), &["images/4.nii"]);
    assert!(checked(&Project::of_scans(3, "nii", |_, pair| pair), "").plan.image_options().standardise);
}

#[test]
fn nnunets_channels_and_folds_are_read() {
    let project = Project::empty();
    for number in 0..4 {
        let [image, mask] = pair(number);
        let second = image.clone().mapped(|value| value + 1).reordered([1, 0, 2], [true, false, false]);
        project
            .save_scan(&format!("imagesTr/c{number}_0000.nii.gz"), &image)
            .save_scan(&format!("imagesTr/c{number}_0001.nii.gz"), &second)
            .save_scan(&format!("labelsTr/c{number}.nii.gz"), &mask);
    }
    project.write(
        "dataset.json",
        r#"{"channel_names": {"0": "T1", "1": "T2"}, "labels": {"background": 0, "tumour": 1}}"#,
    );
    project.write(
        "splits_final.json",
        r#"[{"train": ["c0", "c1", "c3"], "val": ["c2"]}, {"train": ["c2", "c9"], "val": ["c0", "c1", "c3"]}]"#,
    );

    let data = checked(&project, "data.fold = 1");
    assert_eq!(Vec::from_iter(data.split(Split::Val).map(|sample| &*sample.pair.name)), ["imagesTr/c2_0000.nii.gz"]);
    assert_eq!((names(&data), codes(&data, Severity::Warning)), (vec!["background", "tumour"], vec![]));
    assert!(image_and_labels(&data).0.as_chunks().0.iter().all(|[first, second]| first + 1.0 == *second));
    assert_says(&project.stops("data.fold = 2", Code::Unpaired).0, &["c9"]);
    assert_says(project.check("data.fold = 3").diagnostics.first_error().unwrap(), &["has 2 folds"]);
}

#[test]
fn a_fourth_axis_is_the_channels() {
    let [image, mask] = pair(0);
    let mut file = [image.nifti(), image.mapped(|value| -value).bytes()].concat();
    (file[40], file[48]) = (4, 2);
    let project = Project::empty();
    let data = checked(project.write("images/a.nii", file).save_scan("masks/a.nii", &mask), "");
    assert_eq!(
        image_and_labels(&data).0,
        Vec::from_iter(expected(pair(0)).0.into_iter().flat_map(|value| [value, -value]))
    );
}

#[test]
fn slicers_segments_have_names_and_may_overlap() {
    let [image, mask] = pair(0);
    let layers = Vec::from_iter(
        mask.values.iter().zip(0..).flat_map(|(&label, nth)| [2 * label as u8, u8::from(nth < 24 * 20 * 4)]),
    );
    let segments = "Segment0_Name:=left lung\nSegment0_Layer:=0\nSegment0_LabelValue:=2\nSegment1_Name:=slab\nSegment1_Layer:=1\nSegment1_LabelValue:=1";
    let header = (mask
        .nrrd_header(&format!("encoding: raw\n{segments}"))
        .replace("short", "uchar")
        .replace("dimension: 3", "dimension: 4"))
    .replace("sizes: ", "sizes: 2 ")
    .replace("directions: ", "directions: none ");
    let project = Project::empty();
    project.save_scan("a.nrrd", &image).write("a.seg.nrrd", [header.as_bytes(), &layers].concat());
    let inspection = project.check("model.task = 'multilabel'");
    assert_eq!(
        (&names(&inspection)[1..], &pixels(&inspection)[1..]),
        (&["left lung", "slab"][..], &[LABELLED, 24 * 20 * 4][..])
    );

    project.write("a.seg.nrrd", [header.replace("LabelValue:=2", "LabelValue:=3").as_bytes(), &layers].concat());
    assert_says(&project.stops("", Code::Unreadable).0, &["layer 0 holds 2"]);
}

#[test]
fn a_tiff_stack_is_slices_unless_three_dimensions_are_asked_for() {
    let project = Project::empty();
    for (number, folder, scan) in (0..3)
        .flat_map(|number| ["images", "masks"].into_iter().zip(pair(number)).map(move |own| (number, own.0, own.1)))
    {
        let file = std::fs::File::create(project.path(&format!("{folder}/{number}.tif"))).unwrap();
        let mut encoder = tiff::encoder::TiffEncoder::new(file).unwrap();
        for plane in scan.values.chunks(24 * 20) {
            let mut page = encoder.new_image::<tiff::encoder::colortype::Gray16>(24, 20).unwrap();
            page.encoder()
                .write_tag(tiff::tags::Tag::ImageDescription, "ImageJ=1.53\nunit=micron\nspacing=1.5\n")
                .unwrap();
            page.write_data(bytemuck::cast_slice(plane)).unwrap();
        }
    }
    assert_eq!(project.check("").samples.len(), 3 * 16);
    let data = checked(&project, "data.dimensions = 3");
    assert_eq!(
        (image_and_labels(&data), data.plan.volumes().unwrap().spacing),
        (expected(pair(0)), [0.0015, 0.001, 0.001])
    );
}

#[test]
fn the_dimensions_follow_from_the_slices() {
    let plan = |spacing, config| {
        let project = Project::of_scans(3, "nii", |_, pair| pair.map(|scan| scan.with_spacing(spacing)));
        checked(&project, config).plan.volumes().unwrap()
    };
    assert_eq!(plan([1.0, 1.0, 1.0], "").patch, [16, 16, 24]);
    assert_eq!(plan([1.0, 1.0, 1.0], "model.norm = 'group'").patch, [1, 16, 24]);
    assert_eq!(plan([0.5, 0.5, 7.5], "").patch, [1, 16, 24]);
    // Sagittal slices.
    assert_eq!(plan([7.5, 0.5, 0.5], "").patch, [1, 16, 16]);

    let levels = plan([1.0, 1.0, 5.0], "").levels(4);
    let levels = Vec::from_iter(levels.iter().map(|level| [level.is_deep, level.halves_planes]));
    assert_eq!(levels, [[false; 2], [false; 2], [true; 2], [true, false]]);
}

#[test]
fn settings_that_dont_suit_the_data_or_each_other_are_refused() {
    let volumes = Project::of_scans(3, "nii", |_, pair| pair);
    volumes.stops("data.size = 32", Code::Volumes);
    assert_says(&volumes.stops("data.spacing = [0.001, 0.001, 0.001]", Code::Spacing).0, &["past the limit"]);
    Project::clean().stops("data.dimensions = 3", Code::Volumes);
    Project::clean().reads("data.dimensions = 2");
    volumes.save("images/x.png", photo(0)).save("masks/x.png", mask(0, &[0, 1]));
    assert_says(
        &volumes.check("").into_checked().err().unwrap().0.pop().unwrap(),
        &["some images are volumes", "x.png"],
    );

    for config in
        ["data.dimensions = 2\ndata.patch = [8, 32, 32]", "data.patch = [8, 32, 32]\nmodel.deep_supervision = true"]
    {
        let draft = Draft::parse("test.toml", &format!("data.root = 'x'\n{config}"), None).unwrap();
        let error = Plan::new(draft.clone()).unwrap_err().0.remove(0);
        assert_eq!(error.code, Code::Conflict);
        for help in error.help.iter().filter(|help| !help.settings.is_empty()) {
            let mut draft = draft.clone();
            for line in &help.settings {
                draft.set(line);
            }
            Plan::new(draft).unwrap();
        }
    }
}

#[test]
fn a_header_that_promises_too_much_is_refused_and_a_short_file_is_named() {
    let project = Project::of_scans(2, "nrrd", |_, pair| pair);
    let [image, _] = pair(0);
    project.write("images/0.nrrd", Scan { sizes: [30_000; 3], ..image.clone() }.nrrd());
    assert_says(&project.stops("", Code::Unsupported).0, &["30000×30000×30000", "limit"]);
    project.write("images/0.nrrd", Scan { sizes: [600; 3], ..image }.nrrd());
    assert_says(&project.stops("", Code::Unreadable).0, &["images/0.nrrd", "ends early"]);
}

#[test]
fn the_model_sees_the_same_volume_however_its_file_is_ordered() {
    let cached = |order, reversed| {
        let project = Project::of_scans(1, "nii", |_, pair| pair.map(|scan| scan.reordered(order, reversed)));
        let store =
            SampleCache::open(&checked(&project, "data.spacing = [0.625, 0.4, 0.4]"), Split::Train, &()).unwrap();
        assert_eq!(store.grid(0).unwrap().shape, [32, 40, 48]);
        (store.image(0).values.into_floats(), store.labels(0).to_vec())
    };
    let plain = cached([0, 1, 2], [false; 3]);
    let other = cached([2, 0, 1], [true, false, true]);
    assert!(plain.0.iter().zip(&other.0).all(|(a, b)| (a - b).abs() < 1e-2));
    assert!(plain.1 == other.1);
}

#[test]
fn labels_follow_their_voxels_through_every_augmentation() {
    let augment = "[augment]\nflip = 'both'\nrotate = 40\nscale = 0.3\nshift = 0.2\nelastic = 0.05\nchance = 0.7";
    let project = Project::of_scans(4, "nii", |_, pair| pair);
    for patch in ["[12, 16, 16]", "[20, 24, 32]", "[16, 16]"] {
        let data = checked(
            &project,
            &format!("[data]\nwindow = [0, 400]\npatch = {patch}\npatches = 8\nforeground = 1\n{augment}"),
        );
        let store = SampleCache::open(&data, Split::Train, &()).unwrap();
        let [mut bright, mut labelled, mut both, mut ignored] = [0; 4];
        for batch in Epoch::training(&store, &data.plan, 1).run(Vec::from_iter) {
            assert_eq!(
                batch.labels.len(),
                batch.samples.len() * data.plan.volumes().unwrap().patch.iter().product::<usize>()
            );
            for (value, label) in batch.images.into_floats().into_iter().zip(batch.labels) {
                bright += usize::from(value > 210.0 && label != IGNORE);
                labelled += usize::from(label == 1);
                both += usize::from(value > 210.0 && label == 1);
                ignored += usize::from(label == IGNORE);
            }
        }
        assert!(
            ignored > 0 && labelled > 100 && 200 * both > 96 * (bright + labelled),
            "{patch}: {bright} {labelled} {both}"
        );
    }
}

fn any_order() -> impl Strategy<Value = ([usize; 3], [bool; 3])> {
    (Just([0, 1, 2]).prop_shuffle(), any::<[bool; 3]>())
}

fn any_ending() -> impl Strategy<Value = &'static str> {
    proptest::sample::select(&["nii", "nii.gz", "nrrd", "mha"][..])
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn any_order_of_a_masks_axes_gives_the_same_labels(of_image in any_order(), of_mask in any_order(), tilt in -30.0..30.0, endings in [any_ending(), any_ending()]) {
        let [image, mask] = pair(0).map(|scan| scan.tilted(tilt));
        let project = Project::empty();
        project.save_scan(&format!("images/a.{}", endings[0]), &image.reordered(of_image.0, of_image.1));
        project.save_scan(&format!("masks/a.{}", endings[1]), &mask.reordered(of_mask.0, of_mask.1));
        prop_assert_eq!(image_and_labels(&checked(&project, "")), expected([image, mask].map(|scan| scan.reordered(of_image.0, of_image.1))));
    }

    #[test]
    fn a_written_mask_lies_on_its_image(order in any_order(), tilt in -30.0..30.0, ending in any_ending()) {
        let project = Project::of_scans(1, ending, |_, pair| pair.map(|scan| scan.tilted(tilt).reordered(order.0, order.1)));
        let data = checked(&project, "");
        let inputs = Inputs::list_with(&[project.path("images")], &project.outside("out"), &data.intake(), data.plan.image_options(), data.framing());
        let input = &inputs.unwrap().images[0];
let grid = data.samples[0].facts.place.volume().unwrap();
        let before = image_and_labels(&data);
        let file = input.format().encode(input.file(), Some(grid), &before.1, grid.size(), &MaskStyle::of(&data.reading().labels));
        let name = format!("masks/{}", input.mask_name());
        let again = checked(project.write(&name, file.unwrap()), "");
        prop_assert!(MaskStyle::is_predicted(&project.path(&name)) && again.diagnostics.with_code(Code::Misplaced).is_none());
        prop_assert_eq!(image_and_labels(&again), before);
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn changed_bytes_in_any_header(ending in proptest::sample::select(&["nii", "nrrd", "mha"][..]), side in proptest::sample::select(&["images", "masks"][..]), changes in proptest::collection::vec((0..350_usize, prop_oneof![any::<u8>(), b'0'..=b'9', Just(b' '), Just(b'-')]), 1..4)) {
        let scan = Scan::new([5, 4, 3], |[x, y, z]| ((x + y + z) % 2) as i16);
        let project = Project::empty();
        let name = format!("{side}/a.{ending}");
        let mut bytes = scan.file(&name);
        let len = bytes.len();
        for (at, byte) in &changes { bytes[at % len] = *byte; }
        project.save_scan(&format!("images/a.{ending}"), &scan).save_scan(&format!("masks/a.{ending}"), &scan);
        crate::hostile::survives(&project, &name, bytes)?;
    }
}
