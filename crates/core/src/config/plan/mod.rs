//! What a config means.

mod augment;
mod data;
mod encoder;
mod head;
mod loss;
mod model;
mod reading;
mod recipe;
mod registered;
mod volumes;

pub use augment::{Augment, Flip};
pub use data::*;
pub use encoder::{Backbone, ConvNeXt, Encoder};
pub(super) use head::lines as head_lines;
pub use loss::LossPlan;
pub use model::{NormKind, Pretrained, reduction};
pub use reading::{ImageOptions, MaskFiles, MaskGrid, MaskOptions, NoData, Polygons};
pub use recipe::{Overlaps, Recipe};
pub(super) use registered::Registered;
pub use volumes::{LevelDepth, VolumeOptions};

use super::read::{self, Reader};
use super::{Draft, HeadChoice, Task, VERSION, setting};
use crate::diagnostic::{Code, Diagnostic, Origin, Result};
use encoder::EncoderPlan;

use std::ops::Bound::{Excluded, Unbounded};
use std::path::PathBuf;

/// A valid config. Only [`Plan::new`] builds one.
#[derive(Clone, Debug)]
pub struct Plan {
    settings: Settings,
    registered: Registered,
    encoder_plan: EncoderPlan,
    images: ImageOptions,
    masks: MaskOptions,
    recipe: Recipe,
    draft: Draft,
}

/// A [`Plan`]'s values, which can be read but not changed.
#[derive(Clone, Debug)]
pub struct Settings {
    pub seed: u64,
    pub data: DataPlan,
    pub augment: Augment,
    pub head: HeadChoice,
    /// The channels of each level of the UNet, from the finest.
    pub widths: Vec<usize>,
    /// Set for a ResNet. [`Plan::backbone`] has any encoder.
    pub encoder: Option<Encoder>,
    pub pretrained: Pretrained,
    pub norm: NormKind,
    /// The coarser levels of the decoder are scored too.
    pub deep_supervision: bool,
    /// A run or a model whose weights training starts from.
    pub init: Option<PathBuf>,
    pub loss: LossPlan,
    pub train: TrainPlan,
}

impl std::ops::Deref for Plan {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.settings
    }
}

#[derive(Clone, Debug)]
pub struct TrainPlan {
    pub epochs: usize,
    pub max_steps: Option<usize>,
    pub batch_size: usize,
    /// `batch_size` only stands in until a device has been timed.
    pub batch_size_is_auto: bool,
    pub learning_rate: f64,
    pub weight_decay: f64,
    /// The share of the steps over which the rate rises.
    pub warmup: f64,
    pub clip_norm: f64,
    /// The decay of the weights' moving average, if that is to be the model.
    pub average: Option<f64>,
    /// Stop after so many epochs without a better model.
    pub early_stop: Option<usize>,
    /// Choose the threshold and the tidying of masks on the validation split, when training ends.
    pub tune_masks: bool,
    pub precision: Precision,
    /// Between checkpoints within an epoch.
    pub checkpoint_minutes: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    Auto,
    F32,
    Bf16,
}

impl Settings {
    fn read(reader: &mut Reader, task: Option<Task>, backbone: Option<Backbone>) -> Self {
        let newest = format!("{VERSION}, the newest format that this release reads");
        reader.get("version", &newest, |value| value.as_integer().filter(|version| (1..=VERSION).contains(version)));
        let (head, dice) = head::read(reader, task);
        Self {
            seed: reader
                .get("seed", "a whole number, 0 or more", |seed| seed.as_integer()?.try_into().ok())
                .unwrap_or(42),
            data: DataPlan::read(reader),
            augment: Augment::read(reader),
            head,
            widths: model::read_widths(reader, backbone),
            encoder: backbone.and_then(Backbone::resnet),
            pretrained: model::read_pretrained(reader),
            norm: model::read_norm(reader),
            deep_supervision: reader.flag("model.deep_supervision").unwrap_or(false),
            init: reader.path("model.init"),
            loss: LossPlan::read(reader, dice),
            train: TrainPlan::read(reader),
        }
    }
}

