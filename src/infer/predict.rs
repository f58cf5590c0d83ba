//! From image files to mask files.

use super::annotations::Annotation;
use super::confidence::Confidence;
use super::outputs::{MaskNote, Names};
use super::unfamiliar::Unfamiliar;
use super::{Order, Outputs, Predicted, Prediction, Predictor};
use crate::config::{HeadKind, ImageOptions, Size, Task};
use crate::data::picture::{Picture, shown};
use crate::data::{CLASSES, Decoded, Grid, IGNORE, Input, Inputs, MaskFormat, MaskStyle, Place, Progress, flattened};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::metrics::{Counts, count_planes};
use crate::model::activate;
use crate::run::ModelCard;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use surefoot_core::output::SharedFolder;
use surefoot_core::words::{cell, count};

/// What came of some inputs.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MasksWritten {
    pub masks: usize,
    /// Of the inputs that have none.
    pub diagnostics: Diagnostics,
    unfamiliar: Unfamiliar,
    /// Overlays and probabilities of masks that were replaced.
    removed: usize,
}

impl MasksWritten {
    pub fn add(&mut self, more: Self) {
        self.masks += more.masks;
        self.diagnostics.extend(more.diagnostics.0);
        self.unfamiliar.add(more.unfamiliar);
        self.removed += more.removed;
    }

    pub(super) fn remarks(&self) -> Vec<Diagnostic> {
        let mut remarks = self.diagnostics.0.clone();
        remarks.extend(self.unfamiliar.clone().warnings());
        if self.removed > 0 {
            let files = count(self.removed, "file");
            let message = format!("removed {files} of overlays and probabilities that went with the replaced masks");
            remarks.push(Diagnostic::remark(Code::OutputExists, message));
        }
        remarks
    }
}

/// Writes a mask for each input that can be read, and a table of each class's area. `outputs` must have been checked.
pub fn predict<'a>(
    predictor: &'a Predictor<'a>,
    inputs: Inputs,
    outputs: &Outputs,
    cache: &Path,
    progress: &dyn Progress,
) -> Result<Predicted> {
    let order = Order::from(outputs);
    let written = write_masks(predictor, &Vec::from_iter(&inputs.images), &order, cache, progress)?;
    order.conclude(
        predictor.card(),
        predictor.image_options().volumes.is_some(),
        predictor.identity()?,
        inputs,
        written,
    )
}

pub(crate) fn write_masks<'a>(
    predictor: &'a Predictor<'a>,
    inputs: &[&Input],
    order: &Order,
    cache: &Path,
    progress: &dyn Progress,
) -> Result<MasksWritten> {
    let card = predictor.card();
    let writer = Writer {
        order,
        folder: order.open(),
        card,
        images: predictor.image_options(),
        style: order.style(card),
        model: predictor.identity()?,
        cache,
    };
    let written = Mutex::new(MasksWritten::default());
    let load = |input: &&Input| {
        let Decoded { image, place, .. } = input.decode_placed(&card.intake, predictor.image_options(), cache)?;
        let file = input.file().to_string();
        let unfamiliar = Unfamiliar::of(predictor, &image, &file);
        written.lock().unwrap_or_else(PoisonError::into_inner).unfamiliar.add(unfamiliar);
        Ok((image, place.volume(), file))
    };
    progress.start("predicting", inputs.len());
    let results = predictor.each_placed(inputs, progress, load, |input, prediction| writer.write(input, prediction));
    progress.finish();

    let mut written = written.into_inner().unwrap_or_else(PoisonError::into_inner);
    for result in results? {
        match result {
            Ok(removed) => written.add(MasksWritten { masks: 1, removed, ..MasksWritten::default() }),
            Err(fault) => written.diagnostics.extend(fault.0),
        }
    }
    Ok(written)
}

struct Writer<'a> {
    order: &'a Order,
    folder: SharedFolder,
    card: &'a ModelCard,
    images: &'a ImageOptions,
    style: MaskStyle,
    model: u64,
    cache: &'a Path,
}

