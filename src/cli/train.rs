use super::eval::table;
use super::options::{ConfigOptions, DeviceOptions, inspect_data};
use super::terminal::{Terminal, score, shell_word};
use indicatif::HumanDuration;
use std::path::{Path, PathBuf};
use std::time::Duration;
use surefoot::config::HeadKind;
use surefoot::data::{CheckedDataset, Split};
use surefoot::diagnostic::Result;
use surefoot::run::{Claim, EpochRecord, RunFolder, Start};
use surefoot::supervisor::{check_disk, stop_on_signals};
use surefoot::train::Event;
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
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(mut args: Args, terminal: &Terminal) -> Result<()> {
    let name = args.options.config.as_deref().or(args.options.data.as_deref()).and_then(Path::file_stem);
    let out = args.out.unwrap_or_else(|| Path::new("runs").join(name.unwrap_or("run".as_ref())));
    if args.resume && args.options.config.is_none() {
        args.options.config = RunFolder::open(&out).ok().map(|run| run.config_path());
    }
    let start = match (args.resume, args.overwrite) {
        (true, _) => Start::Resume,
        (_, true) => Start::Overwrite,
        _ => Start::New,
    };
    let plan = args.options.plan(terminal)?;
    Claim::check_free(&out, start)?;
    let supervisor = args.device.supervisor(terminal)?;
    let data = inspect_data(plan, terminal).into_checked()?;
    terminal.report(&data.diagnostics);
    let device = args.device.choose(&supervisor, terminal)?;
    device.check_precision(&data.plan)?;
    device.micro_batch(&data)?;
    check_disk(&data, &out)?;

    stop_on_signals(&supervisor.stop);
    let claim = Claim::new(&out, start, &data)?;
    let (run, mut is_first_start) = (&claim.run, true);
    let summary = supervisor.train(&data, &device, run, &mut |event| match event {
        Event::Started { step, steps, parameters } => {
            if std::mem::take(&mut is_first_start) {
                describe(&data, steps, parameters, terminal);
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
        Event::Epoch(record) => terminal.say(epoch_line(&record, data.plan.train.epochs)),
        Event::Notice(diagnostic) => terminal.report(&(*diagnostic).into()),
        Event::Scoring | Event::Alive | Event::Saved { .. } => {}
    })?;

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
    lines.extend(summary.val.iter().flat_map(|scores| table(scores, Split::Val)));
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
    if data.split(Split::Test).next().is_some() {
        lines.push(format!("For the test split: surefoot eval --run {} --split test", shell_word(&out)));
    }
    let mut document = serde_json::json!(summary);
    (document["ok"], document["run"]) = (true.into(), out.to_string_lossy().into());
    document["diagnostics"] = serde_json::json!(data.diagnostics);
    terminal.result(&lines, &document);
    Ok(())
}

fn describe(data: &CheckedDataset, steps: usize, parameters: usize, terminal: &Terminal) {
    let (plan, reading) = (&data.plan, data.reading());
    let inferred = |key| if plan.origin(key).is_some() { "" } else { " (inferred)" };
    let head = reading.head;
    terminal.fact(
        "input",
        format!("{} pixels{}, {}", reading.size, inferred("data.size"), count(reading.channels, "channel")),
    );
    terminal.fact("model", format!("UNet {:?}, {parameters} parameters, f32", plan.widths));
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
