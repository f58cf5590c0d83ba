//! The scores that the background can't flatter.

use super::objects::Matches;
use super::{Measured, Overlap, Scores};
use crate::diagnostic::{Code, Diagnostic};
use serde::Serialize;
use serde_json::{Value, json};
use surefoot_core::words::list;

/// Counted in images, by whether they hold any object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Detection {
    pub true_positive: usize,
    pub false_positive: usize,
    pub false_negative: usize,
    pub true_negative: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Findings {
    pub foreground: Overlap,
    pub detection: Detection,
    pub objects: Matches,
}

impl Findings {
    pub fn new(images: &[Measured], names: &[String]) -> Self {
        let counts = Vec::from_iter(images.iter().map(|image| image.counts.clone()));
        let mut detection = Detection::default();
        for classes in &counts {
            let is_found = classes[1..].iter().any(|class| class.predicted > 0);
            *match (classes[1..].iter().any(|class| class.truth > 0), is_found) {
                (true, true) => &mut detection.true_positive,
                (true, false) => &mut detection.false_negative,
                (false, true) => &mut detection.false_positive,
                (false, false) => &mut detection.true_negative,
            } += 1;
        }
        Self {
            foreground: Scores::new(&counts, names.iter().map(String::as_str)).foreground(),
            detection,
            objects: Matches::sum(images.iter().map(|image| image.objects)),
        }
    }

    /// Each field, by its name.
    pub fn json(&self) -> [(&'static str, Value); 3] {
        let [precision, recall, f1] = self.objects.scores();
        let objects = json!({ "precision": precision, "recall": recall, "f1": f1 });
        [("foreground", json!(self.foreground)), ("detection", json!(self.detection)), ("objects", objects)]
    }

    pub fn lines(&self) -> Vec<String> {
        let shown = |score: Option<f64>| score.map_or_else(|| "n/a".into(), |score| format!("{score:.4}"));
        let [dice, iou] = [self.foreground.dice, self.foreground.iou].map(shown);
        let [precision, recall, f1] = self.objects.scores().map(shown);
        let mut lines = vec![
            format!("Without the background, the mean Dice is {dice} and the mean IoU {iou}."),
            format!("Objects that match with an IoU above 0.5: precision {precision}, recall {recall}, F1 {f1}."),
        ];
        let Detection { true_positive: found, false_positive: alarms, false_negative, true_negative } = self.detection;
        if alarms + true_negative > 0 {
            let [full, empty] = [found + false_negative, alarms + true_negative];
            lines.push(format!(
                "Found something in {found} of {full} images with an object, and in {alarms} of {empty} without."
            ));
        }
        lines
    }
}

/// Names the classes that the truth has, and that no pixel was given.
pub(crate) fn never_predicted(images: &[Measured], names: &[String]) -> Option<Diagnostic> {
    let counts = |class: usize| images.iter().map(move |image| image.counts[class]);
    let is_missed =
        |&class: &usize| counts(class).all(|own| own.predicted == 0) && counts(class).any(|own| own.truth > 0);
    let missed = Vec::from_iter((1..names.len()).filter(is_missed).map(|class| &names[class]));
    let message = format!("no pixel is predicted as {}, which the truth has", list(&missed));
    let warning = Diagnostic::warning(Code::NeverPredicted, message)
        .help("a rare or thin class needs more examples, more steps, or patches at full resolution");
    (!missed.is_empty()).then_some(warning)
}
