use super::options::{ConfigOptions, DeviceOptions, inspect_data};
use super::report::{needs_review, only_warning, review};
use super::terminal::{Terminal, score, shell_word};
use indicatif::HumanDuration;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use surefoot::config::{HeadKind, Plan};
use surefoot::data::{CheckedDataset, Split, inspect};
use surefoot::device::Kernels;
use surefoot::diagnostic::Result;
use surefoot::metrics::Scores;
use surefoot::report::{self, TensorBoard};
use surefoot::run::{Claim, EpochRecord, RunFolder, Start};
use surefoot::supervisor::{Bench, Chosen, Supervisor, check_disk, stop_on_signals};
use surefoot::train::{Event, Summary};
use surefoot_core::words::count;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: ConfigOptions,
    /// The run folder [default: runs/ and the config's name]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace the run that the folder holds
    #[arg(long)]
    overwrite: bool,
    /// Do what is left of the run; with `--out` and no `--config`, under the run's own settings
    #[arg(long, conflicts_with = "overwrite")]
    resume: bool,
    /// Cross-validate: a fold from 1 to `data.folds`, or `all` in turn. Each goes to fold-K in the run folder
    #[arg(long, value_name = "K", value_parser = |word: &str| if word == "all" { Ok(Fold::All) } else { word.parse().map(Fold::One) })]
    fold: Option<Fold>,
    #[command(flatten)]
    device: DeviceOptions,
}

#[derive(Clone, Copy)]
enum Fold {
    One(usize),
    All,
}

pub fn run(mut args: Args, terminal: &Terminal) -> Result<()> {
    let name = args.options.config.as_deref().or(args.options.data.as_deref()).and_then(Path::file_stem);
    let out = args.out.take().unwrap_or_else(|| Path::new("runs").join(name.unwrap_or("run".as_ref())));
    let of_fold = |fold: usize| out.join(format!("fold-{fold}"));
    if args.resume && args.options.config.is_none() {
        let folders = [out.clone(), of_fold(if let Some(Fold::One(fold)) = args.fold { fold } else { 1 })];
        args.options.config =
            RunFolder::open(&folders[usize::from(args.fold.is_some())]).ok().map(|run| run.config_path());
    }
    let start = match (args.resume, args.overwrite) {
        (true, _) => Start::Resume,
        (_, true) => Start::Overwrite,
        _ => Start::New,
    };
    let (plan, supervisor) = (args.options.plan(terminal)?, args.device.supervisor(terminal)?);
    let folds = match args.fold {
        Some(Fold::One(fold)) => fold..=fold,
        Some(Fold::All) => 1..=plan.data.folds,
        None => {
            return train(plan, &out, start, &args.device, &supervisor, terminal)
                .map(|(_, document)| terminal.document(&document));
        }
    };
    folds.clone().try_for_each(|fold| Claim::check_free(&of_fold(fold), start))?;
    let of_one = |fold| {
        terminal.fact("fold", format!("{fold} of {}", plan.data.folds));
        train(plan.with([format!("data.fold = {fold}")])?, &of_fold(fold), start, &args.device, &supervisor, terminal)
    };
    let (summaries, documents): (Vec<_>, Vec<_>) = folds.clone().map(of_one).collect::<Result<_>>()?;
    let scores = Vec::from_iter(summaries.iter().filter_map(|summary| summary.val.as_ref()?.headline().1));
    let Some(first) = summaries[0].val.as_ref().filter(|_| scores.len() > 1) else {
        terminal.document(&documents[0]);
        return Ok(());
    };
    let mean = scores.iter().sum::<f64>() / scores.len() as f64;
    let deviation = (scores.iter().map(|score| (score - mean).powi(2)).sum::<f64>() / (scores.len() - 1) as f64).sqrt();
    let lines = [
        String::new(),
        format!(
            "Over {} folds, the validation {} is {mean:.4}, with a standard deviation of {deviation:.4}.",
            scores.len(),
            first.headline().0
        ),
        format!(
            "As an ensemble: surefoot predict{} INPUT",
            String::from_iter(folds.map(|fold| format!(" --run {}", shell_word(&of_fold(fold)))))
        ),
    ];
    terminal
        .result(&lines, &serde_json::json!({ "ok": true, "mean": mean, "deviation": deviation, "folds": documents }));
    Ok(())
}