impl Plan {
    /// Fails with every mistake in `draft` at once.
    pub fn new(draft: Draft) -> Result<Self> {
        let mut reader = Reader::new(&draft);
        let plan = Self::read(&mut reader);
        let mut problems = reader.problems;
        if problems.0.is_empty() {
            problems.extend(plan.data.patch.or(plan.data.size).and_then(|size| plan.too_small(size)));
            problems.extend(plan.head.classes().and_then(|classes| plan.wrong_weights(classes)));
            problems.extend(plan.map_against_head());
            problems.extend(plan.against_3d().or_else(|| plan.against_encoder()));
        }
        problems.unless_error(plan)
    }

    pub(super) fn read(reader: &mut Reader) -> Self {
        let task = head::read_task(reader);
        let encoder_plan = EncoderPlan::read(reader);
        let settings = Settings::read(reader, task, encoder_plan.backbone);
        Self {
            registered: Registered::read(reader, &settings, encoder_plan.backbone),
            encoder_plan,
            images: ImageOptions::read(reader, settings.data.patch),
            masks: MaskOptions::read(reader),
            recipe: Recipe::read(reader, task),
            settings,
            draft: reader.draft.clone(),
        }
    }

    pub fn image_options(&self) -> &ImageOptions {
        &self.images
    }

    pub fn mask_options(&self) -> MaskOptions {
        self.masks
    }

    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    pub fn is_multilabel(&self) -> bool {
        self.recipe.overlaps == Overlaps::Kept
    }

    /// This plan with some `key = value` lines applied.
    pub fn with(&self, lines: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut draft = self.draft.clone();
        for line in lines {
            draft.set(&line);
        }
        Self::new(draft)
    }

    pub fn origin(&self, key: &str) -> Option<&Origin> {
        self.draft.origin(key)
    }

    /// The file or preset that this came from.
    pub fn source(&self) -> Option<&str> {
        self.draft.source()
    }

    /// What the user wrote, with the defaults and with paths that hold from any folder.
    pub fn with_defaults(&self) -> Draft {
        let Self { settings: Settings { seed, data, augment, widths, pretrained, init, train, .. }, draft, .. } = self;

        let lines = [
            setting("version", VERSION),
            format!("seed = {seed}"),
            setting("data.val_fraction", data.val_fraction),
            setting("data.test_fraction", data.test_fraction),
            format!("model.widths = {widths:?}"),
            format!("train.epochs = {}", train.epochs),
            if train.batch_size_is_auto {
                setting("train.batch_size", "auto")
            } else {
                format!("train.batch_size = {}", train.batch_size)
            },
            setting("train.learning_rate", train.learning_rate),
            setting("train.weight_decay", train.weight_decay),
            setting("train.warmup", train.warmup),
            setting("train.clip_norm", train.clip_norm),
        ];
        let mut draft = draft.clone();
        let foreground = data.patch.map(|_| setting("data.foreground", data.foreground));
        let pretrained = if let Pretrained::File(path) = pretrained { Some(path) } else { None };
        let files =
            [("model.init", init.as_ref()), ("model.pretrained", pretrained)].into_iter().filter_map(|(key, path)| {
                path.map(|path| setting(key, path.canonicalize().as_ref().unwrap_or(path).to_string_lossy().as_ref()))
            });
        lines
            .into_iter()
            .chain(self.recipe.budget_settings())
            .chain(augment.defaults())
            .chain(files)
            .chain(data.fold.map(|_| format!("data.folds = {}", data.folds)))
            .chain(foreground)
            .chain(data.lasting_paths())
            .for_each(|line| draft.set(&line));
        draft
    }

    /// How much smaller than the image the UNet's coarsest level is. A registered model pads for itself.
    pub fn reduction(&self) -> usize {
        match self.backbone() {
            _ if self.model_name().is_some() => 1,
            Some(_) => 1 << Encoder::HALVINGS,
            None => reduction(None, &self.widths),
        }
    }

    /// Whether the coarsest level is a single pixel, which batch norm can't normalise alone.
    pub fn needs_two_a_batch(&self, size: Size) -> bool {
        self.norm == NormKind::Batch && size.height.max(size.width) <= self.reduction()
    }

