//! Three keys speak of the head. They must agree, and any one of them implies the others.

use super::Plan;
use crate::config::read::Reader;
use crate::config::{Head, HeadChoice, HeadKind, setting};
use crate::diagnostic::{Code, Diagnostic};
use crate::limits;

const CLASSES: &str = "model.num_classes";
const ACTIVATION: &str = "model.activation";
const LOSS: &str = "loss.kind";

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Binary,
    Multiclass,
}

/// The head, and whether the loss has a Dice term.
pub fn read(reader: &mut Reader) -> (HeadChoice, bool) {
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
    let counted = head.map(|head| if head == Head::Binary { Binary } else { Multiclass });

    let stated = [(CLASSES, counted), (ACTIVATION, activation), (LOSS, loss)];
    let family = counted.or(activation).or(loss);
    if stated.iter().any(|(_, stated)| stated.is_some() && *stated != family) {
        reader.problems.push(conflict(reader, head, dice, stated));
    }
    let choice = match (head, family) {
        (Some(head), _) => HeadChoice::Fixed(head),
        (None, Some(Binary)) => HeadChoice::Fixed(Head::Binary),
        (None, Some(Multiclass)) => HeadChoice::Softmax,
        (None, None) => HeadChoice::FromData,
    };
    (choice, dice)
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
            "several sigmoids would mean overlapping labels, which are not supported yet",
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

    /// The lines to change so that the head fits `classes` classes. None if it does already.
    pub(crate) fn head_settings(&self, classes: usize) -> Vec<String> {
        if self.head.for_classes(classes).is_some() {
            return vec![];
        }
        let was_binary = self.head == HeadChoice::Fixed(Head::Binary);
        let softmax = self.origin(LOSS).or(self.origin(ACTIVATION)).is_some() && !was_binary;
        let choice = if softmax { HeadChoice::Softmax } else { HeadChoice::FromData };
        let Some(head) = choice.for_classes(classes) else { return vec![] };
        let keys = [CLASSES, ACTIVATION, LOSS].map(|key| key == CLASSES || (was_binary && self.origin(key).is_some()));
        self.head_lines(head).into_iter().zip(keys).filter_map(|(line, needed)| needed.then_some(line)).collect()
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
