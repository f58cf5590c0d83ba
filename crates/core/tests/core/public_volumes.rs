//! Real volumes and maps, against the counts that come with them. SUREFOOT_TEST_DATA names their folder.

use crate::support::*;
use std::path::{Path, PathBuf};
use surefoot_core::config::{Draft, Plan};
use surefoot_core::data::{CheckedDataset, Image, Inputs, Preprocess};
use surefoot_core::diagnostic::Severity;

const MULTILABEL: &str = "model.task = 'multilabel'";

fn data() -> PathBuf {
    std::env::var_os("SUREFOOT_TEST_DATA").expect("SUREFOOT_TEST_DATA is set").into()
}

fn samples(folder: &str) -> PathBuf {
    data().join("volumes-and-maps").join(folder)
}

struct Linked {
    data: CheckedDataset,
    _links: Project,
}

impl std::ops::Deref for Linked {
    type Target = CheckedDataset;

    fn deref(&self) -> &CheckedDataset {
        &self.data
    }
}

/// One image of a folder, with one mask.
fn pair(folder: &str, image: &str, mask: &str, config: &str) -> Linked {
    let project = Project::empty();
    let link = |side: &str, name: &str| {
        let ending =
            name.rsplit('/').next().unwrap().split_once('.').map_or(String::new(), |(_, ending)| format!(".{ending}"));
        let from = samples(folder).join(name);
        std::os::unix::fs::symlink(&from, project.path(&format!("{side}/case{ending}"))).unwrap();
        if ending == ".mhd" {
            project.copy(
                from.with_extension("raw"),
                &format!("{side}/{}", Path::new(name).with_extension("raw").file_name().unwrap().display()),
            );
        }
    };
    link("images", image);
    link("masks", mask);
    let data = project.check(config).into_checked().unwrap_or_else(|failure| panic!("{folder}/{image}\n{failure}"));
    Linked { data, _links: project }
}

fn counts(data: &CheckedDataset) -> Vec<(&str, u64)> {
    names(data).into_iter().zip(pixels(data)).skip(1).collect()
}

fn image_and_labels(data: &CheckedDataset) -> (Image, Vec<u8>) {
    let image = data.load_image(&data.samples[0]).unwrap();
    let labels = data.load_labels(&data.samples[0], &data.reading().labels, image.size).unwrap();
    (image, labels)
}

#[test]
#[ignore = "needs SUREFOOT_TEST_DATA"]
fn each_volume_has_its_makers_counts() {
    let expected = [
        ("nifti-oriented", "t2/t2.nii.gz", "t2/t2_seg-manual.nii.gz", [52, 55, 60], 4275),
        ("nifti-oriented", "t2s/t2s_uncropped.nii.gz", "t2s/t2s_uncropped_gmseg_manual.nii.gz", [11, 320, 320], 697),
        ("nifti-oriented", "t2s/t2s.nii.gz", "t2s/t2s_seg.nii.gz", [9, 54, 49], 2885),
        ("nifti-oriented", "t2s/t2s.nii.gz", "t2s/t2s_gmseg_manual.nii.gz", [9, 54, 49], 519),
        ("nifti-oriented", "mt/t1w.nii.gz", "mt/mt1_seg.nii.gz", [5, 40, 40], 520),
        ("nrrd", "brain2_image.nrrd", "brain2_label.nrrd", [23, 256, 256], 453),
        ("nrrd", "breast1_image.nrrd", "breast1_label.nrrd", [21, 120, 45], 143),
        ("metaimage", "3DCT_lung_baseline_mask.mha", "3DCT_lung_baseline_mask.mha", [129, 157, 115], 721_043),
        ("metaimage", "mhd/fixed.mhd", "mhd/mask_fixed.mhd", [1, 256, 256], 27_363),
        ("dicom-rtstruct", "MR_T1/image", "MR_T1/mask/RS.dcm", [28, 79, 77], 8862),
        ("dicom-rtstruct", "PET/image", "PET/mask/RS.dcm", [51, 29, 30], 388),
        ("dicom-seg", "ct", "liver.dcm", [3, 512, 512], 107_098),
        ("dicom-seg", "ct", "expected/liver_seg.nrrd", [3, 512, 512], 107_098),
    ];
    for (folder, image, mask, shape, voxels) in expected {
        let data = pair(folder, image, mask, "");
        assert_eq!((data.samples[0].facts.place.volume().unwrap().shape, pixels(&data)[1]), (shape, voxels), "{mask}");
    }
    let [low, high] = pair("nifti-oriented", "mt/t1w.nii.gz", "mt/mt1_seg.nii.gz", "").samples[0].facts.image.range;
    assert!((low - 2.667).abs() < 1e-2 && (high - 580.667).abs() < 1e-2);
}

#[test]
#[ignore = "needs SUREFOOT_TEST_DATA"]
fn a_mask_on_a_finer_grid_lies_on_the_lung() {
    let data = pair("metaimage", "3DCT_lung_baseline_small.mha", "3DCT_lung_baseline_mask.mha", "");
    let (image, labels) = image_and_labels(&data);
    assert_eq!(image.range(), [-1130.0, 1379.0]);
    let inside = Vec::from_iter(image.values.into_floats().into_iter().zip(labels).filter(|(_, label)| *label == 1));
    assert!((8.0 * inside.len() as f64 / 721_043.0 - 1.0).abs() < 0.02);
    assert!(10 * inside.iter().filter(|(value, _)| *value < -400.0).count() > 7 * inside.len());
}

