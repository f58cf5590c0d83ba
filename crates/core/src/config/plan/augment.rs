//! How training samples are varied.

use crate::config::read::Reader;
use crate::config::setting;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flip {
    None,
    Horizontal,
    #[default]
    Both,
}

const FLIPS: [(&str, Flip); 3] = [("none", Flip::None), ("horizontal", Flip::Horizontal), ("both", Flip::Both)];

/// Each number is the most that is done, and 0 turns it off. A factor lies between `1 / (1 + n)` and `1 + n`.
#[derive(Clone, Copy, Debug)]
pub struct Augment {
    pub flip: Flip,
    /// Quarter turns, or half turns if the training size isn't square.
    pub turn: bool,
    /// In degrees.
    pub rotate: f64,
    pub scale: f64,
    /// A share of the side, as is `elastic`.
    pub shift: f64,
    pub elastic: f64,
    pub brightness: f64,
    pub contrast: f64,
    pub gamma: f64,
    pub colour: f64,
    /// A standard deviation, in pixels.
    pub blur: f64,
    /// A standard deviation, as a share of the range.
    pub noise: f64,
    /// With which each of these numbers is used on a sample.
    pub chance: f64,
}

impl Augment {
    pub(super) fn read(reader: &mut Reader) -> Self {
        let flip = reader.choice("augment.flip", &FLIPS).unwrap_or_default();
        let turn = reader.flag("augment.turn").unwrap_or(flip == Flip::Both);
        let chance = reader.real("augment.chance", 0.0..=1.0).unwrap_or(0.5);
        let mut up_to = |name: &str, most: f64| reader.real(&format!("augment.{name}"), 0.0..=most).unwrap_or(0.0);
        Self {
            flip,
            turn,
            rotate: up_to("rotate", 180.0),
            scale: up_to("scale", 2.0),
            shift: up_to("shift", 0.5),
            elastic: up_to("elastic", 0.1),
            brightness: up_to("brightness", 2.0),
            contrast: up_to("contrast", 2.0),
            gamma: up_to("gamma", 2.0),
            colour: up_to("colour", 2.0),
            blur: up_to("blur", 8.0),
            noise: up_to("noise", 0.5),
            chance,
        }
    }

    /// The lines for those defaults that aren't "off".
    pub(super) fn defaults(&self) -> [String; 2] {
        let flip = FLIPS.iter().find(|(_, flip)| *flip == self.flip).map_or("both", |(name, _)| name);
        [setting("augment.flip", flip), setting("augment.turn", self.turn)]
    }
}
