//! Files written by Pillow, NumPy, tifffile and pycocotools: see fixtures/generate.py.

use crate::support::*;
use std::path::{Path, PathBuf};
use surefoot_core::data::CheckedDataset;

fn fixtures(folder: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(folder)
}

pub fn all_in(folder: &str) -> Vec<PathBuf> {
    let mut files: Vec<_> = fixtures(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    assert!(files.len() > 20);
    files
}

pub fn project_of(image: &Path, mask: &Path) -> Project {
    let [image_type, mask_type] = [image, mask].map(|path| path.extension().unwrap().to_str().unwrap());
    let project = Project::empty();
    let mask_name = if mask_type == "json" { "annotations.json".into() } else { format!("masks/a.{mask_type}") };
    project.copy(image, &format!("images/a.{image_type}")).copy(mask, &mask_name);
    project
}

pub fn plain() -> [PathBuf; 2] {
    [fixtures("images/rgb.png"), fixtures("masks/grey.png")]
}

fn read(image: &Path, mask: &Path) -> Result<CheckedDataset, String> {
    project_of(image, mask).check("").into_checked().map_err(|problems| problems.to_string())
}

fn pixels_of_fixture() -> impl Iterator<Item = (i32, i32)> {
    (0..16).flat_map(|y| (0..20).map(move |x| (x, y)))
}

#[test]
fn every_form_of_an_image_gives_its_pixels() {
    let mut failures = Vec::new();
    for path in all_in("images") {
        let project = project_of(&path, &plain()[1]);
        let name = path.file_name().unwrap().to_str().unwrap();
        let channels = if name.starts_with("bands6") { 6 } else { 3 };
        let expected =
            pixels_of_fixture().flat_map(|(x, y)| [10 * x + 20, 12 * y + 30, 200 - 4 * x - 5 * y].repeat(channels / 3));
        let data = project.check("").into_checked().unwrap_or_else(|problems| panic!("{name}\n{problems}"));
        let image = data.framing().compactly(data.load_image(&data.samples[0]).unwrap()).unwrap().values;
        assert_eq!(data.reading().channels, channels, "{name}");
        let worst =
            expected.enumerate().map(|(index, value)| (image.get(index) - value as f32).abs()).fold(0.0, f32::max);
        if worst > if name.starts_with("lossy") { 14.0 } else { 0.0 } {
            failures.push((name.to_owned(), worst));
        }
    }
    assert_eq!(failures, []);
}

#[test]
fn every_form_of_a_mask_gives_its_labels() {
    let expected: Vec<_> =
        pixels_of_fixture().map(|(x, y)| u8::from((3..13).contains(&x) && (2..6 + x / 2).contains(&y))).collect();
    for path in all_in("masks") {
        let project = project_of(&plain()[0], &path);
        let data = project.check("").into_checked().unwrap_or_else(|problems| panic!("{path:?}\n{problems}"));
        assert_eq!(
            data.load_labels(&data.samples[0], &data.reading().labels, data.reading().size).unwrap(),
            expected,
            "{path:?}"
        );
    }
}

#[test]
fn a_file_cut_short_is_never_read_in_part() {
    let project = Project::empty();
    for path in all_in("images") {
        let bytes = std::fs::read(&path).unwrap();
        let name = path.file_name().unwrap().to_str().unwrap();
        for len in [bytes.len() / 2, bytes.len() * 4 / 5] {
            assert!(
                read(&project.write(name, &bytes[..len]).path(name), &plain()[1]).is_err(),
                "{name}, {len} of {} bytes",
                bytes.len()
            );
        }
    }
}