#[test]
#[ignore = "needs SUREFOOT_TEST_DATA"]
fn contours_and_frames_give_their_makers_masks() {
    let cases = [
        ("dicom-rtstruct", "MR_T1/image", "MR_T1/mask/RS.dcm", "expected/MR_T1_mask.nii.gz"),
        ("dicom-rtstruct", "PET/image", "PET/mask/RS.dcm", "expected/PET_mask.nii.gz"),
        ("dicom-seg", "ct", "liver.dcm", "expected/liver_seg.nrrd"),
    ];
    for (folder, series, labels, mask) in cases {
        let [own, theirs] = [labels, mask].map(|mask| image_and_labels(&pair(folder, series, mask, "")).1);
        assert!(own == theirs, "{labels}");
    }
    for name in ["MR_T1", "PET"] {
        let mask = format!("expected/{name}_mask.nii.gz");
        let images = [format!("{name}/image"), format!("expected/{name}_image.nii.gz")];
        let [own, theirs] =
            images.map(|image| image_and_labels(&pair("dicom-rtstruct", &image, &mask, "")).0.values.into_floats());
        assert!(own.iter().zip(&theirs).all(|(a, b)| (a - b).abs() <= 1e-5 * b.abs()), "{name}");
    }
    assert_eq!(
        names(&Project::at(samples("dicom-rtstruct")).check("data.val_fraction = 0")),
        ["background", "GTV_Mass_MR_T1", "GTV_Mass_PET"]
    );
}

#[test]
#[ignore = "needs SUREFOOT_TEST_DATA"]
fn overlapping_segments_keep_all_their_voxels() {
    let mut organs = vec![
        ("cervical vertebral column", 1216),
        ("left lung", 33_700),
        ("lumbar vertebral column", 3259),
        ("ribs", 8487),
        ("right lung", 34_450),
        ("thoracic vertebral column", 2712),
        ("tissue", 154_589),
    ];
    assert_eq!(counts(&pair("slicer-seg-nrrd", "CTChest4.nrrd", "Segmentation.seg.nrrd", "")), organs);
    organs.insert(3, ("overlapping sphere", 19_139));
    let data = pair("slicer-seg-nrrd", "CTChest4.nrrd", "SegmentationOverlapping.seg.nrrd", MULTILABEL);
    assert_eq!((counts(&data), data.samples[0].facts.mask.doubts.contested), (organs, 15_514));

    let data = pair("dicom-seg", "ct", "partial_overlaps.dcm", MULTILABEL);
    let mut voxels = pixels(&data).split_off(1);
    voxels.sort_unstable();
    assert_eq!((voxels, data.samples[0].facts.mask.doubts.contested), (vec![4713, 6693, 9602, 10_743, 11_888], 3106));

    let retinas = Project::at(samples("idrid-overlap")).check(&format!("{MULTILABEL}\ndata.mask_files = 'classes'"));
    assert_eq!(pixels(&retinas)[1..], [57_905, 2_011_316, 646_873, 106_857, 624_686]);
    assert_eq!(
        Vec::from_iter(retinas.samples.iter().map(|sample| sample.facts.mask.doubts.contested)),
        [138, 2275, 1482]
    );
}

#[test]
#[ignore = "needs SUREFOOT_TEST_DATA"]
fn jpeg_2000_slices_have_their_sums_in_hounsfield_units() {
    let plan = Plan::new(Draft::parse("test.toml", "data = { root = '.', dimensions = 3 }", None).unwrap()).unwrap();
    let framing = Preprocess {
        size: surefoot_core::config::Size { height: 1, width: 1 },
        channels: 1,
        rescale: false,
        tiled: true,
    };
    let intake = Default::default();
    let options = plan.image_options();
    let inputs =
        Inputs::list_with(&[samples("dicom-jpeg2000/ct")], Path::new("out"), &intake, options, framing).unwrap();
    assert_eq!(Vec::from_iter(inputs.images.iter().map(|input| input.mask_name())), ["ct.nii.gz"]);
    let values = inputs.images[0].decode_with(&intake, options, Path::new("cache")).unwrap().values.into_floats();
    let sums = values.chunks(512 * 512).rev().map(|plane| plane.iter().map(|&value| value as i64).sum::<i64>());
    assert_eq!(Vec::from_iter(sums), [-163_079_110, -163_019_926, -163_068_677, -163_094_955]);
}

#[test]
#[ignore = "needs SUREFOOT_TEST_DATA"]
fn footprints_give_their_makers_mask() {
    let data = Project::at(samples("geotiff-geojson")).check("").into_checked().unwrap();
    let theirs = image::open(samples("geotiff-geojson/expected/footprints.png")).unwrap().into_luma8();
    assert_eq!(pixels(&data)[1], 33_818);
    assert!(image_and_labels(&data).1.into_iter().eq(theirs.iter().map(|&value| u8::from(value > 0))));
}

#[test]
#[ignore = "needs SUREFOOT_TEST_DATA"]
fn the_hippocampus_has_its_counts_and_folds_and_no_warning() {
    let inspection = Project::at(data().join("hippocampus")).check("data.fold = 1");
    assert_eq!(codes(&inspection, Severity::Warning), [], "{}", inspection.diagnostics);
    assert_eq!((&pixels(&inspection)[1..], split_sizes(&inspection)), (&[445_938, 410_816][..], [208, 52, 0]));
}
