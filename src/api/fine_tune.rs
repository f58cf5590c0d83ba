//! The settings that a run takes from `model.init`, where the user has given none.

use super::{Event, Session};
use crate::config::{Flip, HeadKind, Plan, Task, setting};
use crate::data::{CheckedDataset, LabelMap, inspect};
use crate::diagnostic::Result;
use crate::run::{Model, Parent, StoredModel};
use surefoot_core::words::list;

/// With any of these, the user has chosen the classes.
const CLASS_KEYS: [&str; 3] = ["data.labels", "data.names", "model.num_classes"];

pub(super) struct Inheritance {
    model: StoredModel,
    pub settings: Vec<String>,
}

fn key_of(line: &str) -> &str {
    line.split(' ').next().unwrap_or_default()
}

pub(super) fn unless_given(plan: &Plan, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    lines.into_iter().filter(|line| plan.origin(key_of(line)).is_none()).collect()
}

fn shape_and_framing(StoredModel { card, spec, .. }: &StoredModel, plan: &Plan) -> Vec<String> {
    let is_sized = plan.data.size.or(plan.data.patch).is_some();
    let lines = [
        spec.registered_name().map(|name| setting("model.name", name)),
        Some(format!("model.widths = {:?}", card.architecture.widths)),
        spec.backbone().map(|backbone| setting("model.encoder", backbone.name())),
        (card.architecture.norm != plan.norm).then(|| setting("model.norm", card.architecture.norm.name())),
        (card.architecture.head.task() == Task::Multilabel).then(|| setting("model.task", Task::Multilabel.name())),
        (!is_sized && spec.image_options().volumes.is_none())
            .then(|| card.framing.size.setting(if card.framing.tiled { "data.patch" } else { "data.size" })),
        card.framing.rescale.then(|| setting("data.rescale", true)),
        (card.flip == Flip::None).then(|| setting("augment.flip", "none")),
        (card.flip == Flip::Horizontal).then(|| setting("augment.flip", "horizontal")),
    ];
    let of_values = spec.image_options().settings().into_iter();
    let keys = ["data.window", "data.standardise", "data.dimensions", "data.spacing", "data.patch"];
    let of_values = of_values.filter(|line| keys.contains(&key_of(line)));
    unless_given(plan, lines.into_iter().flatten().chain(of_values))
}

impl Session {
    pub(super) fn inheritance(&self, plan: &Plan) -> Result<Option<Inheritance>> {
        let Some(init) = &plan.init else { return Ok(None) };
        let model = StoredModel::read(&Model::file(init))?;
        let mut settings = shape_and_framing(&model, plan);
        if CLASS_KEYS.iter().all(|key| plan.origin(key).is_none()) {
            settings.extend(self.classes_from(&model.card.labels, &plan.with(settings.clone())?));
        }
        Ok(Some(Inheritance { model, settings }))
    }

    /// Masks that name no class are read as the parent's were, if they can be.
    fn classes_from(&self, parent: &LabelMap, plan: &Plan) -> Vec<String> {
        let read = |plan: Plan| Some(inspect(plan, &self.cache, self).reading?.labels);
        let own = read(plan.clone());
        let theirs = Some(parent.clone()).filter(|_| !own.as_ref().is_some_and(LabelMap::has_names));
        let candidates = theirs.into_iter().chain(own.and_then(|own| own.joined_to(parent)));
        let mut lines = candidates.map(|map| unless_given(plan, map.settings()));
        lines.find(|lines| plan.with(lines.clone()).ok().and_then(read).is_some()).unwrap_or_default()
    }

    /// Says what is reused.
    pub(super) fn parent(&self, Inheritance { model, settings }: Inheritance, data: &CheckedDataset) -> Parent {
        let labels = &data.reading().labels;
        let named = labels.classes.iter().zip(labels.places_in(&model.card.labels)).skip(1);
        let (known, new): (Vec<_>, Vec<_>) = named.partition(|(_, place)| place.is_some());
        let classes = [(known, "outputs for"), (new, "no output for")].map(|(classes, which)| {
            (!classes.is_empty())
                .then(|| format!("it has {which} {}", list(classes.iter().map(|(class, _)| &class.name))))
        });
        let parent = Parent::new(model, settings, data);
        let normalisation = match parent.normalisation {
            Some(_) => "its weights and normalisation are reused",
            None => "its weights are reused, but not its normalisation, which is for other channels or values",
        };
        let keys = Vec::from_iter(parent.settings.iter().map(|line| key_of(line)));
        let keys = (!keys.is_empty()).then(|| format!("it gives {}", keys.join(", ")));
        let reused = [Some(normalisation.into()), keys].into_iter().chain(classes).flatten().collect();
        self.emit(Event::Parent { model: data.plan.init.clone().unwrap_or_default(), reused });
        parent
    }
}
