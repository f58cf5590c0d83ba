//! The folder that `predict` writes: what is asked for, and which files it may replace.

use super::Options;
use super::annotations::Annotation;
use crate::data::{
    AREAS, COCO, CONFIDENCE, GEOJSON, Input, Inputs, LABELME, MaskFormat, MaskStyle, OBJECTS, OVERLAYS, PROBABILITIES,
    areas_rows,
};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::run::ModelCard;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::path::PathBuf;
use surefoot_core::output::{SharedFolder, Written};
use surefoot_core::words::count;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outputs {
    pub folder: PathBuf,
    pub overlays: bool,
    pub probabilities: bool,
    /// Replace earlier results. Inputs and other people's files are never replaced.
    pub overwrite: bool,
}

/// What else `predict` can do.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Extras {
    /// As [`super::Predictor::in_tiles`].
    pub tiles: bool,
    /// Masks get no palette.
    pub plain: bool,
    pub labelme: bool,
    pub coco: bool,
    /// A table with a row for each connected object.
    pub objects: bool,
    /// Leave out the inputs whose results are there already.
    pub resume: bool,
    /// Polygons in a map's own projection.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub geojson: bool,
}

/// All that is asked of one `predict`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    pub outputs: Outputs,
    pub extras: Extras,
    pub options: Options,
}

/// What the folder's ledger says of a mask.
#[derive(Serialize, Deserialize)]
pub(super) struct MaskNote {
    /// The checksum of the weights that made it.
    pub model: u64,
    /// In the table.
    pub row: Vec<String>,
    /// See [`Order::job`].
    pub job: Option<u64>,
    pub confidence: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotation: Option<Annotation>,
}

impl MaskNote {
    pub fn of(written: &Written) -> Option<Self> {
        Self::deserialize(&written.note).ok()
    }
}

/// One image's files, from the folder.
pub(super) struct Names {
    pub mask: String,
    pub overlay: String,
    pub probabilities: String,
    pub labelme: String,
    pub geojson: String,
}

impl Names {
    pub fn of(input: &Input) -> Self {
        Self { mask: input.mask_name(), ..Self::of_picture(&input.name) }
    }

    fn of_picture(stem: &str) -> Self {
        Self {
            mask: format!("{stem}.png"),
            overlay: format!("{OVERLAYS}/{stem}.jpg"),
            probabilities: format!("{PROBABILITIES}/{stem}.npy"),
            labelme: format!("{LABELME}/{stem}.json"),
            geojson: format!("{GEOJSON}/{stem}.geojson"),
        }
    }
}

/// The mask that a row of the table is about.
pub(super) fn mask_of(row: &[String]) -> &str {
    row[1].trim_start_matches('\'')
}

impl Outputs {
    /// 0.1 kept no ledger: it marked its masks, and its table lists the images that may have other results.
    pub(super) fn open(&self) -> SharedFolder {
        let in_ledger = HashSet::<_>::from_iter(SharedFolder::open(&self.folder, |_, _| false).names());
        let rows = areas_rows(&self.folder.join(AREAS));
        let is_table = rows.is_some();
        let listed = rows.iter().flatten().skip(1).filter(|row| !in_ledger.contains(mask_of(row)));
        let listed = listed.filter_map(|row| mask_of(row).strip_suffix(".png")).map(Names::of_picture);
        let extras = HashSet::<_>::from_iter(listed.flat_map(|names| [names.overlay, names.probabilities]));
        SharedFolder::open(&self.folder, move |path, name| match name {
            AREAS => is_table,
            _ => extras.contains(name) || MaskStyle::is_predicted(path),
        })
    }

    /// Fails if a result would replace an input, ground truth or a user's file or, unasked, an earlier result.
    pub fn check(&self, inputs: &Inputs) -> Result<()> {
        Order::from(self).check(inputs, &Vec::from_iter(0..inputs.images.len()))
    }
}

impl From<&Outputs> for Order {
    fn from(outputs: &Outputs) -> Self {
        Self { outputs: outputs.clone(), extras: Extras::default(), options: Options::default() }
    }
}

impl std::ops::Deref for Order {
    type Target = Outputs;

    fn deref(&self) -> &Outputs {
        &self.outputs
    }
}

impl Order {
    /// An image's files besides its mask, each with whether it is wanted.
    pub(super) fn companions(&self, names: Names) -> [(String, bool); 4] {
        [
            (names.overlay, self.overlays),
            (names.probabilities, self.probabilities),
            (names.labelme, self.extras.labelme),
            (names.geojson, self.extras.geojson),
        ]
    }

    pub(super) fn style(&self, card: &ModelCard) -> MaskStyle {
        let style = MaskStyle::of(&card.labels);
        if self.extras.plain { style.plain() } else { style }
    }

    /// The same if one model would write the same files.
    pub(super) fn job(&self, input: &Input) -> u64 {
        let extras = Extras { resume: false, ..self.extras };
        let job = serde_json::json!([input.stamp(), self.overlays, self.probabilities, extras, self.options]);
        xxhash_rust::xxh3::xxh3_64(job.to_string().as_bytes())
    }

