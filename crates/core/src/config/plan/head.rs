//! Four keys speak of the head. They must agree, and any one of them implies the others.

use super::Plan;
use crate::config::read::Reader;
use crate::config::{Head, HeadChoice, HeadKind, Multilabel, Task, setting};
use crate::diagnostic::{Code, Diagnostic};
use crate::limits;

const TASK: &str = "model.task";
const CLASSES: &str = "model.num_classes";
const ACTIVATION: &str = "model.activation";
const LOSS: &str = "loss.kind";

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Binary,
    Multiclass,
}

pub fn read_task(reader: &mut Reader) -> Option<Task> {
    reader.choice(TASK, &Task::ALL.map(|task| (task.name(), task)))
}

/// The head, and whether the loss has a Dice term.
pub fn read(reader: &mut Reader, task: Option<Task>) -> (HeadChoice, bool) {
    use Family::{Binary, Multiclass};
    let losses = [
        ("bce", (Binary, false)),
        ("bce_dice", (Binary, true)),
        ("cross_entropy", (Multiclass, false)),
        ("ce_dice", (Multiclass, true)),
    ];
    let head = reader.whole(CLASSES, 1..=limits::CLASSES).and_then(|outputs| Head::try_from(outputs).ok());
    if let (None, Some(_), Some(error)) = (head, reader.draft.origin(CLASSES), reader.problems.0.last_mut()) {
        error.help[0].text =
            "count classes, not grey levels: one kind of object, as in 0/255 masks, is `num_classes = 1` \
                              with `loss.kind = \"bce_dice\"`; or leave the line out, and the masks decide"
                .into();
    }
    let activation = reader.choice(ACTIVATION, &[("sigmoid", Binary), ("softmax", Multiclass)]);
    let (loss, dice) = reader.choice(LOSS, &losses).map_or((None, true), |(family, dice)| (Some(family), dice));
    if task == Some(Task::Multilabel) {
        return (multilabel(reader, head, [(ACTIVATION, activation), (LOSS, loss)], dice), dice);
    }
    let counted = head.map(|head| if head == Head::Binary { Binary } else { Multiclass });

    let stated = [(CLASSES, counted), (ACTIVATION, activation), (LOSS, loss)];
    let family = counted.or(activation).or(loss);
    if stated.iter().any(|(_, stated)| stated.is_some() && *stated != family) {
        reader.problems.push(conflict(reader, head, dice, stated));
    }
    let of_task = task.map(|task| if task == Task::Binary { Binary } else { Multiclass });
    if let Some((key, _)) = stated.iter().find(|(_, own)| own.zip(of_task).is_some_and(|(own, task)| own != task)) {
        let error = Diagnostic::error(Code::Conflict, format!("`{key}` doesn't fit the task"));
        let error = error.mark(reader.draft.origin(TASK), "the task").mark(reader.draft.origin(key), "means another");
        reader.problems.push(error.help("delete one of the lines"));
    }
    let family = family.or(of_task);
    let choice = match (head, family) {
        (Some(head), _) => HeadChoice::Fixed(head),
        (None, Some(Binary)) => HeadChoice::Fixed(Head::Binary),
        (None, Some(Multiclass)) => HeadChoice::Softmax,
        (None, None) => HeadChoice::FromData,
    };
    (choice, dice)
}

/// Without a number of outputs, the data decides.
fn multilabel(reader: &mut Reader, head: Option<Head>, stated: [(&str, Option<Family>); 2], dice: bool) -> HeadChoice {
    let refuse = |message: &str, key: &str| {
        let error = Diagnostic::error(Code::Conflict, message).mark(reader.draft.origin(TASK), "labels may overlap");
        error.mark(reader.draft.origin(key), "doesn't fit that")
    };
    let mut problems = Vec::new();
    for ((key, family), line) in stated.into_iter().zip(&lines(Head::Binary, dice)[1..]) {
        if family == Some(Family::Multiclass) {
            problems.push(refuse("softmax and cross-entropy give a pixel one class", key).fix("set", [line.clone()]));
        }
    }
    if reader.draft.origin("loss.class_weights").is_some() {
        let error = refuse("overlapping labels take no class weights", "loss.class_weights");
        problems.push(error.help("delete the line: each label has a Dice term of its own, however rare it is"));
    }
    let labels = head.map(|head| Multilabel::new(head.outputs()));
    if labels == Some(None) {
        problems.push(refuse("a head has at most 254 labels", CLASSES).help("leave out the background"));
    }
    reader.problems.extend(problems);
    labels.flatten().map_or(HeadChoice::FromData, |head| HeadChoice::Fixed(head.erased()))
}

