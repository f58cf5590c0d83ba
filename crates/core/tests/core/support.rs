use crate::scans::{Scan, pair};
use image::{DynamicImage, GrayImage, ImageBuffer, Luma, Rgb, RgbImage};
use rand::RngExt;
use std::fs;
use std::path::{Path, PathBuf};
use surefoot_core::config::{Draft, Plan};
use surefoot_core::data::{Inspection, Split, inspect};
use surefoot_core::diagnostic::{Code, Diagnostic, Diagnostics, Severity};
use tempfile::TempDir;

pub const SIDE: u32 = 64;

/// Smooth blotches with fine noise, different for every number.
pub fn photo_sized(number: u32, width: u32, height: u32) -> RgbImage {
    let mut random = surefoot_core::random::stream(1, "photo", [number.into(), 0]);
    let coarse = RgbImage::from_fn(16, 16, |_, _| Rgb([(); 3].map(|()| random.random_range(30..220))));
    let mut photo = image::imageops::resize(&coarse, width, height, image::imageops::FilterType::Triangle);
    for value in photo.iter_mut() {
        *value += random.random_range(0..4);
    }
    photo
}

pub fn photo(number: u32) -> RgbImage {
    photo_sized(number, SIDE, SIDE)
}

/// A photograph that shows its mask's object, a bright L whose place and size change with `number`.
pub fn scene(number: u32) -> (RgbImage, GrayImage) {
    let mut random = surefoot_core::random::stream(1, "scene", [number.into(), 0]);
    let [left, top, width, height] = [4..30, 4..30, 14..28, 14..28].map(|range| random.random_range(range));
    let inside = |x: u32, y: u32| {
        (left..left + width).contains(&x) && (top..top + height).contains(&y) && (x < left + 7 || y < top + 7)
    };
    let mut image = photo(number);
    for (x, y, pixel) in image.enumerate_pixels_mut() {
        pixel.0 = pixel.0.map(|value| value / 2 + 120 * u8::from(inside(x, y)));
    }
    (image, GrayImage::from_fn(SIDE, SIDE, |x, y| Luma([255 * u8::from(inside(x, y))])))
}

/// Which of up to three discs, which move with `number`, a pixel lies in. 0 is none.
pub fn disc(number: u32, discs: usize, x: u32, y: u32) -> usize {
    let inside = |&(cx, cy): &(u32, u32)| x.abs_diff(cx + number % 5).pow(2) + y.abs_diff(cy + number % 3).pow(2) < 100;
    [(16, 16), (44, 18), (30, 46)][..discs].iter().position(inside).map_or(0, |index| index + 1)
}

/// A background of `values[0]`, and a disc for each further value.
pub fn mask(number: u32, values: &[u8]) -> GrayImage {
    GrayImage::from_fn(SIDE, SIDE, |x, y| Luma([values[disc(number, values.len() - 1, x, y)]]))
}

pub fn colour_mask(number: u32, colours: &[[u8; 3]]) -> RgbImage {
    ImageBuffer::from_fn(SIDE, SIDE, |x, y| Rgb(colours[disc(number, colours.len() - 1, x, y)]))
}

/// The pixels of the background and of each disc, over `pairs` masks.
pub fn disc_pixels(pairs: u64, discs: usize) -> Vec<u64> {
    const AREA: u64 = 305;
    [vec![pairs * (u64::from(SIDE * SIDE) - AREA * discs as u64)], vec![pairs * AREA; discs]].concat()
}

pub struct Project {
    folder: TempDir,
    pub root: PathBuf,
}

impl Project {
    pub fn empty() -> Self {
        let folder = tempfile::Builder::new().prefix("project").tempdir().unwrap();
        let root = folder.path().join("data");
        fs::create_dir(&root).unwrap();
        Self { folder, root }
    }

    pub fn at(root: PathBuf) -> Self {
        Self { root, ..Self::empty() }
    }

