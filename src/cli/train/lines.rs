//! What `train` says of a run, an epoch and the result.

use crate::cli::terminal::{Terminal, score};
use surefoot::config::HeadKind;
use surefoot::data::CheckedDataset;
use surefoot::device::Kernels;
use surefoot::metrics::Scores;
use surefoot::model::Architecture;
use surefoot::run::EpochRecord;
use surefoot_core::words::count;

pub fn describe(data: &CheckedDataset, steps: usize, parameters: usize, kernels: Kernels, terminal: &Terminal) {
    let (plan, reading) = (&data.plan, data.reading());
    let inferred = |key| if plan.origin(key).is_some() { "" } else { " (inferred)" };
    let head = reading.head;
    terminal.fact(
        "input",
        format!(
            "{}{} pixels{}, {}",
            if plan.data.patch.is_some() { "patches of " } else { "" },
            reading.size,
            inferred(plan.data.size_key()),
            count(reading.channels, "channel")
        ),
    );
    terminal.fact("model", format!("{}, {parameters} parameters, {kernels}", Architecture::of(data)));
    let (outputs, activation) = (count(head.outputs(), "output"), head.activation());
    let loss = format!("{}{}", head.loss_kind(plan.loss.dice), inferred("loss.kind"));
    terminal.fact(
        "head",
        format!("{outputs}{}, {activation}{}, {loss}", inferred("model.num_classes"), inferred("model.activation")),
    );
    if let Some(weights) = reading.loss.class_weights.as_ref().filter(|_| plan.loss.weights_are_auto) {
        terminal.fact("", format!("class weights {weights:?} (inferred)"));
    }
    terminal.fact(
        "train",
        format!("{}, batch {}, peak rate {}", count(steps, "step"), plan.train.batch_size, plan.train.learning_rate),
    );
}

pub fn epoch_line(record: &EpochRecord, epochs: usize) -> String {
    let mut line = format!(
        "epoch {:>width$}/{epochs}  loss {}",
        record.epoch,
        score(record.loss),
        width = epochs.to_string().len()
    );
    if let Some((name, value)) = record.val.as_ref().map(|scores| scores.headline()) {
        line += &format!("  val {name} {}", score(value));
    }
    line += &format!("  {:.1} s", record.seconds);
    if record.ignored_batches > 0 {
        line += &format!("  skipped {} with every pixel ignored", count(record.ignored_batches, "batch"));
    }
    if record.best && record.val.is_some() { line + "  best" } else { line }
}

pub fn table(scores: &Scores) -> Vec<String> {
    let width = scores.classes.iter().map(|class| class.name.chars().count().min(40)).max().unwrap_or(0).max(7);
    let row = |name: &str, cells: [String; 4]| {
        format!("{name:<width$}  {:>9}  {:>9}  {:>11}  {:>10}", cells[0], cells[1], cells[2], cells[3])
    };
    let mut lines = vec![
        format!("Scores on val: {}, at the masks' stored size", count(scores.images, "image")),
        row("", ["mean Dice", "mean IoU", "pooled Dice", "pooled IoU"].map(Into::into)),
    ];
    let is_binary = scores.classes.len() == 2;
    let classes =
        scores.classes.iter().skip(is_binary.into()).map(|class| (class.name.as_str(), class.mean, class.pooled));
    let rows = classes.chain((!is_binary).then_some(("overall", scores.mean, scores.pooled)));
    lines.extend(rows.map(|(name, mean, pooled)| row(name, [mean.dice, mean.iou, pooled.dice, pooled.iou].map(score))));
    if scores.empty_images > 0 {
        lines.push(format!(
            "The means leave out {} with nothing to find and nothing found.",
            count(scores.empty_images, "image")
        ));
    }
    lines
}
