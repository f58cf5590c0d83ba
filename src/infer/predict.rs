//! From image files to mask files.

use super::{Prediction, Predictor};
use crate::config::{HeadKind, Size};
use crate::data::picture::Picture;
use crate::data::{AREAS, Input, Inputs, MaskStyle, OVERLAYS, PROBABILITIES, Progress};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::model::activate;
use serde::{Deserialize, Serialize};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use surefoot_core::files;
use surefoot_core::words::{cell, count};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outputs {
    pub folder: PathBuf,
    pub overlays: bool,
    pub probabilities: bool,
    /// Replace earlier results. Inputs and other people's masks are never replaced.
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

impl Outputs {
    /// The mask, the overlay and the probabilities, of those that are wanted.
    fn paths(&self, input: &Input) -> [Option<PathBuf>; 3] {
        [(true, "", "png"), (self.overlays, OVERLAYS, "jpg"), (self.probabilities, PROBABILITIES, "npy")].map(
            |(wanted, folder, ending)| {
                wanted.then(|| self.folder.join(folder).join(format!("{}.{ending}", input.name)))
            },
        )
    }

    /// Fails if a result would replace an input or ground truth or, unasked, anything else.
    pub fn check(&self, inputs: &Inputs) -> Result<()> {
        let paths = inputs.images.iter().flat_map(|input| self.paths(input)).flatten().chain([self.folder.join(AREAS)]);
        let (own, others): (Vec<_>, Vec<_>) = paths
            .filter(|path| path.exists())
            .partition(|path| path.canonicalize().is_ok_and(|path| inputs.files.contains(&path)));
        let truth = inputs.truth_in(&self.folder);
        let (message, files, help) = match (&own[..], &truth[..], &others[..]) {
            ([_, ..], ..) => {
                ("the results would replace input files".into(), own, "choose another folder with `--out DIR`")
            }
            (_, [_, ..], _) => (
                format!("the folder holds {} of these images that Surefoot didn't predict", count(truth.len(), "mask")),
                truth,
                "choose another folder with `--out DIR`: not even `--overwrite` touches what may be ground truth",
            ),
            (.., [_, ..]) if !self.overwrite => (
                format!("the results would replace {}", count(others.len(), "file")),
                others,
                "choose another folder with `--out DIR`, or pass `--overwrite`",
            ),
            _ => return Ok(()),
        };
        Err(Diagnostic::error(Code::OutputExists, message)
            .files(files.iter().map(|path| path.display()))
            .help(help)
            .into())
    }
}

fn write_file(path: &Path, bytes: io::Result<Vec<u8>>) -> Result<()> {
    let written = bytes.and_then(|bytes| files::write_quickly(path, |file| file.write_all(&bytes)));
    Ok(written.map_err(|cause| Diagnostic::cannot_write(path, cause))?)
}

/// Streams a .npy of `[height, width]` for one output, or else `[height, width, outputs]`, and returns the labels.
fn write_probabilities(path: &Path, prediction: Prediction, outputs: usize) -> Result<Vec<u8>> {
    let Size { height, width } = prediction.size;
    let shape = if outputs == 1 { format!("{height}, {width}") } else { format!("{height}, {width}, {outputs}") };
    let order = if cfg!(target_endian = "big") { '>' } else { '<' };
    let header = format!("{:<117}\n", format!("{{'descr': '{order}f4', 'fortran_order': False, 'shape': ({shape})}}"));
    let cannot_write = |cause| Diagnostics::from(Diagnostic::cannot_write(path, cause));
    let written = files::write_quickly(path, |file| {
        let mut file = BufWriter::new(file);
        file.write_all(&[b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat())?;
        let labels = prediction.labels_with(|row| {
            row.chunks_exact_mut(outputs).for_each(activate);
            file.write_all(bytemuck::cast_slice(row)).map_err(cannot_write)
        });
        file.flush().and(labels.map_err(io::Error::other))
    });
    written.map_err(|error| error.downcast().unwrap_or_else(cannot_write))
}

/// Writes a mask for each input that can be read, and a table of each class's area. `outputs` must have been checked.
pub fn predict<'a>(
    predictor: &'a Predictor<'a>,
    inputs: Inputs,
    outputs: &Outputs,
    cache: &Path,
    progress: &dyn Progress,
) -> Result<Predicted> {
    let (card, far) = (predictor.card(), Mutex::new(Vec::new()));
    let (style, classes) = (MaskStyle::of(&card.labels), card.labels.classes.len());
    let load = |input: &Input| {
        let image = input.decode(&card.intake, cache)?;
        let range @ [low, high] = image.range();
        if card.familiar.is_some_and(|familiar| familiar.is_far_from(range)) {
            far.lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push((input.file().to_string(), format!("{low} to {high}")));
        }
        Ok((image, input.file().to_string()))
    };
    let finish = |input: &Input, prediction: Prediction| {
        let (size, [mask, overlay, probabilities]) = (prediction.size, outputs.paths(input));
        let labels = match probabilities {
            Some(path) => write_probabilities(&path, prediction, card.architecture.head.outputs())?,
            None => prediction.labels()?,
        };
        if let Some(path) = overlay {
            // Decoded again, so that a batch of photographs needn't be held.
            let picture = Picture::new(&input.decode(&card.intake, cache)?, size).painted(&labels);
            write_file(&path, picture.jpeg().map_err(io::Error::other))?;
        }
        mask.iter().try_for_each(|path| write_file(path, style.encode(&labels, size).map_err(io::Error::other)))?;
        let mut areas = vec![0; classes];
        labels.chunk_by(|a, b| a == b).for_each(|run| areas[usize::from(run[0])] += run.len());
        let names = [cell(&input.file().to_string()), cell(&format!("{}.png", input.name))];
        Ok(Vec::from_iter(
            names.into_iter().chain([size.width, size.height].into_iter().chain(areas).map(|count| count.to_string())),
        ))
    };
    progress.start("predicting", inputs.images.len());
    let results = predictor.each(&inputs.images, progress, load, finish);
    progress.finish();

    let mut diagnostics = inputs.diagnostics;
    let rows =
        Vec::from_iter(results?.into_iter().filter_map(|row| row.map_err(|fault| diagnostics.extend(fault.0)).ok()));
    let names = card.labels.classes.iter().map(|class| cell(&format!("{} pixels", class.name)));
    let header = ["image", "mask", "width", "height"].map(String::from).into_iter().chain(names).collect();
    let (masks, areas) = (rows.len(), outputs.folder.join(AREAS));
    files::write_csv(&areas, [header].into_iter().chain(rows))
        .map_err(|cause| Diagnostic::cannot_write(&areas, cause))?;

    let mut far = far.into_inner().unwrap_or_else(PoisonError::into_inner);
    far.sort();
    if let Some(familiar) = card.familiar.filter(|_| !far.is_empty()) {
        let warning = Diagnostic::warning(
            Code::FarFromTraining,
            format!("the values of {} are far from the training data's", count(far.len(), "image")),
        )
        .findings(far)
        .note(format!("the training images ran from {} to {}", familiar.low, familiar.high))
        .help("unless they are blank, their masks are likely wrong: save them on the training images' scale");
        diagnostics.push(warning);
    }
    Ok(Predicted { masks, style: style.describe().into(), areas, diagnostics: diagnostics.merged() })
}
