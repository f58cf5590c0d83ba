//! The model's head as a type. It fixes the number of outputs, the activation and the loss together.

use crate::limits;
use serde::{Deserialize, Serialize};

/// One output, sigmoid, binary cross-entropy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binary;

impl Binary {
    /// Compiles only for one output.
    pub const fn sigmoid<const OUTPUTS: usize>() -> Self {
        const {
            assert!(OUTPUTS != 0, "a head needs at least 1 class");
            assert!(OUTPUTS <= 1, "sigmoid takes 1 output: use softmax; overlapping labels are not supported yet");
        }
        Self
    }
}

/// Two or more outputs, softmax, cross-entropy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multiclass(u8);

impl Multiclass {
    /// Compiles only for 2 to 255 classes.
    pub const fn softmax<const CLASSES: usize>() -> Self {
        const {
            assert!(CLASSES != 0, "a head needs at least 1 class");
            assert!(CLASSES != 1, "softmax over 1 class is always 1: use sigmoid");
            assert!(CLASSES <= limits::CLASSES, "a head has at most 255 classes");
        }
        Self(CLASSES as u8)
    }

    /// For a count that is known only at run time.
    pub fn new(classes: usize) -> Option<Self> {
        u8::try_from(classes).ok().filter(|&classes| classes >= 2).map(Self)
    }
}

/// Either head, for a choice made at run time. It is stored as its number of outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "usize", into = "usize")]
pub enum Head {
    Binary,
    Multiclass(Multiclass),
}

impl TryFrom<usize> for Head {
    type Error = &'static str;

    fn try_from(outputs: usize) -> Result<Self, Self::Error> {
        match outputs {
            1 => Ok(Self::Binary),
            _ => Multiclass::new(outputs).map(Self::Multiclass).ok_or("a head has 1 to 255 outputs"),
        }
    }
}

impl From<Head> for usize {
    fn from(head: Head) -> Self {
        head.outputs()
    }
}

impl Head {
    pub fn activation(self) -> &'static str {
        if self == Self::Binary { "sigmoid" } else { "softmax" }
    }

    /// The `loss.kind` that goes with this head.
    pub fn loss_kind(self, dice: bool) -> &'static str {
        match (self, dice) {
            (Self::Binary, false) => "bce",
            (Self::Binary, true) => "bce_dice",
            (Self::Multiclass(_), false) => "cross_entropy",
            (Self::Multiclass(_), true) => "ce_dice",
        }
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Binary {}
    impl Sealed for super::Multiclass {}
    impl Sealed for super::Head {}
}

/// [`Binary`], [`Multiclass`] or [`Head`].
pub trait HeadKind: sealed::Sealed + Copy + PartialEq + std::fmt::Debug + Send + Sync + 'static {
    fn outputs(self) -> usize;

    /// With the background, so a binary head has two.
    fn classes(self) -> usize {
        self.outputs().max(2)
    }
}

impl HeadKind for Binary {
    fn outputs(self) -> usize {
        1
    }
}

impl HeadKind for Multiclass {
    fn outputs(self) -> usize {
        self.0.into()
    }
}

impl HeadKind for Head {
    fn outputs(self) -> usize {
        match self {
            Self::Binary => 1,
            Self::Multiclass(head) => head.outputs(),
        }
    }
}

/// What a config says of the head. The data settles the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeadChoice {
    FromData,
    /// Softmax, over as many classes as the data has.
    Softmax,
    Fixed(Head),
}

impl HeadChoice {
    /// The head for `classes` classes, the background included, if this choice allows one.
    pub fn for_classes(self, classes: usize) -> Option<Head> {
        match self {
            Self::FromData if classes == 2 => Some(Head::Binary),
            Self::FromData | Self::Softmax => Multiclass::new(classes).map(Head::Multiclass),
            Self::Fixed(head) => (head.classes() == classes).then_some(head),
        }
    }

    pub fn classes(self) -> Option<usize> {
        if let Self::Fixed(head) = self { Some(head.classes()) } else { None }
    }
}
