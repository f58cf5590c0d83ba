//! For people who train with something else: what the stored values would do to PyTorch's losses.

use crate::config::MaskValue;
use crate::data::read::mask::Encoding;
use crate::data::{Census, Inspection};
use crate::diagnostic::{Code, Diagnostic};
use crate::words::list;

pub fn pitfalls(inspection: &Inspection) -> Option<Diagnostic> {
    let census = Census::new(&inspection.samples);
    if census.masks().any(|mask| matches!(mask.encoding, Encoding::Shapes | Encoding::OneHot(_))) {
        return None;
    }
    let is_class =
        |value: &MaskValue, classes: usize| value.as_whole().is_some_and(|id| (0..classes as i64).contains(&id));
    let classes = inspection.reading.as_ref().map_or(census.values.len(), |reading| reading.labels.classes.len());
    let outside: Vec<_> = census.values.keys().filter(|value| !is_class(value, classes)).collect();
    let mut notes = Vec::new();
    if census.values.keys().any(|value| matches!(value, MaskValue::Colour(_))) {
        notes.push(
            "colour masks have a channel too many for CrossEntropyLoss, and converting them to grey gives wrong labels"
                .into(),
        );
    } else if !outside.is_empty() {
        notes.push(format!("CrossEntropyLoss with {classes} classes fails on {} with `t >= 0 && t < n_classes`, unless it is the ignore_index", list(&outside)));
    }
    if classes == 2 && outside.iter().any(|value| value.number().is_some_and(|number| !(0.0..=1.0).contains(&number))) {
        notes.push("BCELoss fails on targets outside 0 to 1, and BCEWithLogitsLoss silently goes negative".into());
    }
    if census.masks().any(|mask| {
        mask.encoding == Encoding::Palette
            && mask.tallies.iter().any(|tally| tally.shown.map(MaskValue::colour).as_ref() != Some(&tally.value))
    }) {
        notes.push(
            "the labels are palette indices: cv2.imread and Image.convert(\"L\") return their colours instead".into(),
        );
    }
    let remark = Diagnostic::remark(
        Code::PyTorch,
        "as stored, these masks would trip PyTorch's losses; Surefoot needs no change",
    );
    (!notes.is_empty()).then(|| {
        notes
            .into_iter()
            .fold(remark, Diagnostic::note)
            .help("`--write-masks DIR` writes copies that hold class indices, with 255 for ignored pixels")
    })
}
