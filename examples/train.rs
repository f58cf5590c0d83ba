//! Trains from Rust: `cargo run --release --example train`

use surefoot::api::{ConfigSource, Session, TrainRequest};
use surefoot::model::Registry;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let session = Session::new(Registry::builtin())?;
    let trained = session.train(TrainRequest::new(ConfigSource::file("demo.toml")))?;
    println!("{:?}, in {}", trained.summary.val.map(|scores| scores.headline()), trained.model.display());
    Ok(())
}
