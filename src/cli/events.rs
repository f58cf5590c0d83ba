//! A session's events, as lines and a progress bar.

use super::terminal::{Terminal, score};
use super::train::lines;
use crate::api::{Canceller, Event};
use crate::data::{Progress, Split};
use crate::report::bench::Row;
use crate::supervisor::stop_on_signals;
use indicatif::HumanDuration;
use surefoot_core::words::count;

pub fn show(event: Event, terminal: &Terminal, canceller: &Canceller) {
    match event {
        Event::TaskStarted { task, total } => terminal.start(&task, total),
        Event::TaskAdvanced => terminal.advance(),
        Event::TaskFinished => terminal.finish(),
        Event::Diagnostics(diagnostics) => terminal.report(&diagnostics),
        Event::Config { source } => terminal.fact("config", source),
        Event::Data { root } => {
            terminal.fact("data", root.map_or("synthetic".into(), |root| root.display().to_string()))
        }
        Event::Pairs { samples, splits, example: [image, mask] } => {
            let splits = Vec::from_iter(splits.iter().zip(Split::ALL).map(|(count, split)| format!("{count} {split}")));
            terminal.fact("pairs", format!("{}: {}", count(samples, "sample"), splits.join(", ")));
            terminal.fact("", format!("paired by name, as {image} with {mask}"));
        }
        Event::Device { description, reason: None } => terminal.fact("device", description),
        Event::Device { description, reason: Some(reason) } => {
            terminal.fact("device", format!("{description}, chosen because {reason}"));
        }

        Event::Parent { model, reused } => {
            terminal.fact("parent", model.display().to_string());
            for clause in reused {
                terminal.fact("", clause);
            }
        }
        Event::BatchSize { batch_size, reason } => terminal.fact("batch", format!("{batch_size}, because {reason}")),
        Event::Fold { fold, folds } => terminal.fact("fold", format!("{fold} of {folds}")),
        // Until now there was nothing to save, so Ctrl-C has ended the process at once.
        Event::RunLocked { .. } => stop_on_signals(&canceller.0),
        Event::Started(run) => lines::describe(&run, terminal),
        Event::Steps { done, total } => terminal.start_at("training", done, total),
        Event::Step { epoch, step, loss } => terminal.show(step - 1, format!("epoch {epoch}, loss {}", score(loss))),
        Event::Forecast { time, target } => terminal.fact("time", format!("about {} on {target}", HumanDuration(time))),
        Event::Epoch { record, epochs } => terminal.say(lines::epoch_line(&record, epochs)),
        Event::FoldTrained(trained) => lines::conclude(&trained, terminal),

        Event::Postprocess(postprocess) => terminal.fact("masks", postprocess.to_string()),
        Event::DataMoved { root } => terminal.fact("data", format!("{}, which is the run's own", root.display())),
        Event::Predictions { folder, found, wanted } => {
            terminal.fact("masks", format!("{} has {found} of the {}", folder.display(), count(wanted, "image")));
        }

        Event::BenchOnlyF32 => terminal.fact("", "it has no bf16, so only f32 is timed"),
        Event::BenchWithoutData => terminal.fact("data", "not here, so there is no time for an epoch or for loading"),
        Event::BenchInVolumes { depth } => {
            terminal.fact("patch", format!("has {depth} planes of the timed size, and counts as one image"))
        }
        Event::BenchLoading { images_a_second } => {
            terminal.fact("loader", format!("{images_a_second:.0} images a second"))
        }
        Event::BenchCase { size, kernels } => {
            terminal.say(format!("timing {size}, {kernels}"));
            terminal.say(Row::heading());
        }
        Event::BenchRow(row) => terminal.say(row.line()),
    }
}