    /// The places of the inputs that are to be predicted. A mask is written after its companions.
    pub fn left_to_do(&self, inputs: &Inputs, model: u64) -> Vec<usize> {
        let folder = self.open();
        let is_done = |input: &Input| {
            let names = Names::of(input);
            mask_note(&folder, &names.mask).is_some_and(|note| note.model == model && note.job == Some(self.job(input)))
                && self.companions(names).iter().all(|(name, is_wanted)| !is_wanted || self.folder.join(name).exists())
        };
        (0..inputs.images.len())
            .into_par_iter()
            .filter(|&nth| !(self.extras.resume && is_done(&inputs.images[nth])))
            .collect()
    }

    fn wanted(&self, input: &Input) -> impl Iterator<Item = String> {
        let names = Names::of(input);
        [(names.mask.clone(), true)].into_iter().chain(self.companions(names)).filter(|own| own.1).map(|own| own.0)
    }

    /// As [`Outputs::check`], for the `chosen` inputs.
    pub fn check(&self, inputs: &Inputs, chosen: &[usize]) -> Result<()> {
        self.check_formats(inputs)?;
        let refuse = |message: String, files: &[PathBuf], help: &str| {
            let error = Diagnostic::error(Code::OutputExists, message).files(files.iter().map(|path| path.display()));
            if files.is_empty() { Ok(()) } else { Err(Diagnostics::from(error.help(help))) }
        };
        let names = Vec::from_iter(chosen.iter().flat_map(|&nth| self.wanted(&inputs.images[nth])));
        let taken = Vec::from_iter(names.iter().map(|name| self.folder.join(name)).filter(|path| path.exists()));
        let is_input = |path: &&PathBuf| path.canonicalize().is_ok_and(|path| inputs.files.contains(&path));
        refuse(
            "the results would replace input files".into(),
            &Vec::from_iter(taken.iter().filter(is_input).cloned()),
            "choose another folder with `--out DIR`",
        )?;
        let truth = inputs.truth_in(&self.folder);
        refuse(
            format!("the folder holds {} of these images that Surefoot didn't predict", count(truth.len(), "mask")),
            &truth,
            "choose another folder with `--out DIR`: not even `--overwrite` touches what may be ground truth",
        )?;
        let tables = [(AREAS, true), (CONFIDENCE, true), (COCO, self.extras.coco), (OBJECTS, self.extras.objects)];
        let tables = tables.into_iter().filter(|own| own.1).map(|own| own.0);
        self.open().check_writable(names.iter().map(String::as_str).chain(tables))?;
        if self.overwrite || self.extras.resume {
            return Ok(());
        }
        refuse(
            format!("the results would replace {}", count(taken.len(), "file")),
            &taken,
            "choose another folder with `--out DIR`, do only what is left with `--resume`, or pass `--overwrite`",
        )
    }

    fn check_formats(&self, inputs: &Inputs) -> Result<()> {
        let Extras { labelme, coco, objects, geojson, .. } = self.extras;
        let refuse = |is_unfit: &dyn Fn(&Input) -> bool, message: &str, help: &str| {
            let files = Vec::from_iter(inputs.images.iter().filter(|input| is_unfit(input)).map(Input::file));
            if files.is_empty() {
                Ok(())
            } else {
                Err(Diagnostics::from(Diagnostic::error(Code::Usage, message).files(files).help(help)))
            }
        };
        refuse(
            &|input| (labelme || coco || objects) && input.file().is_volume(),
            "polygons and the table of objects are for pictures, and these are volumes",
            "leave out `--labelme`, `--coco` and `--objects`",
        )?;
        refuse(
            &|input| geojson && *input.format() != MaskFormat::GeoTiff,
            "GeoJSON needs images that are georeferenced",
            "leave out `--geojson`; `--coco` and `--labelme` give polygons in pixels",
        )?;
        Ok(())
    }

    /// Fails if masks of another model would be left beside the new ones.
    pub(crate) fn check_one_model(&self, inputs: &Inputs, model: u64) -> Result<()> {
        let folder = self.open();
        let replaced = inputs.images.iter().filter(|_| !self.extras.resume);
        let replaced = HashSet::<_>::from_iter(replaced.map(|input| Names::of(input).mask));
        let is_others = |name: &String| mask_note(&folder, name).is_some_and(|note| note.model != model);
        let left: Vec<_> =
            folder.names().into_par_iter().filter(|name| !replaced.contains(name) && is_others(name)).collect();
        if left.is_empty() {
            return Ok(());
        }
        let message = format!("the folder would still hold {} of another model", count(left.len(), "mask"));
        let error = Diagnostic::error(Code::OutputExists, message)
            .files(left.iter().map(|name| self.folder.join(name).display().to_string()))
            .help("choose another folder with `--out DIR`, or predict their images too, with `--overwrite`");
        Err(error.into())
    }
}

pub(super) fn mask_note(folder: &SharedFolder, name: &str) -> Option<MaskNote> {
    MaskNote::of(&folder.written(Some(name).filter(|name| MaskFormat::has_ending(name))?)?)
}
