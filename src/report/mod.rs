//! What people look at: report.html, TensorBoard's events, and the tables of `eval` and `bench`.

pub mod bench;
pub mod scores;
pub mod sweep;

mod chart;
mod comparison;
mod errors;
mod page;
mod review;
mod sections;
mod tensorboard;

pub(crate) use errors::{ErrorReport, worst};
pub use page::{TITLE, write};
pub(crate) use page::{curves, render};
pub(crate) use review::Example;
pub use review::Review;
pub use tensorboard::TensorBoard;
pub(crate) use tensorboard::event_files;