impl Writer<'_> {
    /// Returns how many outdated files it removed.
    fn write(&self, input: &Input, prediction: Prediction) -> Result<usize> {
        let names = Names::of(input);
        let (size, grid) = (prediction.size, prediction.grid);
        let mut confidence = Confidence::new(self.card.architecture.head, size);
        let mut planes = if self.order.probabilities {
            self.write_probabilities(&names.probabilities, prediction, &mut confidence)?
        } else {
            prediction.labels_with(|row| {
                confidence.add_row(row);
                Ok(())
            })?
        };
        if *input.format() == MaskFormat::GeoTiff {
            self.finish_map(input, &names.geojson, &mut planes)?;
        }
        let annotation = self.annotate(input, &names.labelme, &planes, size)?;
        let encoded = |labels: &[u8], style: &MaskStyle| input.format().encode(input.file(), grid, labels, size, style);
        if self.card.architecture.head.task() == Task::Multilabel {
            let style = MaskStyle::black_and_white();
            for (folder, plane) in self.card.labels.folders().iter().zip(planes.chunks(size.pixels())) {
                let name = format!("{CLASSES}/{folder}/{}", names.mask);
                self.folder.write_with(&name, Value::Null, |file| file.write_all(&encoded(plane, &style)?))?;
            }
        }
        let row = self.row(input, &names.mask, &planes, size, grid);
        let labels = if planes.len() == size.pixels() { planes } else { flattened(&planes, size.pixels()) };
        if self.order.overlays {
            self.write_overlay(input, &names.overlay, &labels)?;
        }

        let earlier = self.folder.written(&names.mask);
        let note = MaskNote {
            model: self.model,
            row,
            job: Some(self.order.job(input)),
            confidence: Some(confidence.value()),
            annotation,
        };
        let checksum =
            self.folder.write_with(&names.mask, json!(note), |file| file.write_all(&encoded(&labels, &self.style)?))?;

        let is_same = earlier.is_some_and(|earlier| {
            earlier.checksum == checksum && MaskNote::of(&earlier).is_some_and(|note| note.model == self.model)
        });
        let mut removed = 0;
        for (name, is_new) in self.order.companions(names) {
            if !is_new && !is_same && self.folder.remove_own(&name)? {
                removed += 1;
            }
        }
        Ok(removed)
    }

    /// Writes any LabelMe file, and returns what the folder's summaries need.
    fn annotate(&self, input: &Input, name: &str, planes: &[u8], size: Size) -> Result<Option<Annotation>> {
        let extras = self.order.extras;
        let is_summed_up = extras.coco || extras.objects;
        if !is_summed_up && !extras.labelme {
            return Ok(None);
        }
        let path = &input.file().path;
        let ending = format!(".{}", path.extension().unwrap_or_default().to_string_lossy());
        let annotation = Annotation::new(format!("{}{ending}", input.name.trim_end_matches(&ending)), planes, size);
        if extras.labelme {
            let text = annotation.labelme(path, &self.card.labels.names()).to_string();
            self.folder.write_with(name, Value::Null, |file| file.write_all(text.as_bytes()))?;
        }
        Ok(is_summed_up.then_some(annotation))
    }

    /// Again, so that a batch of large images needn't be held.
    fn decode(&self, input: &Input) -> Result<Decoded> {
        input.decode_placed(&self.card.intake, self.images, self.cache)
    }

    /// Takes the labels off the pixels that hold no data, and writes any GeoJSON.
    fn finish_map(&self, input: &Input, name: &str, planes: &mut [u8]) -> Result<()> {
        let Decoded { place, missing, .. } = self.decode(input)?;
        let gaps = planes.iter_mut().zip(missing.iter().flatten().cycle());
        for (label, _) in gaps.filter(|(_, is_missing)| **is_missing) {
            *label = IGNORE;
        }
        if let (Place::Map(grid, projection), true) = (place, self.order.extras.geojson) {
            let text = super::geojson::collection(planes, &grid, projection, &self.card.labels.names()).to_string();
            self.folder.write_with(name, Value::Null, |file| file.write_all(text.as_bytes()))?;
        }
        Ok(())
    }

    fn row(&self, input: &Input, mask: &str, planes: &[u8], size: Size, volume: Option<Grid>) -> Vec<String> {
        let areas = count_planes(planes, planes, size.pixels(), self.card.labels.classes.len());
        let areas = areas.into_iter().map(Counts::predicted);
        let sides = volume.map_or(vec![size.width, size.height], |grid| grid.shape.into_iter().rev().collect());
        let numbers = sides.into_iter().chain(areas.clone()).map(|count| count.to_string());
        let millilitres = volume.into_iter().flat_map(|grid| {
            areas.clone().map(move |voxels| ((voxels as f64 * grid.voxel_volume() / 1e3) as f32).to_string())
        });
        [cell(&input.file().to_string()), cell(mask)].into_iter().chain(numbers).chain(millilitres).collect()
    }

    fn write_overlay(&self, input: &Input, name: &str, labels: &[u8]) -> Result<()> {
        const VOLUME_SIDE: usize = 1024;
        let Decoded { image, place, .. } = self.decode(input)?;
        let image = self.images.adjust(image);
        let picture = match place.volume() {
            None => Picture::new(&image, image.size).painted(labels),
            volume => {
                let (picture, [labels]) = shown(&image, volume, [labels], VOLUME_SIDE);
                picture.painted(&labels)
            }
        };
        let write = |file: &mut std::fs::File| file.write_all(&picture.jpeg().map_err(io::Error::other)?);
        self.folder.write_with(name, Value::Null, write).map(drop)
    }

    /// Streams a .npy of `[height, width]` for one output, or else `[height, width, outputs]`, and returns the labels. A
    /// volume's has its planes first.
    fn write_probabilities(&self, name: &str, prediction: Prediction, confidence: &mut Confidence) -> Result<Vec<u8>> {
        let Size { height, width } = prediction.size;
        let outputs = self.card.architecture.head.outputs();
        let sides = prediction.grid.map_or(vec![height, width], |grid| grid.shape.into());
        let shape =
            Vec::from_iter(sides.into_iter().chain((outputs > 1).then_some(outputs)).map(|len| len.to_string()))
                .join(", ");
        let order = if cfg!(target_endian = "big") { '>' } else { '<' };
        let header =
            format!("{:<117}\n", format!("{{'descr': '{order}f4', 'fortran_order': False, 'shape': ({shape})}}"));
        let cannot_write = |cause| Diagnostics::from(Diagnostic::cannot_write(&self.folder.path().join(name), cause));
        let mut labels = Vec::new();
        self.folder.write_with(name, Value::Null, |file| {
            let mut file = BufWriter::new(file);
            file.write_all(
                &[b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat(),
            )?;
            let each_row = |row: &mut [f32]| {
                confidence.add_row(row);
                activate(self.card.architecture.head, row);
                file.write_all(bytemuck::cast_slice(row)).map_err(cannot_write)
            };
            labels = prediction.labels_with(each_row).map_err(io::Error::other)?;
            file.flush()
        })?;
        Ok(labels)
    }
}
