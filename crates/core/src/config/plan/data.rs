//! The `[data]` table.

use crate::config::read::{self, Reader};
use crate::config::{MaskValue, Selector, setting};
use crate::diagnostic::{Code, Diagnostic};
use crate::limits;
use regex::Regex;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Size {
    pub height: usize,
    pub width: usize,
}

impl Size {
    pub fn pixels(self) -> usize {
        self.height.saturating_mul(self.width)
    }

    pub fn transposed(self) -> Self {
        Self { height: self.width, width: self.height }
    }

    pub fn setting(self, key: &str) -> String {
        format!("{key} = [{}, {}]", self.height, self.width)
    }
}

/// Width first, as image viewers show it.
impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}×{}", self.width, self.height)
    }
}

#[derive(Clone, Debug)]
pub enum Root {
    Folder(PathBuf),
    /// This many generated pairs.
    Synthetic(usize),
}

#[derive(Clone, Debug)]
pub enum StatedLabels {
    /// Each stored number is its class.
    Indices,
    /// The stored values of each class.
    Map(Vec<Vec<Selector>>),
}

/// What becomes of a value that the label map doesn't list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unlisted {
    #[default]
    Stop,
    Nearest,
    Ignore,
}

/// What the pages of a TIFF are when its mask has only one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pages {
    Channels,
    First,
}

/// The settings that change how a file is decoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Decoding {
    /// Read a palette mask's colours instead of its indices.
    pub palette_colours: bool,
    pub ignore_orientation: bool,
}

/// The faults whose samples are left out instead of stopping the run.
#[derive(Clone, Copy, Debug)]
pub struct Skip {
    pub blank: bool,
    pub unpaired: bool,
    pub unreadable: bool,
    pub mismatched: bool,
}

/// One side of each pair.
#[derive(Clone, Debug)]
pub struct SidePlan {
    /// Folders or files.
    pub places: Vec<PathBuf>,
    /// What stands before and after the name that a pair shares.
    pub pattern: Option<(String, String)>,
    /// The order of an array's axes, such as `NHWC`.
    pub axes: Option<String>,
}

#[derive(Clone, Debug)]
pub struct DataPlan {
    pub root: Root,
    pub images: SidePlan,
    pub masks: SidePlan,
    pub manifest: Option<PathBuf>,
    /// A list or a folder for each of train, val and test.
    pub splits: [Option<PathBuf>; 3],
    pub val_fraction: f64,
    pub test_fraction: f64,
    /// How many parts a cross-validation has, and the one to validate on, from 1.
    pub folds: usize,
    pub fold: Option<usize>,
    pub group: Option<Regex>,
    pub size: Option<Size>,
    /// Train on pieces of this size, cut from the images as they are.
    pub patch: Option<Size>,
    /// From each image in an epoch. By default, as many as would cover it.
    pub patches: Option<usize>,
    /// The share of the patches that are placed on an object.
    pub foreground: f64,
    pub labels: Option<StatedLabels>,
    pub names: Option<Vec<String>>,
    pub ignore: Option<Vec<Selector>>,
    pub unlisted: Unlisted,
    pub decoding: Decoding,
    pub pages: Option<Pages>,
    /// Stretch each image to the range 0 to 1.
    pub rescale: bool,
    pub exclude: Vec<String>,
    pub skip: Skip,
}

const SPLIT_KEYS: [&str; 3] = ["data.train", "data.val", "data.test"];
pub(super) const MOST_SIDE: usize = 16_384;

