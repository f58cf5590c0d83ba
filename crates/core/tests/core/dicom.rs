//! DICOM series, and their contours.

use crate::scans::*;
use crate::support::*;
use dicom_core::value::DataSetSequence;
use dicom_core::{DataElement, PrimitiveValue, Tag, VR};
use dicom_dictionary_std::{tags, uids};
use dicom_object::mem::InMemElement;
use dicom_object::{FileMetaTableBuilder, InMemDicomObject};
use proptest::prelude::*;
use surefoot_core::diagnostic::Code;

impl Scan {
    /// A CT slice. Each has an intercept of its own.
    fn dicom_slice(&self, z: usize, patient: &str, series: &str) -> Vec<u8> {
        let [width, height, _] = self.sizes;
        let intercept = -1024 - z as i16;
        let stored = self.values[z * width * height..][..width * height].iter().map(|value| (value - intercept) as u16);
        let spacing = self.spacing();
        let orientation = [0, 1].map(|axis| self.steps[axis].map(|along| along / spacing[axis]));
        let texts = [
            (tags::MODALITY, VR::CS, "CT".into()),
            (tags::PATIENT_NAME, VR::PN, format!("{patient}^Name")),
            (tags::PATIENT_ID, VR::LO, patient.into()),
            (tags::SERIES_INSTANCE_UID, VR::UI, series.into()),
            (tags::IMAGE_POSITION_PATIENT, VR::DS, joined(self.position([0.0, 0.0, z as f64]), "\\")),
            (tags::IMAGE_ORIENTATION_PATIENT, VR::DS, joined(orientation.concat(), "\\")),
            (tags::PIXEL_SPACING, VR::DS, joined([spacing[1], spacing[0]], "\\")),
            (tags::RESCALE_SLOPE, VR::DS, "1".into()),
            (tags::RESCALE_INTERCEPT, VR::DS, intercept.to_string()),
            (tags::PHOTOMETRIC_INTERPRETATION, VR::CS, "MONOCHROME2".into()),
        ];
        let numbers = [
            (tags::ROWS, height as u16),
            (tags::COLUMNS, width as u16),
            (tags::SAMPLES_PER_PIXEL, 1),
            (tags::BITS_ALLOCATED, 16),
            (tags::BITS_STORED, 16),
            (tags::HIGH_BIT, 15),
            (tags::PIXEL_REPRESENTATION, 0),
        ];
        let pixels = DataElement::new(tags::PIXEL_DATA, VR::OW, PrimitiveValue::U16(stored.collect()));
        let elements = (texts.into_iter().map(|(tag, kind, text): (_, _, String)| DataElement::new(tag, kind, text)))
            .chain(numbers.map(|(tag, number)| DataElement::new(tag, VR::US, PrimitiveValue::from(number))));
        dicom_file(InMemDicomObject::from_element_iter(elements.chain([pixels])))
    }
}

fn dicom_file(object: InMemDicomObject) -> Vec<u8> {
    let meta = FileMetaTableBuilder::new()
        .transfer_syntax(uids::EXPLICIT_VR_LITTLE_ENDIAN)
        .media_storage_sop_class_uid(uids::CT_IMAGE_STORAGE)
        .media_storage_sop_instance_uid("1.2");
    let mut bytes = Vec::new();
    object.with_meta(meta).unwrap().write_all(&mut bytes).unwrap();
    bytes
}

impl Project {
    /// The files' names are in another order than their positions.
    fn save_series(&self, folder: &str, scan: &Scan, patient: &str, series: &str) -> &Self {
        for z in 0..scan.sizes[2] {
            self.write(&format!("{folder}/IM{}", 7 * z % scan.sizes[2]), scan.dicom_slice(z, patient, series));
        }
        self
    }
}

fn ct(number: u32) -> [Scan; 2] {
    let [image, mask] = pair(number);
    [image.mapped(|value| if value < 100 { value - 1040 } else { value - 300 }), mask]
}

/// images/0 onwards, with NIfTI masks whose rows run the other way, as dcm2niix's do.
fn with_series(count: u32) -> Project {
    let project = Project::empty();
    for number in 0..count {
        let [image, mask] = ct(number);
        project.save_series(&format!("images/{number}"), &image, &format!("SECRET{number}"), &format!("1.{number}"));
        project.save_scan(&format!("masks/{number}.nii.gz"), &mask.reordered([0, 1, 2], [false, true, false]));
    }
    project
}

