//! The folder that `predict` writes: which files it may replace, and its table of areas.

use super::MasksWritten;
use crate::data::{AREAS, Input, Inputs, MaskStyle, OVERLAYS, PROBABILITIES, areas_rows};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::run::ModelCard;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use surefoot_core::files;
use surefoot_core::output::{SharedFolder, Written};
use surefoot_core::words::{cell, count};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outputs {
    pub folder: PathBuf,
    pub overlays: bool,
    pub probabilities: bool,
    /// Replace earlier results. Inputs and other people's files are never replaced.
    pub overwrite: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Predicted {
    pub masks: usize,
    /// How the masks hold their classes.
    pub style: String,
    pub areas: PathBuf,
    /// An error among them means that some file has no mask.
    pub diagnostics: Diagnostics,
}

/// What the folder's ledger says of a mask.
#[derive(Serialize, Deserialize)]
pub(super) struct MaskNote {
    /// The checksum of the weights that made it.
    pub model: u64,
    /// In the table.
    pub row: Vec<String>,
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
}

impl Names {
    pub fn of(stem: &str) -> Self {
        Self {
            mask: format!("{stem}.png"),
            overlay: format!("{OVERLAYS}/{stem}.jpg"),
            probabilities: format!("{PROBABILITIES}/{stem}.npy"),
        }
    }
}

/// The mask that a row of the table is about.
fn mask_of(row: &[String]) -> &str {
    row[1].trim_start_matches('\'')
}

impl Outputs {
    /// 0.1 kept no ledger: it marked its masks, and its table lists the images that may have other results.
    pub(super) fn open(&self) -> SharedFolder {
        let in_ledger = HashSet::<_>::from_iter(SharedFolder::open(&self.folder, |_, _| false).names());
        let rows = areas_rows(&self.folder.join(AREAS));
        let is_table = rows.is_some();
        let listed = rows.iter().flatten().skip(1).filter(|row| !in_ledger.contains(mask_of(row)));
        let listed = listed.filter_map(|row| mask_of(row).strip_suffix(".png")).map(Names::of);
        let extras = HashSet::<_>::from_iter(listed.flat_map(|names| [names.overlay, names.probabilities]));
        SharedFolder::open(&self.folder, move |path, name| match name {
            AREAS => is_table,
            _ => extras.contains(name) || MaskStyle::is_predicted(path),
        })
    }

    fn wanted(&self, input: &Input) -> impl Iterator<Item = String> {
        let Names { mask, overlay, probabilities } = Names::of(&input.name);
        [Some(mask), self.overlays.then_some(overlay), self.probabilities.then_some(probabilities)]
            .into_iter()
            .flatten()
    }

    /// Fails if a result would replace an input, ground truth or a user's file or, unasked, an earlier result.
    pub fn check(&self, inputs: &Inputs) -> Result<()> {
        let refuse = |message: String, files: &[PathBuf], help: &str| {
            let error = Diagnostic::error(Code::OutputExists, message).files(files.iter().map(|path| path.display()));
            if files.is_empty() { Ok(()) } else { Err(Diagnostics::from(error.help(help))) }
        };
        let names = Vec::from_iter(inputs.images.iter().flat_map(|input| self.wanted(input)));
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
        self.open().check_writable(names.iter().map(String::as_str).chain([AREAS]))?;
        if self.overwrite {
            return Ok(());
        }
        refuse(
            format!("the results would replace {}", count(taken.len(), "file")),
            &taken,
            "choose another folder with `--out DIR`, or pass `--overwrite`",
        )
    }

    /// Fails if masks of another model would be left beside the new ones.
    pub(crate) fn check_one_model(&self, inputs: &Inputs, model: u64) -> Result<()> {
        let folder = self.open();
        let replaced = HashSet::<_>::from_iter(inputs.images.iter().map(|input| Names::of(&input.name).mask));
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

    /// Writes the table, with a row for each mask in the folder.
    pub(crate) fn conclude(
        &self,
        card: &ModelCard,
        model: u64,
        inputs: Inputs,
        written: MasksWritten,
    ) -> Result<Predicted> {
        let folder = self.open();
        let areas = self.folder.join(AREAS);
        let names = card.labels.classes.iter().map(|class| cell(&format!("{} pixels", class.name)));
        let header = Vec::from_iter(["image", "mask", "width", "height"].map(String::from).into_iter().chain(names));
        let mut rows = earlier_rows(&folder, &areas, &header);
        let notes: Vec<_> =
            folder.names().into_par_iter().filter_map(|name| Some((mask_note(&folder, &name)?, name))).collect();
        let mut left = Vec::new();
        for (note, name) in notes {
            if note.model == model {
                rows.insert(name, note.row);
            } else {
                rows.remove(&name);
                left.push(self.folder.join(name).display().to_string());
            }
        }
        folder.write(AREAS, files::csv_bytes([header].into_iter().chain(rows.into_values())))?;

        let mut diagnostics = inputs.diagnostics;
        diagnostics.extend(written.remarks());
        if !left.is_empty() {
            let message = format!("the folder still holds {} of another model", count(left.len(), "mask"));
            let warning = Diagnostic::warning(Code::OutputExists, message).files(left);
            diagnostics.push(warning.help("the table leaves them out: delete them, or predict their images again"));
        }
        let style = MaskStyle::of(&card.labels).describe().into();
        Ok(Predicted { masks: written.masks, style, areas, diagnostics: diagnostics.merged() })
    }
}

fn mask_note(folder: &SharedFolder, name: &str) -> Option<MaskNote> {
    MaskNote::of(&folder.written(Some(name).filter(|name| name.ends_with(".png"))?)?)
}

/// The table's rows for masks that are still there. Those that 0.1 wrote, or that were corrected by hand, have no other.
fn earlier_rows(folder: &SharedFolder, table: &Path, header: &[String]) -> BTreeMap<String, Vec<String>> {
    let rows = areas_rows(table).filter(|rows| rows.first().is_some_and(|own| own.len() == header.len()));
    let rows = rows.into_iter().flatten().skip(1).filter(|row| folder.path().join(mask_of(row)).exists());
    rows.map(|row| (mask_of(&row).to_owned(), row)).collect()
}
