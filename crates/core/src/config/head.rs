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
            assert!(
                OUTPUTS <= 1,
                "sigmoid takes 1 output: use softmax, or `Multilabel::sigmoid` for overlapping labels"
            );
        }
        Self
    }
}

/// Two or more outputs, softmax, cross-entropy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multiclass {
    outputs: u8,
    /// Set only where it stands for a [`Multilabel`] head in [`Head`].
    overlaps: bool,
}

impl Multiclass {
    /// Compiles only for 2 to 255 classes.
    pub const fn softmax<const CLASSES: usize>() -> Self {
        const {
            assert!(CLASSES != 0, "a head needs at least 1 class");
            assert!(CLASSES != 1, "softmax over 1 class is always 1: use sigmoid");
            assert!(CLASSES <= limits::CLASSES, "a head has at most 255 classes");
        }
        Self { outputs: CLASSES as u8, overlaps: false }
    }

    /// For a count that is known only at run time.
    pub fn new(classes: usize) -> Option<Self> {
        u8::try_from(classes).ok().filter(|&classes| classes >= 2).map(|outputs| Self { outputs, overlaps: false })
    }
}

/// An output, a sigmoid and a binary cross-entropy for each of several labels, which may overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multilabel(u8);

impl Multilabel {
    /// Compiles only for 1 to 254 labels. The background is none of them.
    pub const fn sigmoid<const LABELS: usize>() -> Self {
        const {
            assert!(LABELS != 0, "a head needs at least 1 label");
            assert!(LABELS < limits::CLASSES, "a head has at most 254 labels");
        }
        Self(LABELS as u8)
    }

    /// For a count that is known only at run time.
    pub fn new(labels: usize) -> Option<Self> {
        (1..limits::CLASSES).contains(&labels).then_some(Self(labels as u8))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    Binary,
    Multiclass,
    Multilabel,
}

impl Task {
    pub(crate) const ALL: [Self; 3] = [Self::Binary, Self::Multiclass, Self::Multilabel];

    pub fn name(self) -> &'static str {
        ["binary", "multiclass", "multilabel"][self as usize]
    }
}

/// Any head, for a choice made at run time. Ask [`HeadKind::task`] which it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "StoredHead", into = "StoredHead")]
pub enum Head {
    Binary,
    /// Also a [`Multilabel`] head, since programs match on these two variants.
    Multiclass(Multiclass),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredHead {
    Outputs(usize),
    Overlapping { multilabel: usize },
}

impl From<Head> for StoredHead {
    fn from(head: Head) -> Self {
        match head.task() {
            Task::Multilabel => Self::Overlapping { multilabel: head.outputs() },
            _ => Self::Outputs(head.outputs()),
        }
    }
}

impl TryFrom<StoredHead> for Head {
    type Error = &'static str;

    fn try_from(stored: StoredHead) -> Result<Self, Self::Error> {
        match stored {
            StoredHead::Outputs(outputs) => outputs.try_into(),
            StoredHead::Overlapping { multilabel } => {
                Multilabel::new(multilabel).map(HeadKind::erased).ok_or("a head has 1 to 254 labels")
            }
        }
    }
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
        if self.task() == Task::Multiclass { "softmax" } else { "sigmoid" }
    }

    /// The `loss.kind` that goes with this head.
    pub fn loss_kind(self, dice: bool) -> &'static str {
        match (self.task(), dice) {
            (Task::Multiclass, false) => "cross_entropy",
            (Task::Multiclass, true) => "ce_dice",
            (_, false) => "bce",
            (_, true) => "bce_dice",
        }
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Binary {}
    impl Sealed for super::Multiclass {}
    impl Sealed for super::Multilabel {}
    impl Sealed for super::Head {}
}

/// [`Binary`], [`Multiclass`], [`Multilabel`] or [`Head`].
pub trait HeadKind: sealed::Sealed + Copy + PartialEq + std::fmt::Debug + Send + Sync + 'static {
    fn erased(self) -> Head;

    fn outputs(self) -> usize {
        match self.erased() {
            Head::Binary => 1,
            Head::Multiclass(head) => head.outputs.into(),
        }
    }

    fn task(self) -> Task {
        match self.erased() {
            Head::Binary => Task::Binary,
            Head::Multiclass(Multiclass { overlaps: false, .. }) => Task::Multiclass,
            Head::Multiclass(_) => Task::Multilabel,
        }
    }

    /// With the background, so a binary head has two.
    fn classes(self) -> usize {
        self.outputs() + usize::from(self.task() != Task::Multiclass)
    }

    /// Of an image's labels. Overlapping labels have a plane of 0 and 1 each, and others one plane of classes.
    fn planes(self) -> usize {
        if self.task() == Task::Multilabel { self.outputs() } else { 1 }
    }

    fn classes_a_plane(self) -> usize {
        if self.task() == Task::Multiclass { self.outputs() } else { 2 }
    }
}

impl HeadKind for Binary {
    fn erased(self) -> Head {
        Head::Binary
    }
}

impl HeadKind for Multiclass {
    fn erased(self) -> Head {
        Head::Multiclass(self)
    }
}

impl HeadKind for Multilabel {
    fn erased(self) -> Head {
        Head::Multiclass(Multiclass { outputs: self.0, overlaps: true })
    }
}

impl HeadKind for Head {
    fn erased(self) -> Head {
        self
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
