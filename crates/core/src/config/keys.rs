//! Every key, and what someone who wrote another one probably meant.

use crate::words::nearest;

/// In the order in which a config is written out.
pub const KEYS: &[&str] = &[
    "version",
    "seed",
    "data.root",
    "data.synthetic",
    "data.images",
    "data.masks",
    "data.image_pattern",
    "data.mask_pattern",
    "data.manifest",
    "data.channels",
    "data.mask_files",
    "data.mask_offset",
    "data.missing_masks",
    "data.train",
    "data.val",
    "data.test",
    "data.val_fraction",
    "data.test_fraction",
    "data.folds",
    "data.fold",
    "data.group",
    "data.size",
    "data.patch",
    "data.patches",
    "data.foreground",
    "data.oversample",
    "data.labels",
    "data.names",
    "data.ignore",
    "data.unlisted",
    "data.precedence",
    "data.palette",
    "data.orientation",
    "data.pages",
    "data.image_axes",
    "data.mask_axes",
    "data.alpha",
    "data.no_data",
    "data.window",
    "data.standardise",
    "data.rescale",
    "data.resize_masks",
    "data.polygons",
    "data.runs",
    "data.exclude",
    "data.skip_blank",
    "data.skip_unpaired",
    "data.skip_unreadable",
    "data.skip_mismatched",
    "augment.flip",
    "augment.turn",
    "augment.rotate",
    "augment.scale",
    "augment.shift",
    "augment.elastic",
    "augment.brightness",
    "augment.contrast",
    "augment.gamma",
    "augment.colour",
    "augment.blur",
    "augment.noise",
    "augment.chance",
    "model.name",
    "model.task",
    "model.num_classes",
    "model.activation",
    "model.widths",
    "model.encoder",
    "model.pretrained",
    "model.norm",
    "model.deep_supervision",
    "model.start_at_prior",
    "model.init",
    "loss.name",
    "loss.kind",
    "loss.class_weights",
    "loss.focal",
    "loss.tversky",
    "loss.pool_dice",
    "train.epochs",
    "train.minutes",
    "train.steps",
    "train.max_steps",
    "train.batch_size",
    "train.learning_rate",
    "train.weight_decay",
    "train.warmup",
    "train.clip_norm",
    "train.average",
    "train.early_stop",
    "train.tune_masks",
    "train.precision",
    "train.checkpoint_minutes",
];

/// What other trainers call things.
const ALIASES: &[(&str, &str)] = &[
    ("nodata", "data.no_data"),
    ("standardize", "data.standardise"),
    ("lr", "train.learning_rate"),
    ("batch", "train.batch_size"),
    ("bs", "train.batch_size"),
    ("classes", "model.num_classes"),
    ("nc", "model.num_classes"),
    ("ignore_index", "data.ignore"),
    ("imgsz", "data.size"),
    ("img_size", "data.size"),
    ("image_size", "data.size"),
    ("patch_size", "data.patch"),
    ("crop_size", "data.patch"),
    ("backbone", "model.encoder"),
    ("encoder_name", "model.encoder"),
    ("encoder_weights", "model.pretrained"),
    ("ema", "train.average"),
    ("patience", "train.early_stop"),
    ("path", "data.root"),
    ("dir", "data.root"),
    ("data", "data.root"),
    ("loss", "loss.kind"),
    ("weights", "loss.class_weights"),
];

fn last_part(key: &str) -> &str {
    key.rsplit('.').next().unwrap_or(key)
}

/// The key that `path` sets. A full key counts under any table, so that a printed fix can be pasted at a file's end.
pub fn known(path: &str) -> Option<&'static str> {
    let pasted = path.split_once('.').map(|(_, rest)| rest).filter(|rest| rest.contains('.'));
    KEYS.iter().copied().find(|&key| key == path || Some(key) == pasted)
}

pub fn meant(path: &str) -> Option<&'static str> {
    let name = last_part(path);
    let alias = ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(name)).map(|(_, key)| *key);
    let by_name = nearest(name, KEYS.iter().map(|key| last_part(key)));
    alias.or_else(|| KEYS.iter().copied().find(|key| Some(last_part(key)) == by_name))
}