impl DataPlan {
    pub(super) fn read(reader: &mut Reader) -> Self {
        let root = read_root(reader);
        let folder = if let Root::Folder(folder) = &root { folder.clone() } else { PathBuf::new() };
        let unlisted = [("stop", Unlisted::Stop), ("nearest", Unlisted::Nearest), ("ignore", Unlisted::Ignore)];
        let values =
            "a value or a list of values: numbers, colours such as \"#ff0000\", ranges such as \"1..9\", or names";
        let folds = reader.whole("data.folds", 2..=100).unwrap_or(5);
        // Without a fold there is nothing to compare, and the schema learns the widest range.
        let last_fold = reader.draft.origin("data.fold").map_or(100, |_| folds);
        let plan = Self {
            root,
            folds,
            fold: reader.whole("data.fold", 1..=last_fold),
            images: SidePlan::read(reader, &folder, ["data.images", "data.image_pattern", "data.image_axes"]),
            masks: SidePlan::read(reader, &folder, ["data.masks", "data.mask_pattern", "data.mask_axes"]),
            manifest: reader.path_under(&folder, "data.manifest"),
            splits: SPLIT_KEYS.map(|key| reader.path_under(&folder, key)),
            val_fraction: reader.real("data.val_fraction", 0.0..1.0).unwrap_or(0.2),
            test_fraction: reader.real("data.test_fraction", 0.0..1.0).unwrap_or(0.0),
            group: reader.get("data.group", "a regular expression, such as '^(p\\d+)_'", |value| {
                Regex::new(value.as_str()?).ok()
            }),
            size: read_size(reader, "data.size"),
            patch: read_size(reader, "data.patch"),
            patches: reader.whole("data.patches", 1..=10_000),
            foreground: reader.real("data.foreground", 0.0..=1.0).unwrap_or(0.33),
            labels: read_labels(reader),
            names: reader.get("data.names", "a list of 2 to 255 names", |value| {
                read::each(value, read::text).filter(|names| (2..=limits::CLASSES).contains(&names.len()))
            }),
            ignore: reader.get("data.ignore", values, |value| {
                read::selectors(value).filter(|all| !all.contains(&Selector::Other))
            }),
            unlisted: reader.choice("data.unlisted", &unlisted).unwrap_or_default(),
            decoding: Decoding {
                palette_colours: reader
                    .choice("data.palette", &[("indices", false), ("colours", true)])
                    .unwrap_or(false),
                ignore_orientation: reader
                    .choice("data.orientation", &[("upright", false), ("stored", true)])
                    .unwrap_or(false),
            },
            pages: reader.choice("data.pages", &[("channels", Pages::Channels), ("first", Pages::First)]),
            rescale: reader.flag("data.rescale").unwrap_or(false),
            exclude: reader
                .get("data.exclude", "a list of file names", |value| read::one_or_each(value, read::text))
                .unwrap_or_default(),
            skip: Skip {
                blank: reader.flag("data.skip_blank").unwrap_or(false),
                unpaired: reader.flag("data.skip_unpaired").unwrap_or(false),
                unreadable: reader.flag("data.skip_unreadable").unwrap_or(false),
                mismatched: reader.flag("data.skip_mismatched").unwrap_or(false),
            },
        };
        plan.report_conflicts(reader);
        plan
    }

    /// How often an epoch shows an image of size `stored`, when the model sees `seen` at a time.
    pub fn views_of(&self, stored: Size, seen: Size) -> usize {
        const MOST_PATCHES: usize = 64;
        self.patches.unwrap_or(stored.pixels().div_ceil(seen.pixels()).min(MOST_PATCHES))
    }

    /// The setting that gives the size of what the model sees.
    pub fn size_key(&self) -> &'static str {
        if self.patch.is_some() { "data.patch" } else { "data.size" }
    }

    fn report_conflicts(&self, reader: &mut Reader) {
        let origin = |key| reader.draft.origin(key);
        if self.size.is_some() && self.patch.is_some() {
            let error = Diagnostic::error(Code::Conflict, "images can be resized or cut into patches, but not both")
                .mark(origin("data.size"), "resizes them")
                .mark(origin("data.patch"), "keeps their size");
            reader.problems.push(error.help("delete one of the lines"));
        } else if origin("data.patch").is_none() && origin("data.patches").or(origin("data.foreground")).is_some() {
            let error = Diagnostic::error(Code::Conflict, "a setting for patches has no effect without their size")
                .mark(origin("data.patches").or(origin("data.foreground")), "only for patches");
            reader.problems.push(error.fix("delete the line, or set", ["data.patch = 256"]));
        }
        if self.val_fraction + self.test_fraction >= 1.0 {
            let error = Diagnostic::error(Code::Conflict, "validation and test leave nothing to train on")
                .mark(origin("data.val_fraction"), "this")
                .mark(origin("data.test_fraction"), format!("with {} for validation", self.val_fraction));
            reader.problems.push(error.help("keep the two fractions below 1 together"));
        }
        let may_share =
            reader.draft.entries.get("model.task").is_some_and(|task| task.value.as_str() == Some("multilabel"));
        let Some(StatedLabels::Map(classes)) = &self.labels else { return };
        let mut listed: Vec<(&MaskValue, usize)> = (classes.iter().chain(&self.ignore).enumerate())
            .flat_map(|(class, selectors)| selectors.iter().map(move |selector| (selector, class)))
            .filter_map(
                |(selector, class)| if let Selector::One(value) = selector { Some((value, class)) } else { None },
            )
            .collect();
        listed.sort();
        let are_regions = |first: usize, second: usize| may_share && first > 0 && second < classes.len();
        let is_conflict = |[a, b]: &&[(&MaskValue, usize); 2]| a.0 == b.0 && a.1 != b.1 && !are_regions(a.1, b.1);
        if let Some([(value, first), (_, second)]) = listed.array_windows().find(is_conflict) {
            let error = Diagnostic::error(Code::Conflict, format!("the value {value} has two meanings"));
            let error =
                error.mark(origin("data.labels"), if *second == classes.len() { "a class" } else { "in two classes" });
            let error = error.mark(origin("data.ignore").filter(|_| *second == classes.len()), "and ignored");
            let mut error = error.help("list each value once");
            if *first > 0 && *second < classes.len() {
                error = error
                    .fix("or, if the classes are regions that overlap, set", [setting("model.task", "multilabel")]);
            }
            reader.problems.push(error);
        }
    }

    /// The path settings, written to hold from any folder. What is under the root stays relative to it.
    pub(super) fn lasting_paths(&self) -> Vec<String> {
        let Root::Folder(root) = &self.root else { return vec![] };
        let absolute = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
        let lasting = |path: &PathBuf| match path.strip_prefix(root) {
            Ok(under) => Path::new(".").join(under).to_string_lossy().into_owned(),
            Err(_) => absolute(path).to_string_lossy().into_owned(),
        };
        let files = SPLIT_KEYS.into_iter().zip(&self.splits).chain([("data.manifest", &self.manifest)]);
        let sides = [("data.images", &self.images.places), ("data.masks", &self.masks.places)];
        let sides = sides.into_iter().filter(|(_, places)| !places.is_empty());
        (files.filter_map(|(key, path)| Some(setting(key, lasting(path.as_ref()?)))))
            .chain(sides.map(|(key, places)| setting(key, places.iter().map(lasting).collect::<Vec<_>>())))
            .chain([setting("data.root", absolute(root).to_string_lossy().as_ref())])
            .collect()
    }
}