    /// Ten pairs, images/0.png and masks/0.png onwards.
    pub fn with_masks<M: Into<DynamicImage>>(mask: impl Fn(u32) -> M) -> Self {
        let project = Self::empty();
        for number in 0..10 {
            project
                .save(&format!("images/{number}.png"), photo(number))
                .save(&format!("masks/{number}.png"), mask(number));
        }
        project
    }

    pub fn with_values(values: &[u8]) -> Self {
        Self::with_masks(|number| mask(number, values))
    }

    pub fn clean() -> Self {
        Self::with_values(&[0, 255])
    }

    /// One pair for each name. `*` in the two paths stands for it.
    pub fn named(image: &str, mask_path: &str, names: &[&str]) -> Self {
        let project = Self::empty();
        project.add(image, mask_path, names);
        project
    }

    pub fn add(&self, image: &str, mask_path: &str, names: &[&str]) -> &Self {
        for name in names {
            let number = xxhash_rust::xxh3::xxh3_64(image.replace('*', name).as_bytes()) as u32;
            self.save(&image.replace('*', name), photo(number))
                .save(&mask_path.replace('*', name), mask(number, &[0, 255]));
        }
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn outside(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn save(&self, name: &str, picture: impl Into<DynamicImage>) -> &Self {
        picture.into().save(self.path(name)).unwrap();
        self
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    pub fn save_floats(&self, name: &str, value: impl Fn(u32, u32) -> f32) -> &Self {
        let values = Vec::from_iter((0..SIDE * SIDE).map(|pixel| value(pixel % SIDE, pixel / SIDE)));
        let mut file = tiff::encoder::TiffEncoder::new(fs::File::create(self.path(name)).unwrap()).unwrap();
        file.write_image::<tiff::encoder::colortype::Gray32Float>(SIDE, SIDE, &values).unwrap();
        self
    }

    pub fn remove(&self, name: &str) -> &Self {
        fs::remove_file(self.path(name)).unwrap();
        self
    }

    pub fn copy(&self, from: impl AsRef<Path>, to: &str) -> &Self {
        self.write(to, fs::read(self.root.join(from)).unwrap())
    }

    pub fn check(&self, config: &str) -> Inspection {
        self.check_with(config, &[])
    }

    pub fn check_with(&self, config: &str, settings: &[String]) -> Inspection {
        let mut draft = Draft::parse("test.toml", config, None).unwrap();
        draft.set_root(&self.root);
        for line in settings {
            draft.set(line);
        }
        let plan = Plan::new(draft).unwrap_or_else(|problems| panic!("{settings:?}\n{problems}"));
        let inspection = inspect(plan.clone(), &self.outside("cache"), &());
        if inspection.diagnostics.first_error().is_none() {
            // A run stores this, and its worker reads it again.
            let stored =
                inspect(plan, &self.outside("cache"), &()).into_checked().unwrap().resolved_config().to_toml(|_| None);
            Plan::new(Draft::parse("config.toml", &stored, None).unwrap())
                .unwrap_or_else(|problems| panic!("{problems}"));
        }
        inspection
    }

    /// Passes without a warning. Returns each class's pixels.
    #[track_caller]
    pub fn reads(&self, config: &str) -> Vec<u64> {
        let inspection = self.check(config);
        assert_eq!(codes(&inspection, Severity::Warning), [], "{}", inspection.diagnostics);
        pixels(&inspection)
    }

    /// Passes with this one warning, which its first fix, if it has one, ends.
    #[track_caller]
    pub fn warns(&self, config: &str, code: Code) -> Diagnostic {
        let inspection = self.check(config);
        assert_eq!(codes(&inspection, Severity::Warning), [code], "{}", inspection.diagnostics);
        let warning = inspection.diagnostics.with_code(code).unwrap().clone();
        assert_eq!(warning.severity, Severity::Warning);
        if let Some(fix) = warning.help.iter().find(|help| !help.settings.is_empty()) {
            let fixed = self.check_with(config, &fix.settings);
            assert_eq!(codes(&fixed, Severity::Warning), [], "{}", fixed.diagnostics);
        }
        warning
    }

    /// Stops with this one error. Returns it, and the check after its first fix, which must pass.
    #[track_caller]
    pub fn stops(&self, config: &str, code: Code) -> (Diagnostic, Option<Inspection>) {
        let inspection = self.check(config);
        assert_eq!(codes(&inspection, Severity::Error), [code], "{}", inspection.diagnostics);
        let error = inspection.diagnostics.first_error().unwrap().clone();
        assert!(!error.help.is_empty() && error.files.len() + error.marks.len() + error.notes.len() > 0);
        let fixed =
            error.help.iter().find(|help| !help.settings.is_empty()).map(|fix| self.check_with(config, &fix.settings));
        if let Some(fixed) = &fixed {
            _ = pixels(fixed);
        }
        (error, fixed)
    }

    /// Stops with this one error, all of whose fixes pass. Returns each class's pixels after the first.
    #[track_caller]
    pub fn asks(&self, config: &str, code: Code) -> Vec<u64> {
        let (error, fixed) = self.stops(config, code);
        for fix in error.help.iter().filter(|help| !help.settings.is_empty()) {
            pixels(&self.check_with(config, &fix.settings));
        }
        pixels(&fixed.expect("a fix to paste"))
    }

    /// As the terminal shows it, with paths from the project's folder.
    pub fn rendered(&self, diagnostics: &Diagnostics) -> String {
        diagnostics.render(false).replace(&format!("{}/", self.folder.path().display()), "")
    }
}

pub fn codes(inspection: &Inspection, at_least: Severity) -> Vec<Code> {
    inspection
        .diagnostics
        .0
        .iter()
        .filter(|diagnostic| diagnostic.severity >= at_least)
        .map(|diagnostic| diagnostic.code)
        .collect()
}

/// Each class's pixels, from a check that passed.
#[track_caller]
pub fn pixels(inspection: &Inspection) -> Vec<u64> {
    assert!(inspection.diagnostics.first_error().is_none(), "{}", inspection.diagnostics);
    inspection.reading.as_ref().unwrap().pixels.clone()
}

/// Each class's name, from a check that passed.
pub fn names(inspection: &Inspection) -> Vec<&str> {
    inspection.reading.as_ref().unwrap().labels.classes.iter().map(|class| &*class.name).collect()
}

/// The settings of the fix whose text has `phrase`.
#[track_caller]
pub fn fix(diagnostic: &Diagnostic, phrase: &str) -> Vec<String> {
    let found = diagnostic.help.iter().find(|help| help.text.contains(phrase));
    found.unwrap_or_else(|| panic!("no {phrase:?} in\n{}", diagnostic.render(false))).settings.clone()
}

pub fn split_sizes(inspection: &Inspection) -> [usize; 3] {
    Split::ALL.map(|split| inspection.split(split).count())
}

#[track_caller]
pub fn assert_says(diagnostic: &Diagnostic, phrases: &[&str]) {
    let text = diagnostic.render(false);
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in\n{text}");
    }
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

impl Project {
    pub fn save_scan(&self, name: &str, scan: &Scan) -> &Self {
        self.write(name, scan.file(name))
    }

    /// images/0 and masks/0 onwards, each pair after `change`.
    pub fn of_scans(pairs: u32, ending: &str, change: impl Fn(u32, [Scan; 2]) -> [Scan; 2]) -> Self {
        let project = Self::empty();
        for number in 0..pairs {
            for (folder, scan) in ["images", "masks"].into_iter().zip(change(number, pair(number))) {
                project.save_scan(&format!("{folder}/{number}.{ending}"), &scan);
            }
        }
        project
    }
}