fn sequence(tag: Tag, items: Vec<Vec<InMemElement>>) -> InMemElement {
    DataElement::new(
        tag,
        VR::SQ,
        DataSetSequence::from(Vec::from_iter(items.into_iter().map(InMemDicomObject::from_element_iter))),
    )
}

/// One structure. Each contour is a list of `[x, y, z]` in voxels.
fn rtstruct(scan: &Scan, contours: &[Vec<[f64; 3]>]) -> Vec<u8> {
    let contour = |points: &Vec<[f64; 3]>| {
        let numbers =
            Vec::from_iter(points.iter().flat_map(|&at| scan.position(at)).map(|number| format!("{number:.4}")));
        vec![
            DataElement::new(tags::CONTOUR_GEOMETRIC_TYPE, VR::CS, "CLOSED_PLANAR"),
            DataElement::new(tags::CONTOUR_DATA, VR::DS, numbers.join("\\")),
        ]
    };
    let roi =
        vec![DataElement::new(tags::ROI_NUMBER, VR::IS, "7"), DataElement::new(tags::ROI_NAME, VR::LO, "bladder wall")];
    let drawn = vec![
        DataElement::new(tags::REFERENCED_ROI_NUMBER, VR::IS, "7"),
        sequence(tags::CONTOUR_SEQUENCE, contours.iter().map(contour).collect()),
    ];
    dicom_file(InMemDicomObject::from_element_iter([
        DataElement::new(tags::MODALITY, VR::CS, "RTSTRUCT"),
        sequence(tags::STRUCTURE_SET_ROI_SEQUENCE, vec![roi]),
        sequence(tags::ROI_CONTOUR_SEQUENCE, vec![drawn]),
    ]))
}

fn square(low: f64, high: f64, z: f64) -> Vec<[f64; 3]> {
    vec![[low, low, z], [high, low, z], [high, high, z], [low, high, z]]
}

#[test]
fn slices_are_ordered_by_position_and_scaled_each_by_itself() {
    let project = with_series(3);
    assert_eq!(project.reads(""), [3 * (VOXELS - LABELLED), 3 * LABELLED]);
    let data = project.check("").into_checked().unwrap();
    let sample = data.samples.iter().find(|sample| sample.pair.name.starts_with("images/0")).unwrap();
    let image = data.load_image(sample).unwrap();
    let labels = data.load_labels(sample, &data.reading().labels, image.size).unwrap();
    assert!(image.values.into_floats().into_iter().eq(ct(0)[0].values.iter().map(|&value| f32::from(value))));
    assert!(labels.into_iter().map(i16::from).eq(ct(0)[1].values.iter().copied()));
    assert!(data.plan.image_options().window.is_some());
}

#[test]
fn a_missing_or_a_doubled_slice_and_a_second_series_are_named() {
    let [image, _] = ct(0);
    let stops = |project: &Project, phrases: &[&str]| {
        let error = project.stops("", Code::Geometry).0;
        assert_says(&error, phrases);
        assert!(!error.render(false).contains("SECRET"));
    };
    stops(with_series(3).remove("images/0/IM7"), &["images/0", "a slice is missing: IM0 and IM14 are 2.5 mm apart"]);
    stops(with_series(3).copy("images/0/IM7", "images/0/IM7 (1)"), &["a slice is doubled: IM7 and IM7 (1)"]);
    stops(
        with_series(3).write("images/0/other.dcm", image.dicom_slice(3, "SECRET0", "9.9")),
        &["2 series", "1 slice with other.dcm"],
    );
    let project = with_series(3);
    project.write("images/0/IM7", &std::fs::read(project.path("images/0/IM7")).unwrap()[..700]);
    assert_says(&project.stops("", Code::Unreadable).0, &["IM7"]);
}