fn read_root(reader: &mut Reader) -> Root {
    let origins = ["data.root", "data.synthetic"].map(|key| reader.draft.origin(key));
    match origins {
        [None, None] if reader.problems.0.is_empty() => reader.problems.push(
            Diagnostic::error(Code::BadValue, "the config doesn't say where the data is")
                .files(reader.draft.source())
                .fix("pass `--data DIR`, or set", [setting("data.root", "path/to/data")]),
        ),
        [Some(root), Some(synthetic)] => reader.problems.push(
            Diagnostic::error(Code::Conflict, "the config names two data sets")
                .mark(root, "a folder")
                .mark(synthetic, "generated data")
                .help("delete one of the lines"),
        ),
        _ => {}
    }
    let synthetic = reader.whole("data.synthetic", 2..=100_000).map(Root::Synthetic);
    synthetic.unwrap_or_else(|| Root::Folder(reader.path("data.root").unwrap_or_default()))
}

fn read_size(reader: &mut Reader, key: &str) -> Option<Size> {
    let may_have_depth = key == "data.patch";
    let forms = if may_have_depth {
        "a number of pixels, [height, width] or [depth, height, width]"
    } else {
        "a number of pixels or [height, width]"
    };
    reader.get(key, &format!("{forms}, each from 1 to {MOST_SIDE}"), |value| {
        match read::one_or_each(value, |side| read::whole(side, &(1..=MOST_SIDE)))?[..] {
            [side] => Some(Size { height: side, width: side }),
            [height, width] => Some(Size { height, width }),
            [_, height, width] if may_have_depth => Some(Size { height, width }),
            _ => None,
        }
    })
}

fn read_labels(reader: &mut Reader) -> Option<StatedLabels> {
    let expected =
        "\"indices\", or a list of 2 to 255 classes, each a value or a list of values, such as [0, [1, 255]]";
    reader.get("data.labels", expected, |value| match value.as_str() {
        Some("indices") => Some(StatedLabels::Indices),
        _ => read::each(value, read::selectors)
            .filter(|map| (2..=limits::CLASSES).contains(&map.len()))
            .map(StatedLabels::Map),
    })
}

impl SidePlan {
    fn read(reader: &mut Reader, root: &Path, [places, pattern, axes]: [&str; 3]) -> Self {
        let is_list = reader.draft.entries.get(places).is_none_or(|entry| entry.value.is_array());
        Self {
            places: if is_list {
                let names = reader.get(places, "a folder or a list of folders", |value| read::each(value, read::text));
                names.iter().flatten().map(|name| root.join(name)).collect()
            } else {
                reader.path_under(root, places).into_iter().collect()
            },
            pattern: reader.get(
                pattern,
                "a file name with one * for the part that a pair shares, such as \"*_mask.png\"",
                |value| {
                    let (before, after) = value.as_str()?.split_once('*').filter(|(_, after)| !after.contains('*'))?;
                    Some((before.into(), after.into()))
                },
            ),
            axes: reader.get(axes, "one of \"HW\", \"HWC\", \"CHW\", \"NHW\", \"NHWC\", \"NCHW\"", |value| {
                value.as_str().filter(|axes| AXES.contains(axes)).map(Into::into)
            }),
        }
    }
}

/// The orders in which an array's axes can stand: N for samples, C for channels.
pub const AXES: [&str; 6] = ["HW", "HWC", "CHW", "NHW", "NHWC", "NCHW"];
