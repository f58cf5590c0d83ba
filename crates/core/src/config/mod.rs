//! TOML becomes a [`Draft`], which remembers where each value stood, and then a [`Plan`], which can't be invalid.

mod draft;
mod head;
mod keys;
mod plan;
mod presets;
mod read;
mod schema;
mod selector;

pub mod typed;

pub use draft::{Draft, setting};
pub use head::{Binary, Head, HeadChoice, HeadKind, Multiclass, Multilabel, Task};
pub use keys::KEYS;
pub use plan::*;
pub use presets::PRESETS;
pub(crate) use read::selectors as selectors_from_toml;
pub use schema::schema;
pub use selector::{Level, MaskValue, Selector, selectors_to_toml};

/// The config format that this release writes. It reads this one and all before it.
pub const VERSION: i64 = 1;
