//! The loss, but for the head, which decides between binary and multiclass cross-entropy so that they can't disagree.

use crate::config::read::{self, Reader};
use crate::diagnostic::{Code, Diagnostic};
use std::ops::Bound::Excluded;

#[derive(Clone, Debug)]
pub struct LossPlan {
    pub dice: bool,
    pub class_weights: Option<Vec<f64>>,
    /// The data check is to work out `class_weights`.
    pub weights_are_auto: bool,
    /// A pixel's cross-entropy is multiplied by (1 − its class's probability) to this power.
    pub focal: f64,
    /// In the Dice term, the weight of a false negative against 1 minus this for a false positive.
    pub tversky: f64,
}

/// Cross-entropy alone.
impl Default for LossPlan {
    fn default() -> Self {
        Self { dice: false, class_weights: None, weights_are_auto: false, focal: 0.0, tversky: 0.5 }
    }
}

impl LossPlan {
    pub(super) fn read(reader: &mut Reader, dice: bool) -> Self {
        let expected = "a list of numbers from 0 to 1000000 that aren't all 0, or \"auto\"";
        let weights = reader.get("loss.class_weights", expected, |value| {
            if value.as_str() == Some("auto") {
                return Some(None);
            }
            let weights = read::each(value, |weight| read::real(weight).filter(|weight| (0.0..=1e6).contains(weight)))?;
            weights.iter().any(|&weight| weight > 0.0).then_some(Some(weights))
        });
        let plain = Self::default();
        let tversky = reader.real("loss.tversky", (Excluded(0.0), Excluded(1.0)));
        if tversky.is_some() && !dice {
            let error =
                Diagnostic::error(Code::Conflict, "`loss.tversky` changes the Dice term, and this loss has none")
                    .mark(reader.draft.origin("loss.tversky"), "has no effect")
                    .mark(reader.draft.origin("loss.kind"), "without Dice");
            reader.problems.push(error.help("delete one of the two lines"));
        }
        Self {
            dice,
            weights_are_auto: weights == Some(None),
            class_weights: weights.flatten(),
            focal: reader.real("loss.focal", 0.0..=8.0).unwrap_or(plain.focal),
            tversky: tversky.unwrap_or(plain.tversky),
        }
    }
}
