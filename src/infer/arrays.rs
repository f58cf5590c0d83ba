//! Masks of arrays that another process sends, for as long as it sends them. python/surefoot/_model.py is the other end.
//!
//! Each message is a line of JSON, and then an array's bytes.

use super::Predictor;
use super::unfamiliar::Unfamiliar;
use crate::config::{HeadKind, Task};
use crate::data::{Image, Progress, Values};
use crate::diagnostic::{Diagnostic, Diagnostics, Result, Severity};
use crate::model::activate;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// How often an idle worker shows that it hasn't hung.
const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pipes {
    pub requests: PathBuf,
    pub replies: PathBuf,
}

#[derive(Deserialize)]
struct Request {
    shape: Vec<usize>,
    /// The values are float32, and not bytes.
    floats: bool,
    probabilities: bool,
    check_scale: bool,
}

fn read_request(pipe: &mut impl BufRead) -> io::Result<(Request, Values)> {
    let request: Request = serde_json::from_str(&pipe.lines().next().ok_or(io::ErrorKind::UnexpectedEof)??)?;
    let len = request
        .shape
        .iter()
        .fold(if request.floats { 4 } else { 1 }, |len: u64, &side| len.saturating_mul(side as u64));
    let mut bytes = Vec::new();
    pipe.take(len).read_to_end(&mut bytes)?;
    let values = match request.floats {
        true => Values::F32(bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect()),
        false => Values::U8(bytes),
    };
    Ok((request, values))
}

/// The first reply describes the model. A fault in an array fails that array alone.
pub(crate) fn serve<'a>(predictor: &'a Predictor<'a>, pipes: &Pipes, alive: &dyn Progress) -> Result<()> {
    let broken = |cause| Diagnostics::from(Diagnostic::cannot_write(&pipes.replies, cause));
    let mut requests = BufReader::new(File::open(&pipes.requests).map_err(broken)?);
    let mut replies = File::options().write(true).open(&pipes.replies).map_err(broken)?;
    let mut reply = |header: Value, bytes: &[u8]| {
        replies.write_all(format!("{header}\n").as_bytes()).and_then(|()| replies.write_all(bytes)).map_err(broken)
    };
    let card = predictor.card();
    reply(json!({ "classes": card.labels.names(), "channels": card.framing.channels }), &[])?;

    let (sender, received) = mpsc::sync_channel(0);
    std::thread::spawn(move || {
        std::iter::from_fn(|| read_request(&mut requests).ok()).try_for_each(|request| sender.send(request).ok())
    });
    loop {
        match received.recv_timeout(HEARTBEAT).map(|(request, values)| answer(predictor, &request, values, alive)) {
            Ok(Ok((header, bytes))) => reply(header, &bytes)?,
            Ok(Err(fault)) if fault.is_about_data() => reply(json!({ "diagnostics": fault.with_texts() }), &[])?,
            Ok(Err(failure)) => return Err(failure),
            Err(RecvTimeoutError::Timeout) => alive.advance(),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

fn answer<'a>(
    predictor: &'a Predictor<'a>,
    request: &Request,
    values: Values,
    alive: &dyn Progress,
) -> Result<(Value, Vec<u8>)> {
    let card = predictor.card();
    let image = Image::of_array(&request.shape, values, card.framing, predictor.image_options())?;
    let warnings = doubts(predictor, &image, request.check_scale)?;

    let (head, size) = (card.architecture.head, image.size);
    let load = |image: &Image| Ok((image.clone(), Image::ARRAY));
    let mut predicted = predictor.each(&[image], alive, load, |_, prediction| {
        let mut probabilities = Vec::new();
        let planes = prediction.labels_with(|row| {
            if request.probabilities {
                activate(head, row);
                probabilities.extend_from_slice(bytemuck::cast_slice(row));
            }
            Ok(())
        })?;
        let by_pixel = (0..size.pixels()).flat_map(|pixel| planes[pixel..].iter().step_by(size.pixels()));
        Ok(if request.probabilities { probabilities } else { by_pixel.copied().collect() })
    })?;
    let has_last_axis = head.task() == Task::Multilabel || (request.probabilities && head.outputs() > 1);
    let shape = Vec::from_iter([size.height, size.width].into_iter().chain(has_last_axis.then_some(head.outputs())));
    Ok((json!({ "shape": shape, "diagnostics": warnings.with_texts() }), predicted.remove(0)?))
}

/// Arrays often come already scaled for another model, so here another scale is an error. A blank image has no scale.
fn doubts(predictor: &Predictor, image: &Image, check_scale: bool) -> Result<Diagnostics> {
    let [low, high] = image.range();
    let mut unfamiliar = Unfamiliar::of(predictor, image, Image::ARRAY);
    match unfamiliar.take_scale_warning().filter(|_| check_scale && low < high) {
        None => Ok(Diagnostics(unfamiliar.warnings().collect())),
        Some(warning) => Err(Diagnostic { severity: Severity::Error, help: vec![], ..warning }
            .help("pass the values as the training files held them: the model normalises them itself")
            .help("if they are right, pass `check_scale=False`")
            .into()),
    }
}
