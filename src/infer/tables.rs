//! The files that sum up a folder of predictions, whichever calls wrote its masks.

use super::outputs::{MaskNote, mask_note, mask_of};
use super::{MasksWritten, Order, annotations};
use crate::config::MaskValue;
use crate::data::picture::class_colour;
use crate::data::{AREAS, COCO, CONFIDENCE, Inputs, MaskFormat, OBJECTS, areas_rows};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::run::ModelCard;
use maud::html;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use surefoot_core::files;
use surefoot_core::output::SharedFolder;
use surefoot_core::words::{cell, count, printable};

const LEGEND: &str = "legend.svg";

#[derive(Debug, Serialize, Deserialize)]
pub struct Predicted {
    pub masks: usize,
    /// How the masks hold their classes.
    pub style: String,
    pub areas: PathBuf,
    /// An error among them means that some file has no mask.
    pub diagnostics: Diagnostics,
}

impl Order {
    /// Writes the tables, with a row for each mask in the folder.
    pub(crate) fn conclude(
        &self,
        card: &ModelCard,
        is_of_volumes: bool,
        model: u64,
        inputs: Inputs,
        written: MasksWritten,
    ) -> Result<Predicted> {
        let folder = self.open();
        let areas = self.folder.join(AREAS);
        let formats = Vec::from_iter(inputs.images.iter().map(|input| input.format().clone()));
        let header = header(card, is_of_volumes);
        let mut rows = earlier_rows(&folder, &areas, &header);
        let notes: Vec<_> =
            folder.names().into_par_iter().filter_map(|name| Some((mask_note(&folder, &name)?, name))).collect();
        let (own, others): (Vec<_>, Vec<_>) = notes.into_iter().partition(|(note, _)| note.model == model);
        rows.extend(own.iter().map(|(note, name)| (name.clone(), note.row.clone())));
        for (_, name) in &others {
            _ = rows.remove(name);
        }
        let left = Vec::from_iter(others.iter().map(|(_, name)| self.folder.join(name).display().to_string()));
        folder.write(AREAS, files::csv_bytes([header].into_iter().chain(rows.into_values())))?;
        self.write_summaries(&folder, &Vec::from_iter(own.into_iter().map(|own| own.0)), &card.labels.names())?;

        let mut diagnostics = inputs.diagnostics;
        diagnostics.extend(written.remarks());
        if !left.is_empty() {
            let message = format!("the folder still holds {} of another model", count(left.len(), "mask"));
            let warning = Diagnostic::warning(Code::OutputExists, message).files(left);
            diagnostics.push(warning.help("the table leaves them out: delete them, or predict their images again"));
        }
        let style = match formats.first().filter(|first| formats.iter().all(|format| format == *first)) {
            None | Some(MaskFormat::Png) if !is_of_volumes => self.style(card).describe().into(),
            Some(MaskFormat::GeoTiff) => "GeoTIFFs with their images' georeferencing".into(),
            _ => "volumes on their images' own grids".into(),
        };
        Ok(Predicted { masks: written.masks, style, areas, diagnostics: diagnostics.merged() })
    }

    /// Those of an earlier call are removed unless they are wanted again, since they would lack the new masks.
    fn write_summaries(&self, folder: &SharedFolder, notes: &[MaskNote], classes: &[String]) -> Result<()> {
        let mut ranked = Vec::from_iter(notes.iter().filter_map(|note| Some((note.confidence?, &note.row[0]))));
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let rows = ranked.into_iter().map(|(confidence, image)| vec![image.clone(), format!("{confidence:.4}")]);
        folder
            .write(CONFIDENCE, files::csv_bytes([vec!["image".into(), "confidence".into()]].into_iter().chain(rows)))?;

        let annotated = Vec::from_iter(notes.iter().filter_map(|note| note.annotation.as_ref()));
        let summaries = [
            (COCO, self.extras.coco.then(|| annotations::coco(&annotated, classes).to_string().into_bytes())),
            (OBJECTS, self.extras.objects.then(|| annotations::table(&annotated, classes))),
            (LEGEND, self.overlays.then(|| legend(classes).into_bytes())),
        ];
        for (name, contents) in summaries {
            match contents {
                Some(contents) => folder.write(name, contents)?,
                None if name != LEGEND => _ = folder.remove_own(name)?,
                None => {}
            }
        }
        Ok(())
    }
}

fn header(card: &ModelCard, is_of_volumes: bool) -> Vec<String> {
    let (depth, units): (&[_], &[_]) = if is_of_volumes { (&["depth"], &["voxels", "ml"]) } else { (&[], &["pixels"]) };
    let amounts = units
        .iter()
        .flat_map(|unit| card.labels.classes.iter().map(move |class| cell(&format!("{} {unit}", class.name))));
    ["image", "mask", "width", "height"].iter().chain(depth).map(|&name| name.into()).chain(amounts).collect()
}

/// The table's rows for masks that are still there. Those that 0.1 wrote, or that were corrected by hand, have no other.
fn earlier_rows(folder: &SharedFolder, table: &Path, header: &[String]) -> BTreeMap<String, Vec<String>> {
    let rows = areas_rows(table).filter(|rows| rows.first().is_some_and(|own| own.len() == header.len()));
    let rows = rows.into_iter().flatten().skip(1).filter(|row| folder.path().join(mask_of(row)).exists());
    rows.map(|row| (mask_of(&row).to_owned(), row)).collect()
}

/// An SVG file with each class's colour in overlays.
fn legend(classes: &[String]) -> String {
    let width = 40 + 14 * classes.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let rows =
        (0..=u8::MAX).zip(classes).skip(1).map(|(class, name)| (24 * usize::from(class), class_colour(class), name));
    let picture = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(width) height=(24 * classes.len() - 16) font-family="sans-serif" font-size="14" {
            rect width="100%" height="100%" fill="white" {}
            @for (bottom, fill, name) in rows {
                rect x="8" y=(bottom - 16) width="16" height="16" fill=(MaskValue::Colour(fill)) {}
                text x="32" y=(bottom - 3) { (printable(name)) }
            }
        }
    };
    picture.into_string()
}
