//! TensorBoard's event file: each epoch's loss, rate and scores, by step.

use crate::diagnostic::{Diagnostic, Result};
use crate::metrics::first_scored;
use crate::run::{EpochRecord, RunFolder, TENSORBOARD};
use prost::Message;
use std::fs::File;
use std::io::Write;
use std::time::SystemTime;
use surefoot_core::words::printable;

const PREFIX: &str = "events.out.tfevents.";
const ENDING: &str = ".surefoot";

#[derive(Message)]
struct Event {
    #[prost(double, tag = 1)]
    wall_time: f64,
    #[prost(int64, tag = 2)]
    step: i64,
    #[prost(string, optional, tag = 3)]
    file_version: Option<String>,
    #[prost(message, optional, tag = 5)]
    summary: Option<Summary>,
    #[prost(message, optional, tag = 7)]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = 1)]
    status: i32,
}

/// A TensorBoard that is running then forgets what it has read from that step on.
const START: SessionLog = SessionLog { status: 1 };

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = 1)]
    value: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = 1)]
    tag: String,
    #[prost(float, optional, tag = 2)]
    simple_value: Option<f32>,
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

/// A TFRecord: the length and the bytes, each with its masked checksum.
fn framed(event: &Event) -> Vec<u8> {
    let checked = |bytes: &[u8]| {
        [bytes, &crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()].concat()
    };
    let bytes = event.encode_to_vec();
    [checked(&(bytes.len() as u64).to_le_bytes()), checked(&bytes)].concat()
}

fn of_epoch(record: &EpochRecord, wall_time: f64) -> Vec<u8> {
    let train =
        [("loss", record.loss), ("learning_rate", Some(record.learning_rate)), ("epoch_seconds", Some(record.seconds))];
    let mut scalars = Vec::from(train.map(|(name, value)| (format!("train/{name}"), value)));
    if let Some(val) = &record.val {
        let overall = [
            ("dice", val.mean.dice),
            ("iou", val.mean.iou),
            ("pooled_dice", val.pooled.dice),
            ("pooled_iou", val.pooled.iou),
        ];
        scalars.extend(overall.map(|(name, value)| (format!("val/{name}"), value)));
        let classes = val.classes[first_scored(val.classes.len())..].iter();
        scalars.extend(
            classes.map(|class| (format!("val_iou/{} {}", class.id, printable(&class.name)), class.pooled.iou)),
        );
    }
    let value = scalars
        .into_iter()
        .filter_map(|(tag, value)| Some(Scalar { tag, simple_value: Some(value? as f32) }))
        .collect();
    framed(&Event { wall_time, step: record.step as i64, summary: Some(Summary { value }), ..Event::default() })
}

/// Those that Surefoot wrote, from the run folder.
pub(crate) fn event_files(run: &RunFolder) -> Vec<String> {
    let mut names = run.names_in(TENSORBOARD);
    names.retain(|name| name.contains(PREFIX) && name.ends_with(ENDING));
    names
}

/// Keeps a run's event file equal to its history.
pub struct TensorBoard {
    run: RunFolder,
    file: Option<File>,
    /// Each written epoch's step and time, which tell it from one that was trained again.
    written: Vec<(usize, f64)>,
}

impl TensorBoard {
    pub fn new(run: &RunFolder) -> Self {
        Self { run: run.clone(), file: None, written: vec![] }
    }

    /// Appends, because TensorBoard reads on from where it was. If the run has gone back, a new file replaces the old.
    pub fn update(&mut self, history: &[EpochRecord]) -> Result<()> {
        let epochs = Vec::from_iter(history.iter().map(|record| (record.step, record.seconds)));
        let kept = self.file.take().filter(|_| epochs.starts_with(&self.written));
        let new = &history[kept.as_ref().map_or(0, |_| self.written.len())..];
        let mut time = now() - new.iter().map(|record| record.seconds).sum::<f64>();
        let events = new.iter().flat_map(|record| {
            time += record.seconds;
            of_epoch(record, time)
        });
        let events = Vec::from_iter(events);
        let run = &self.run;
        let mut file = kept.map_or_else(|| begin(run), Ok)?;
        file.write_all(&events).map_err(|cause| Diagnostic::cannot_write(&run.path().join(TENSORBOARD), cause))?;
        self.file = Some(file);
        self.written = epochs;
        Ok(())
    }
}

fn begin(run: &RunFolder) -> Result<File> {
    // Emptied, because a running TensorBoard never gets past a file that is gone.
    event_files(run).iter().try_for_each(|name| run.write(name, ""))?;
    let name = format!("{TENSORBOARD}/{PREFIX}{:.6}{ENDING}", now());
    let version = Event { wall_time: now(), file_version: Some("brain.Event:2".into()), ..Event::default() };
    let start = Event { wall_time: now(), session_log: Some(START), ..Event::default() };
    let mut file = run.folder().append(&name)?;
    let written = file.write_all(&[framed(&version), framed(&start)].concat());
    written.map_err(|cause| Diagnostic::cannot_write(&run.path().join(&name), cause))?;
    Ok(file)
}
