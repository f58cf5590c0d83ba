//! The model that a run is fine-tuned from: its weights, and what else the run takes from it.

use super::{PARENT, Postprocess, RunFolder, StoredModel};
use crate::config::{Backbone, Head, HeadKind, ImageOptions, Task, setting};
use crate::data::{CheckedDataset, IntensityRange, Normalisation, Provenance, Split};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::model::{Array, Arrays};
use serde::{Deserialize, Serialize};
use std::path::Path;

/// How far below the background's a new class's logit starts, so that the first masks are the parent's.
const HANDICAP: f32 = 4.0;

/// parent.json. The run keeps it, so that it can go on when the parent's file is gone.
#[derive(Serialize, Deserialize)]
pub(crate) struct Parent {
    /// The config lines that came from it.
    pub settings: Vec<String>,
    /// `None` if it doesn't suit the new images.
    pub normalisation: Option<Normalisation>,
    pub familiar: Option<IntensityRange>,
    pub provenance: Option<Provenance>,
    pub finish: Postprocess,
}

impl Parent {
    pub fn new(StoredModel { card, spec, .. }: StoredModel, settings: Vec<String>, data: &CheckedDataset) -> Self {
        let theirs = spec.image_options();
        let own = data.plan.image_options();
        let ranges = Vec::from_iter(data.split(Split::Train).map(|sample| sample.facts.image.range));
        let far = ranges.iter().filter(|&&range| card.familiar.is_some_and(|known| known.is_far_from(range))).count();
        let suits = card.framing.channels == data.reading().channels
            && card.framing.rescale == data.plan.data.rescale
            && (theirs.window, theirs.standardise) == (own.window, own.standardise)
            && 2 * far < ranges.len();
        let places = data.reading().labels.places_in(&card.labels);
        let has_same_classes = places.into_iter().eq((0..card.labels.classes.len()).map(Some));
        Self {
            settings,
            normalisation: suits.then_some(card.normalisation),
            familiar: card.familiar.filter(|_| suits),
            provenance: spec.provenance().cloned(),
            finish: if has_same_classes { card.finish } else { Postprocess::default() },
        }
    }
}

impl RunFolder {
    /// A run that 0.1 began took only its parent's weights, and has none.
    pub(crate) fn parent(&self) -> Option<Parent> {
        self.read_json(PARENT)
    }

    pub(crate) fn record_parent(&self, parent: &Parent) -> Result<()> {
        self.write(PARENT, serde_json::json!(parent).to_string())
    }
}

/// The first layer keeps the seed's weights if the channels differ.
pub(super) fn take_weights(path: &Path, data: &CheckedDataset, arrays: &mut Arrays) -> Result<()> {
    let plan = &data.plan;
    let StoredModel { card, spec, arrays: earlier, .. } = StoredModel::read(path)?;
    let theirs = &spec.architecture;
    let levels =
        |options: &ImageOptions| options.volumes.filter(|own| own.is_3d()).map(|own| own.levels(theirs.widths.len()));
    let of_volumes = (levels(spec.image_options()) != levels(plan.image_options())).then(|| {
        spec.image_options().volumes.map_or_else(|| vec![setting("data.dimensions", 2)], |own| own.settings().into())
    });
    let differences = [
        (spec.registered_name() != plan.model_name())
            .then(|| setting("model.name", spec.registered_name().unwrap_or("unet"))),
        (theirs.widths != plan.widths).then(|| format!("model.widths = {:?}", theirs.widths)),
        (spec.backbone() != plan.backbone())
            .then(|| setting("model.encoder", spec.backbone().map_or("none", Backbone::name))),
        (theirs.norm != plan.norm).then(|| setting("model.norm", theirs.norm.name())),
    ];
    let differences = Vec::from_iter(differences.into_iter().flatten().chain(of_volumes.into_iter().flatten()));
    if !differences.is_empty() {
        let error = Diagnostic::error(Code::Conflict, "the model to start from has another shape");
        let error = error.mark(plan.origin("model.init"), format!("is a {spec}"));
        return Err(error.fix("set", differences).into());
    }
    let heads = [theirs.head, data.reading().head];
    let places = data.reading().labels.places_in(&card.labels);
    for (name, array) in earlier {
        let Some(own) = arrays.get_mut(&name) else { continue };
        let is_head = name.starts_with("head.") && [&array, own].map(|of| of.shape[0]) == heads.map(HeadKind::outputs);
        if is_head && own.shape[1..] == array.shape[1..] {
            take_head(&array, heads, &places, own);
        } else if own.shape == array.shape {
            *own = array;
        }
    }
    Ok(())
}

/// A weight or a bias. Each class gets the row of its place among the parent's.
fn take_head(parent: &Array, [theirs, head]: [Head; 2], places: &[Option<usize>], own: &mut Array) {
    if places[1..].iter().all(Option::is_none) {
        return;
    }
    let width = own.values.len() / head.outputs();
    let is_bias = own.shape.len() == 1;
    // Beside a sigmoid's logit, the background's is 0.
    let of_class = |class: usize, at: usize| {
        class.checked_sub(theirs.classes() - theirs.outputs()).map_or(0.0, |row| parent.values[row * width + at])
    };
    let outputs = &places[head.classes() - head.outputs()..];
    for (row, place) in own.values.chunks_exact_mut(width).zip(outputs) {
        for (at, value) in row.iter_mut().enumerate() {
            let logit = match *place {
                Some(class) => of_class(class, at),
                None => of_class(0, at) + if is_bias { -HANDICAP } else { 0.1 * *value },
            };
            *value = if head.task() == Task::Multiclass { logit } else { logit - of_class(0, at) };
        }
    }
}
