use super::{ConfigSource, Session};
use crate::data::tools::{clean_masks, pytorch, sheet};
use crate::data::{Inspection, Split};
use crate::diagnostic::{Diagnostics, Result};
use serde::Serialize;
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct CheckRequest {
    pub config: ConfigSource,
    /// A PNG file, for a contact sheet of masks over images.
    pub sheet: Option<PathBuf>,
    /// A new folder, for the masks as class indices.
    pub write_masks: Option<PathBuf>,
}

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CheckReport {
    pub samples: usize,
    /// Of train, val and test.
    pub splits: [usize; 3],
    /// Empty if the labels raise a question.
    pub classes: Vec<ClassSummary>,
    /// The data can be trained on unless one of these is an error.
    pub diagnostics: Diagnostics,
    /// The samples on the contact sheet, and the suspects among them.
    pub sheet: Option<[usize; 2]>,
    pub masks_written: Option<usize>,
}

#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ClassSummary {
    pub id: usize,
    pub name: String,
    pub pixels: u64,
}

impl Session {
    /// Fails only if the config does. The data's faults are in the report. It needs no device.
    pub fn check(&self, request: CheckRequest) -> Result<CheckReport> {
        let plan = self.plan(&request.config)?;
        // A parent that can't be read is no fault of the data.
        let inherited = self.inheritance(&plan).ok().flatten().map(|own| own.settings);
        let mut inspection = self.inspect(plan.with(inherited.unwrap_or_default())?);
        let mut report = summary(&inspection);
        if request.config.file.is_none() {
            inspection.diagnostics.extend(pytorch::pitfalls(&inspection));
        }
        let has_pairs = inspection.samples.len() + inspection.faulty.len() > 0;
        if let Some(path) = request.sheet.filter(|_| has_pairs) {
            match sheet::write(&inspection, &path) {
                Ok(counts) => report.sheet = Some(counts),
                Err(failure) => inspection.diagnostics.extend(failure.0),
            }
        }
        let written = inspection.into_checked().and_then(|data| {
            report.masks_written = request.write_masks.map(|folder| clean_masks::write(&data, &folder)).transpose()?;
            Ok(data.diagnostics.clone())
        });
        let (Ok(diagnostics) | Err(diagnostics)) = written;
        Ok(CheckReport { diagnostics, ..report })
    }
}

fn summary(inspection: &Inspection) -> CheckReport {
    let classes = inspection.reading.iter().flat_map(|spec| spec.labels.classes.iter().zip(&spec.pixels));
    CheckReport {
        samples: inspection.samples.len(),
        splits: Split::ALL.map(|split| inspection.split(split).count()),
        classes: classes
            .enumerate()
            .map(|(id, (class, &pixels))| ClassSummary { id, name: class.name.clone(), pixels })
            .collect(),
        ..CheckReport::default()
    }
}