#[test]
fn a_patient_stays_in_one_split_and_is_never_named() {
    let project = Project::empty();
    for (number, (split, patient)) in (0..).zip([("train", "SECRET1"), ("train", "SECRET2"), ("val", "SECRET2")]) {
        let [image, mask] = ct(number);
        project.save_series(&format!("{split}/images/{number}"), &image, patient, &format!("1.{number}"));
        project.save_scan(&format!("{split}/masks/{number}.nrrd"), &mask);
    }
    let warning = project.warns("", Code::Groups);
    assert_says(&warning, &["patient 2, in train", "patient 2, in val"]);
    assert!(!warning.render(false).contains("SECRET"));

    std::fs::rename(project.path("val/images/2"), project.path("train/images/2")).unwrap();
    std::fs::rename(project.path("val/masks/2.nrrd"), project.path("train/masks/2.nrrd")).unwrap();
    for seed in 0..4 {
        let inspection = project.check(&format!("seed = {seed}"));
        assert!(
            inspection.samples[1].pair.split == inspection.samples[2].pair.split && split_sizes(&inspection)[1] > 0
        );
    }
}

#[test]
fn contours_are_filled_at_voxel_centres_with_their_holes() {
    let image = ct(0)[0].clone().tilted(10.0);
    let project = Project::empty();
    project.save_series("case", &image, "A", "1.1");
    project.write(
        "case/RS.dcm",
        rtstruct(&image, &[square(1.5, 11.5, 4.0), square(3.5, 6.5, 4.0), square(1.5, 3.5, 5.0)]),
    );
    let inspection = project.check("");
    assert_eq!((names(&inspection)[1], pixels(&inspection)[1]), ("bladder wall", 100 - 9 + 4));

    project.write("case/RS.dcm", rtstruct(&image, &[square(1.5, 11.5, 40.0)]));
    assert_says(&project.stops("", Code::Misplaced).0, &["RS.dcm", "outside"]);
    project.write("case/RS.dcm", rtstruct(&image, &[vec![[2.0, 2.0, 2.0], [9.0, 2.0, 2.0], [9.0, 2.0, 8.0]]]));
    assert_says(&project.stops("", Code::Geometry).0, &["don't lie in the image's slices"]);
}

#[test]
fn slices_with_a_picture_each_are_pictures() {
    let project = Project::empty();
    let [image, mask] = ct(0);
    for z in 0..8 {
        let labels =
            image::GrayImage::from_fn(24, 20, |x, y| image::Luma([mask.at([x as usize, y as usize, z]) as u8]));
        project
            .write(&format!("images/{z}.dcm"), image.dicom_slice(z, "A", "1.1"))
            .save(&format!("masks/{z}.png"), labels);
    }
    let inspection = project.check("model.widths = [4, 8]");
    assert_eq!((inspection.samples.len(), inspection.plan.volumes()), (8, None));
    assert!(pixels(&inspection)[1] > 0);
}

#[test]
fn a_value_that_claims_gigabytes_and_endless_nesting_are_refused() {
    let long = b"\x09\0\x01\0UN\0\0\xf0\xff\xff\xff".to_vec();
    let nested = b"\x08\0\x15\x11SQ\0\0\xff\xff\xff\xff\xfe\xff\0\xe0\xff\xff\xff\xff".repeat(100_000);
    for (body, cause) in [(long, "longer than the file"), (nested, "nested more than 64 deep")] {
        let project = Project::empty();
        project.write("images/a.dcm", [dicom_file(InMemDicomObject::new_empty()), body].concat());
        assert_says(&project.save("masks/a.png", mask(0, &[0, 255])).stops("", Code::Unreadable).0, &[cause]);
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn changed_bytes_in_a_slice_or_in_contours(name in proptest::sample::select(&["case/IM1", "case/RS.dcm"][..]), changes in proptest::collection::vec((any::<prop::sample::Index>(), prop_oneof![any::<u8>(), b'0'..=b'9']), 1..4)) {
        let scan = Scan::new([4, 4, 3], |[x, y, z]| (x + y + z) as i16);
        let project = Project::empty();
        project.save_series("case", &scan, "A", "1.1").write("case/RS.dcm", rtstruct(&scan, &[square(0.5, 2.5, 1.0)]));
        let mut bytes = std::fs::read(project.path(name)).unwrap();
        let len = bytes.len() - 132;
        for (at, byte) in &changes { bytes[132 + at.index(len)] = *byte; }
        let inspection = project.write(name, bytes).check("");
        prop_assert!(inspection.reading.is_some() || inspection.diagnostics.first_error().is_some());
    }
}
