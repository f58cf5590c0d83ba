//! What a layout says about its labels.

use crate::config::{MaskValue, Selector};
use crate::data::read::annotations::is_background;
pub use crate::data::read::mask::canvas::IGNORE_NAME;
use crate::limits;

/// Each class's name and stored value.
pub type ClassList = Vec<(String, Selector)>;

#[derive(Clone, Debug, Default)]
pub struct Convention {
    /// The layout's name, for messages.
    pub layout: &'static str,
    /// Empty if the layout doesn't fix them.
    pub classes: ClassList,
    /// What a file of names says. The first of these that has all the masks' values is used.
    pub candidates: Vec<ClassList>,
    pub ignore: Vec<Selector>,
    /// Whether all channels are CT, if the layout says.
    pub is_ct: Option<bool>,
}

pub fn numbered<S: Into<String>>(names: impl IntoIterator<Item = S>) -> ClassList {
    let plain = |name: String| if is_background(&name) { "background".into() } else { name };
    names.into_iter().zip(0..).map(|(name, id)| (plain(name.into()), Selector::whole(id))).collect()
}

impl Convention {
    /// Shapes drawn on a background. With no names, the classes are whatever is found.
    pub fn of_annotations(layout: &'static str, names: &[String]) -> Self {
        let named = |name: &str| Selector::One(MaskValue::Name(name.into()));
        let mut classes = if names.is_empty() { vec![] } else { numbered(["background"]) };
        for name in names.iter().filter(|name| !is_background(name) && *name != IGNORE_NAME).take(2 * limits::CLASSES) {
            if !classes.iter().any(|(_, selector)| *selector == named(name)) {
                classes.push((name.clone(), named(name)));
            }
        }
        Self { layout, classes, ignore: vec![named(IGNORE_NAME)], ..Self::default() }
    }
}