fn conflict(reader: &Reader, head: Option<Head>, dice: bool, stated: [(&str, Option<Family>); 3]) -> Diagnostic {
    use Family::{Binary, Multiclass};
    let outputs = head.map_or(2, HeadKind::outputs);
    let (message, cause) = match stated.map(|(_, family)| family) {
        [Some(Binary), Some(Multiclass), _] => {
            ("softmax needs 2 or more classes".into(), "softmax over 1 output is always 1")
        }
        [Some(Multiclass), Some(Binary), _] => (
            format!("sigmoid takes 1 output, not {outputs}"),
            "several sigmoids mean overlapping labels, which need `model.task = \"multilabel\"`",
        ),
        [.., Some(Binary)] => {
            ("BCE doesn't fit a multiclass head".into(), "BCE scores 1 output against labels 0 and 1")
        }
        _ => (
            "cross-entropy doesn't fit a binary head".into(),
            "over 1 output it is always 0, so nothing would be learnt",
        ),
    };
    let mut error = Diagnostic::error(Code::Conflict, message).note(cause);
    for (key, family) in stated {
        if let Some(family) = family {
            error = error
                .mark(reader.draft.origin(key), if family == Binary { "means binary" } else { "means multiclass" });
        }
    }
    let changes = |to: Family, outputs: usize| {
        let head = Head::try_from(outputs).unwrap_or(Head::Binary);
        let wrong = stated.iter().map(move |(_, family)| family.is_some_and(|family| family != to));
        lines(head, dice).into_iter().zip(wrong).filter_map(|(line, wrong)| wrong.then_some(line))
    };
    let mut fixes = [
        ("for one kind of object against a background".into(), changes(Binary, 1)),
        (format!("for {} classes, one of them for each pixel", outputs.max(2)), changes(Multiclass, outputs.max(2))),
    ];
    if outputs > 2 {
        fixes.reverse();
    }
    fixes.into_iter().fold(error, |error, (text, lines): (String, _)| error.fix(text, lines))
}

pub fn lines(head: Head, dice: bool) -> [String; 3] {
    [
        format!("{CLASSES} = {}", head.outputs()),
        setting(ACTIVATION, head.activation()),
        setting(LOSS, head.loss_kind(dice)),
    ]
}

impl Plan {
    /// The three keys for `head`.
    pub fn head_lines(&self, head: Head) -> [String; 3] {
        lines(head, self.loss.dice)
    }

    /// The head for `classes` classes, the background included, if the plan allows one.
    pub fn head_for(&self, classes: usize) -> Option<Head> {
        match self.head {
            HeadChoice::FromData if self.is_multilabel() => {
                Multilabel::new(classes.checked_sub(1)?).map(HeadKind::erased)
            }
            choice => choice.for_classes(classes),
        }
    }

    /// The lines to change so that the head fits `classes` classes. None if it does already.
    pub(crate) fn head_settings(&self, classes: usize) -> Vec<String> {
        if self.head_for(classes).is_some() {
            return vec![];
        } else if self.is_multilabel() {
            return vec![format!("{CLASSES} = {}", classes - 1)];
        }
        let was_binary = self.head == HeadChoice::Fixed(Head::Binary);
        let softmax = self.origin(LOSS).or(self.origin(ACTIVATION)).is_some() && !was_binary;
        let choice = if softmax { HeadChoice::Softmax } else { HeadChoice::FromData };
        let Some(head) = choice.for_classes(classes) else { return vec![] };
        let keys = [CLASSES, ACTIVATION, LOSS].map(|key| key == CLASSES || (was_binary && self.origin(key).is_some()));
        let lines = self.head_lines(head).into_iter().zip(keys).filter_map(|(line, needed)| needed.then_some(line));
        lines.chain(self.origin(TASK).map(|_| setting(TASK, head.task().name()))).collect()
    }

    /// Marks the setting that limits the number of classes, if one does.
    pub(crate) fn mark_head(&self, diagnostic: Diagnostic) -> Diagnostic {
        let origin = [CLASSES, ACTIVATION, LOSS].into_iter().find_map(|key| self.origin(key));
        match self.head.classes() {
            Some(2) => diagnostic.mark(origin, "allows labels 0 and 1"),
            Some(classes) => diagnostic.mark(origin, format!("allows labels 0 to {}", classes - 1)),
            None => diagnostic,
        }
    }
}
