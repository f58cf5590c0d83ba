//! What `train` says of a run, an epoch and the result.

use crate::api::{RunDescription, Trained};
use crate::cli::terminal::{Terminal, score};
use crate::config::HeadKind;
use crate::infer::FEWEST_TO_TUNE;
use crate::metrics::Scores;
use crate::run::{EpochRecord, Postprocess};
use indicatif::HumanDuration;
use std::time::Duration;
use surefoot_core::words::{count, shell_word};

pub fn describe(run: &RunDescription, terminal: &Terminal) {
    let RunDescription { plan, dataset, model, parameters, kernels, done, steps, lighter_preset } = run;
    let inferred = |key| if plan.origin(key).is_some() { "" } else { " (inferred)" };
    let patches = if plan.data.patch.is_some() { "patches of " } else { "" };
    let channels = count(dataset.channels, "channel");
    let size = match plan.image_options().depth() {
        1 => format!("{} pixels", dataset.size),
        depth => format!("{}×{depth} voxels", dataset.size),
    };
    terminal.fact("input", format!("{patches}{size}{}, {channels}", inferred(plan.data.size_key())));
    terminal.fact("model", format!("{model}, {parameters} parameters, {kernels}"));

    let head = dataset.head;
    let outputs = count(head.outputs(), "output") + inferred("model.num_classes");
    let activation = format!("{}{}", head.activation(), inferred("model.activation"));
    let own_loss = || format!("{}{}", head.loss_kind(plan.loss.dice), inferred("loss.kind"));
    terminal.fact("head", format!("{outputs}, {activation}, {}", plan.loss_name().map_or_else(own_loss, Into::into)));
    if let Some(weights) = dataset.loss.class_weights.as_ref().filter(|_| plan.loss.weights_are_auto) {
        terminal.fact("", format!("class weights {weights:?} (inferred)"));
    }

    let train = &plan.train;
    terminal.fact(
        "train",
        format!("{}, batch {}, peak rate {}", count(*steps, "step"), train.batch_size, train.learning_rate),
    );
    if let Some(preset) = lighter_preset {
        terminal.fact("", format!("this recipe is meant for a GPU; for a CPU there is `--config {preset}`"));
    }
    if done >= steps {
        let key = if train.max_steps == Some(*steps) {
            "train.max_steps"
        } else if plan.recipe().steps.is_some() {
            "train.steps"
        } else {
            "train.epochs"
        };
        terminal.fact("resume", format!("the run is finished; a higher `{key}` makes it longer"));
    } else if *done > 0 {
        terminal.fact("resume", format!("from step {done}"));
    }
}

pub fn conclude(trained: &Trained, terminal: &Terminal) {
    let summary = &trained.summary;
    let time = HumanDuration(Duration::from_secs_f64(summary.seconds));
    let steps = count(summary.steps, "step");
    let kept = match summary.best_epoch {
        0 => "the parent's weights, which no epoch beat".into(),
        epoch => format!("the model of epoch {epoch}"),
    };
    let mut lines =
        vec![String::new(), format!("Trained {steps} in {time}. {} holds {kept}.", trained.model.display())];
    if summary.stopped_early {
        lines.push("It stopped early, because validation had stopped improving.".into());
    }
    lines.extend(summary.val.iter().flat_map(table));
    if trained.is_untuned {
        lines.push(format!("Its masks aren't tuned, which needs {FEWEST_TO_TUNE} validation images."));
    } else if summary.finish != Postprocess::default() {
        let postprocess = summary.finish;
        lines.push(format!(
            "Its masks are made with {postprocess}. That was chosen on validation images, which flatters their scores."
        ));
    }
    for recovery in &summary.recoveries.0 {
        lines.push(format!("Recovered from {}: {}", recovery.code.id(), recovery.message));
    }
    if let Some(concern) = &summary.concern {
        terminal.report(&concern.clone().into());
        lines.push(format!("Training went badly: {}.", concern.message));
    }
    if let Some(exported) = &trained.outdated_export {
        lines.push(format!("{} is of an earlier model: export it again.", exported.display()));
    }
    lines.push(format!("The report is {}.", trained.report.display()));
    if trained.has_test_split {
        lines.push(format!("For the test split: surefoot eval --run {} --split test", shell_word(&trained.run)));
    }
    terminal.lines(&lines);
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

fn table(scores: &Scores) -> Vec<String> {
    let width = scores.classes.iter().map(|class| class.name.chars().count().min(40)).max().unwrap_or(0).max(10);
    let row = |name: &str, cells: [String; 4]| {
        format!("{name:<width$}  {:>9}  {:>9}  {:>11}  {:>10}", cells[0], cells[1], cells[2], cells[3])
    };
    let mut lines = vec![
        format!("Scores on val: {}, at the masks' stored size", count(scores.images, "image")),
        row("", ["mean Dice", "mean IoU", "pooled Dice", "pooled IoU"].map(Into::into)),
    ];
    let is_binary = scores.classes.len() == 2;
    if !is_binary {
        let foreground = scores.foreground();
        lines.push(row("foreground", [score(foreground.dice), score(foreground.iou), String::new(), String::new()]));
    }
    let classes =
        scores.classes.iter().skip(is_binary.into()).map(|class| (class.name.as_str(), class.mean, class.pooled));
    let rows = classes.chain((!is_binary).then_some(("overall", scores.mean, scores.pooled)));
    lines.extend(rows.map(|(name, mean, pooled)| row(name, [mean.dice, mean.iou, pooled.dice, pooled.iou].map(score))));
    if scores.images < FEWEST_TO_TUNE {
        lines.push(format!(
            "So few images show little: one of them can move a mean by {:.2}.",
            1.0 / scores.images as f64
        ));
    }
    if scores.empty_images > 0 {
        lines.push(format!(
            "The means leave out {} with nothing to find and nothing found.",
            count(scores.empty_images, "image")
        ));
    }
    lines
}
