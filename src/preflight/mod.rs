//! What is settled before training: the device and its self-test, the model's fit, memory and the batch size.

pub(crate) mod self_test;

mod batch_size;
mod choice;
mod model;
mod probe;
mod resources;

pub use batch_size::Bench;
pub use choice::{TestedDevice, Verdict};
pub(crate) use model::check_model;
pub use probe::Candidate;
pub use resources::check_disk;
pub use self_test::Coverage;
