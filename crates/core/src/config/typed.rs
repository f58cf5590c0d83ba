//! A whole config from Rust structs. The head is a type, so a head and a loss that don't fit don't compile.
//!
//! Each field is the key of that name in docs/config.md, and `None` leaves it to its default. Values are checked as a
//! file's are, when the config is loaded. Later releases add fields, so end each struct in `..Default::default()`.

use super::{Backbone, Binary, Draft, Flip, HeadKind, Multiclass, NormKind, Pages, Plan, Unlisted, setting};
use super::{MaskFiles, MaskGrid, Multilabel, NoData, Polygons};
use crate::diagnostic::{Code, Diagnostic, Result};
use serde::Serialize;
use std::path::PathBuf;

#[derive(Clone, Debug, Serialize)]
pub struct Config<H> {
    pub seed: Option<u64>,
    pub data: Data,
    pub augment: Augment,
    pub model: Model,
    /// With the head, which gives `model.num_classes` and `model.activation`.
    #[serde(skip)]
    pub loss: Loss<H>,
    pub train: Train,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Data {
    pub root: Option<PathBuf>,
    pub synthetic: Option<usize>,
    pub images: Option<Vec<PathBuf>>,
    pub masks: Option<Vec<PathBuf>>,
    pub image_pattern: Option<String>,
    pub mask_pattern: Option<String>,
    pub manifest: Option<PathBuf>,
    pub channels: Option<Vec<String>>,
    pub mask_files: Option<MaskFiles>,
    pub mask_offset: Option<i64>,
    pub mask_grid: Option<MaskGrid>,
    pub missing_masks: Option<MissingMasks>,
    pub train: Option<PathBuf>,
    pub val: Option<PathBuf>,
    pub test: Option<PathBuf>,
    pub val_fraction: Option<f64>,
    pub test_fraction: Option<f64>,
    pub folds: Option<usize>,
    pub fold: Option<usize>,
    pub group: Option<String>,
    pub dimensions: Option<usize>,
    pub spacing: Option<[f64; 3]>,
    /// Height and width, as is `patch`.
    pub size: Option<[usize; 2]>,
    pub patch: Option<[usize; 2]>,
    /// In 3D, the number that stands before those of `patch`.
    #[serde(skip)]
    pub patch_depth: Option<usize>,
    pub patches: Option<usize>,
    pub foreground: Option<f64>,
    pub oversample: Option<f64>,
    pub labels: Option<Labels>,
    pub names: Option<Vec<String>>,
    pub ignore: Option<Vec<Stored>>,
    pub unlisted: Option<Unlisted>,
    pub precedence: Option<Vec<String>>,
    pub palette: Option<Palette>,
    pub orientation: Option<Orientation>,
    pub pages: Option<Pages>,
    pub image_axes: Option<String>,
    pub mask_axes: Option<String>,
    pub alpha: Option<Alpha>,
    pub no_data: Option<Vec<NoData>>,
    pub window: Option<[f64; 2]>,
    pub standardise: Option<bool>,
    pub rescale: Option<bool>,
    pub resize_masks: Option<bool>,
    pub polygons: Option<Polygons>,
    pub runs: Option<Runs>,
    pub exclude: Option<Vec<String>>,
    pub skip_blank: Option<bool>,
    pub skip_unpaired: Option<bool>,
    pub skip_unreadable: Option<bool>,
    pub skip_mismatched: Option<bool>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Labels {
    Indices,
    /// The stored values of each class.
    #[serde(untagged)]
    Map(Vec<Vec<Stored>>),
}

/// What a mask holds: a number, or a colour, range or name as a config writes it.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Stored {
    Number(i64),
    Text(String),
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Palette {
    Indices,
    Colours,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Orientation {
    Upright,
    Stored,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MissingMasks {
    Stop,
    Background,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Alpha {
    Drop,
    Channel,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Runs {
    Columns,
    Rows,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Augment {
    pub flip: Option<Flip>,
    pub turn: Option<bool>,
    pub rotate: Option<f64>,
    pub scale: Option<f64>,
    pub shift: Option<f64>,
    pub elastic: Option<f64>,
    pub brightness: Option<f64>,
    pub contrast: Option<f64>,
    pub gamma: Option<f64>,
    pub colour: Option<f64>,
    pub blur: Option<f64>,
    pub noise: Option<f64>,
    pub chance: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Model {
    pub name: Option<String>,
    pub widths: Option<Vec<usize>>,
    pub encoder: Option<Backbone>,
    pub pretrained: Option<Pretrained>,
    pub freeze_encoder: Option<bool>,
    pub norm: Option<NormKind>,
    pub deep_supervision: Option<bool>,
    pub start_at_prior: Option<bool>,
    pub init: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Pretrained {
    FromHub(bool),
    File(PathBuf),
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Train {
    pub epochs: Option<usize>,
    pub minutes: Option<f64>,
    pub steps: Option<usize>,
    pub max_steps: Option<usize>,
    pub batch_size: Option<OrAuto<usize>>,
    pub learning_rate: Option<f64>,
    pub encoder_learning_rate: Option<f64>,
    pub weight_decay: Option<f64>,
    pub warmup: Option<f64>,
    pub clip_norm: Option<f64>,
    pub average: Option<f64>,
    pub early_stop: Option<usize>,
    pub tune_masks: Option<bool>,
    pub precision: Option<super::Precision>,
    pub checkpoint_minutes: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OrAuto<T> {
    Auto,
    #[serde(untagged)]
    Given(T),
}

/// A head with a loss that fits it.
#[derive(Clone, Debug, Serialize)]
pub struct Loss<H> {
    #[serde(skip)]
    head: H,
    #[serde(skip)]
    dice: bool,
    name: Option<String>,
    class_weights: Option<OrAuto<Vec<f64>>>,
    focal: Option<f64>,
    tversky: Option<f64>,
    pool_dice: Option<bool>,
}

impl Loss<Binary> {
    pub fn bce(head: Binary) -> Self {
        Self::plain(head)
    }
}

impl Loss<Multiclass> {
    pub fn cross_entropy(head: Multiclass) -> Self {
        Self::plain(head)
    }
}

impl Loss<Multilabel> {
    pub fn bce_by_label(head: Multilabel) -> Self {
        Self::plain(head)
    }
}

impl<H: HeadKind> Loss<H> {
    fn plain(head: H) -> Self {
        Self { head, dice: false, name: None, class_weights: None, focal: None, tversky: None, pool_dice: None }
    }

    /// One that the program has registered.
    pub fn named(head: H, name: &str) -> Self {
        Self { name: Some(name.into()), ..Self::plain(head) }
    }

    pub fn with_dice(self) -> Self {
        Self { dice: true, ..self }
    }

    pub fn with_pooled_dice(self) -> Self {
        Self { pool_dice: Some(true), ..self.with_dice() }
    }

    /// Dice, in which a false negative weighs `beta`, and a false positive 1 minus that.
    pub fn with_tversky(self, beta: f64) -> Self {
        Self { tversky: Some(beta), ..self.with_dice() }
    }

    pub fn with_focal(self, power: f64) -> Self {
        Self { focal: Some(power), ..self }
    }

    pub fn with_class_weights(self, weights: OrAuto<Vec<f64>>) -> Self {
        Self { class_weights: Some(weights), ..self }
    }
}

impl<H: HeadKind> Config<H> {
    /// With the defaults for all else.
    pub fn new(root: impl Into<PathBuf>, loss: Loss<H>) -> Self {
        let data = Data { root: Some(root.into()), ..Data::default() };
        Self { seed: None, data, augment: Augment::default(), model: Model::default(), loss, train: Train::default() }
    }

    /// As `key = value` lines.
    pub fn settings(&self) -> Result<Vec<String>> {
        let unwritable = |cause: toml::ser::Error| {
            Diagnostic::error(Code::BadValue, format!("the config holds a value that TOML can't: {cause}"))
                .help("use paths that are valid UTF-8, and numbers below 2^63")
        };
        let mut tables = toml::Table::try_from(self).map_err(unwritable)?;
        tables.insert("loss".into(), toml::Value::try_from(&self.loss).map_err(unwritable)?);

        if let (Some(depth), Some([height, width])) = (self.data.patch_depth, self.data.patch) {
            tables["data"]["patch"] = toml::Value::try_from([depth, height, width]).map_err(unwritable)?;
        }
        let head = self.loss.head.erased();
        let mut lines = Vec::from(super::plan::head_lines(head, self.loss.dice));
        lines.push(setting("model.task", head.task().name()));
        for (name, value) in tables {
            match value {
                toml::Value::Table(table) => {
                    lines.extend(table.into_iter().map(|(key, value)| setting(&format!("{name}.{key}"), value)));
                }
                value => lines.push(setting(&name, value)),
            }
        }
        Ok(lines)
    }

    /// Fails with every mistake at once.
    pub fn plan(&self) -> Result<Plan> {
        Plan::new(Draft::parse("the config", &self.settings()?.join("\n"), None)?)
    }
}