/// One run. It prints its summary, and returns that with its JSON.
fn train(
    plan: Plan,
    out: &Path,
    start: Start,
    options: &DeviceOptions,
    supervisor: &Supervisor,
    terminal: &Terminal,
) -> Result<(Summary, serde_json::Value)> {
    Claim::check_free(out, start)?;
    let mut data = inspect_data(plan, terminal).into_checked()?;
    terminal.report(&data.diagnostics);
    let device = options.choose(supervisor, terminal)?;
    let kernels = device.training_kernels(&data.plan)?;
    if data.plan.train.batch_size_is_auto {
        let begun = RunFolder::open(out).ok().filter(|run| start == Start::Resume && run.has_results());
        let batch_size = match begun {
            Some(run) => run.plan(None)?.train.batch_size,
            None => choose_batch_size(supervisor, &device, &data, terminal)?,
        };
        data = inspect(data.plan.with([format!("train.batch_size = {batch_size}")])?, &supervisor.cache, &())
            .into_checked()?;
    }
    device.micro_batch(&data)?;
    check_disk(&data, out)?;

    stop_on_signals(&supervisor.stop);
    let claim = Claim::new(out, start, &data)?;
    let (run, mut is_first_start) = (&claim.run, true);
    let mut display = Display { run, board: TensorBoard::new(run), due: Instant::now(), has_failed: false, terminal };
    let summary = supervisor.train(&data, &device, run, &mut |event| match event {
        Event::Started { step, steps, parameters } => {
            if std::mem::take(&mut is_first_start) {
                describe(&data, steps, parameters, kernels, terminal);
                match step {
                    0 => {}
                    _ if step < steps => terminal.fact("resume", format!("from step {step}")),
                    _ => terminal.fact("resume", "the run is finished; a higher `train.epochs` makes it longer"),
                }
            }
            terminal.start_at("training", step, steps);
        }
        Event::Step { epoch, step, loss, .. } => {
            terminal.show(step - 1, format!("epoch {epoch}, loss {}", score(loss)))
        }
        Event::Epoch(record) => {
            terminal.say(epoch_line(&record, data.plan.train.epochs));
            display.refresh_if_due();
        }
        Event::Notice(diagnostic) => terminal.report(&(*diagnostic).into()),
        Event::Scoring | Event::Alive | Event::Saved { .. } => {}
    });
    if summary.is_ok() && needs_review(run) {
        terminal.report(&review(supervisor, &device, run, None));
    }
    display.refresh();
    let summary = summary?;

    let time = HumanDuration(Duration::from_secs_f64(summary.seconds));
    let mut lines = vec![
        String::new(),
        format!(
            "Trained {} in {time}. {} holds the model of epoch {}.",
            count(summary.steps, "step"),
            run.model_path().display(),
            summary.best_epoch
        ),
    ];
    lines.extend(summary.stopped_early.then(|| "It stopped early, because validation had stopped improving.".into()));
    lines.extend(summary.val.iter().flat_map(table));
    lines.extend(
        summary
            .recoveries
            .0
            .iter()
            .map(|recovery| format!("Recovered from {}: {}", recovery.code.id(), recovery.message)),
    );
    if let Some(concern) = &summary.concern {
        terminal.report(&concern.clone().into());
        lines.push(format!("Training went badly: {}.", concern.message));
    }
    let (exported, written) =
        (run.model_path().with_extension("onnx"), |path: &Path| path.metadata().and_then(|file| file.modified()).ok());
    if written(&exported).is_some_and(|time| Some(time) < written(&run.model_path())) {
        lines.push(format!("{} is of an earlier model: export it again.", exported.display()));
    }
    lines.push(format!("The report is {}.", run.report_path().display()));
    if data.split(Split::Test).next().is_some() {
        lines.push(format!("For the test split: surefoot eval --run {} --split test", shell_word(out)));
    }
    let mut document = serde_json::json!(summary);
    (document["ok"], document["run"]) = (true.into(), out.to_string_lossy().into());
    document["diagnostics"] = serde_json::json!(data.diagnostics);
    terminal.lines(&lines);
    Ok((summary, document))
}

fn choose_batch_size(
    supervisor: &Supervisor,
    device: &Chosen,
    data: &CheckedDataset,
    terminal: &Terminal,
) -> Result<usize> {
    let bench = Bench::on_data(supervisor, device, data)?;
    let rows = bench.probe()?;
    // Training then says what one sample needs.
    let Some((row, reason)) = bench.recommend(&rows) else { return Ok(1) };
    terminal.fact("batch", format!("{}, because {reason}", row.batch_size));
    Ok(row.batch_size)
}

/// Keeps the report and TensorBoard's events up to date. Training goes on without them.
struct Display<'a> {
    run: &'a RunFolder,
    board: TensorBoard,
    due: Instant,
    has_failed: bool,
    terminal: &'a Terminal,
}

impl Display<'_> {
    /// However short the epochs, this takes at most 1% of the time.
    fn refresh_if_due(&mut self) {
        let started = Instant::now();
        if started >= self.due {
            self.refresh();
            self.due = started + 100 * started.elapsed();
        }
    }

    fn refresh(&mut self) {
        let written = self.board.update(&self.run.history()).and(report::write(&[self.run], &self.run.report_path()));
        if let Some(failure) = written.err().filter(|_| !std::mem::replace(&mut self.has_failed, true)) {
            self.terminal.report(&only_warning(failure, "the report or TensorBoard's events are out of date"));
        }
    }
}

fn describe(data: &CheckedDataset, steps: usize, parameters: usize, kernels: Kernels, terminal: &Terminal) {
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
    terminal.fact("model", format!("UNet {:?}, {parameters} parameters, {kernels}", plan.widths));
    let (outputs, activation) = (count(head.outputs(), "output"), head.activation());
    let loss = format!("{}{}", head.loss_kind(plan.loss.dice), inferred("loss.kind"));
    terminal.fact(
        "head",
        format!("{outputs}{}, {activation}{}, {loss}", inferred("model.num_classes"), inferred("model.activation")),
    );
    terminal.fact(
        "train",
        format!("{}, batch {}, peak rate {}", count(steps, "step"), plan.train.batch_size, plan.train.learning_rate),
    );
}

fn epoch_line(record: &EpochRecord, epochs: usize) -> String {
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