    pub(crate) fn too_small(&self, size: Size) -> Option<Diagnostic> {
        let side = size.height.min(size.width);
        let reduction = self.reduction();
        let cause = if side < reduction {
            let halvings = reduction.ilog2() as usize;
            format!("{} levels halve the image {halvings} times, which needs {reduction} pixels a side", halvings + 1)
        } else if self.needs_two_a_batch(size) && self.train.batch_size == 1 {
            "the coarsest level is one pixel, and batch norm needs more than one value".into()
        } else {
            return None;
        };
        let levels = (side.ilog2() as usize).clamp(1, self.widths.len());
        let error = Diagnostic::error(Code::TooSmall, format!("{size} pixels are too few for this UNet"))
            .mark(self.origin(self.data.size_key()), "too small")
            .mark(self.origin("model.widths"), format!("{} levels", self.widths.len()))
            .note(cause)
            .fix("train at a larger size", [format!("{} = {}", self.data.size_key(), 2 * reduction)]);
        Some(if side > 1 && self.backbone().is_none() {
            error.fix("or use fewer levels", [format!("model.widths = {:?}", &self.widths[..levels])])
        } else {
            error
        })
    }

    pub(crate) fn wrong_weights(&self, classes: usize) -> Option<Diagnostic> {
        let mut weights = self.loss.class_weights.clone().filter(|weights| weights.len() != classes)?;
        let error = Diagnostic::error(Code::Conflict, format!("{classes} classes need {classes} class weights"))
            .mark(self.origin("model.num_classes"), format!("{classes} classes, the background included"))
            .mark(self.origin("loss.class_weights"), format!("{} given", weights.len()));
        weights.resize(classes, 1.0);
        Some(error.fix("give one for each class", [setting("loss.class_weights", weights)]))
    }

    /// `data.labels`, `data.names` and the head each imply a number of classes.
    fn map_against_head(&self) -> Option<Diagnostic> {
        let listed = if let Some(StatedLabels::Map(classes)) = &self.data.labels { Some(classes.len()) } else { None };
        let named = self.data.names.as_ref().map(Vec::len);
        let classes = listed.or(named)?;
        let error = Diagnostic::error(Code::Conflict, "the settings disagree on the number of classes");
        if let Some(named) = named.filter(|&named| named != classes) {
            let error = error.mark(self.origin("data.labels"), format!("{classes} classes"));
            let error = error.mark(self.origin("data.names"), format!("{named} names"));
            return Some(error.help("give one name for each entry of `data.labels`, the background included"));
        }
        self.head_for(classes).is_none().then(|| {
            let key = if listed.is_some() { "data.labels" } else { "data.names" };
            self.mark_head(error.mark(self.origin(key), format!("{classes} classes, the background included")))
                .fix(format!("for {classes} classes, set"), self.head_settings(classes))
        })
    }
}

impl TrainPlan {
    fn read(reader: &mut Reader) -> Self {
        let precisions = [("auto", Precision::Auto), ("f32", Precision::F32), ("bf16", Precision::Bf16)];
        let batch_size = reader.get("train.batch_size", "a whole number from 1 to 65536, or \"auto\"", |value| {
            if value.as_str() == Some("auto") { Some(None) } else { read::whole(value, &(1..=65_536)).map(Some) }
        });
        Self {
            epochs: reader.whole("train.epochs", 1..=1_000_000).unwrap_or(50),
            max_steps: reader.whole("train.max_steps", 1..=1_000_000_000),
            batch_size: batch_size.flatten().unwrap_or(8),
            batch_size_is_auto: batch_size == Some(None),
            learning_rate: reader.real("train.learning_rate", (Excluded(0.0), Unbounded)).unwrap_or(1e-3),
            weight_decay: reader.real("train.weight_decay", 0.0..=1.0).unwrap_or(1e-2),
            warmup: reader.real("train.warmup", 0.0..1.0).unwrap_or(0.03),
            clip_norm: reader.real("train.clip_norm", (Excluded(0.0), Unbounded)).unwrap_or(12.0),
            average: reader.real("train.average", 0.0..1.0).filter(|&decay| decay > 0.0),
            early_stop: reader.whole("train.early_stop", 1..=1_000_000),
            tune_masks: reader.flag("train.tune_masks").unwrap_or(false),
            precision: reader.choice("train.precision", &precisions).unwrap_or(Precision::Auto),
            checkpoint_minutes: reader.real("train.checkpoint_minutes", 0.0..).unwrap_or(3.0),
        }
    }
}
