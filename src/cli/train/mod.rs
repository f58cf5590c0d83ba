mod display;
mod forecast;
mod lines;

use super::options::{ConfigOptions, DeviceOptions, inspect_data};
use super::report::{needs_review, review};
use super::terminal::{Terminal, score};
use display::Display;
use forecast::Forecast;
use indicatif::HumanDuration;
use lines::{describe, epoch_line, table};
use std::path::{Path, PathBuf};
use std::time::Duration;
use surefoot::config::Plan;
use surefoot::data::{CheckedDataset, Split, inspect};
use surefoot::diagnostic::{Code, Diagnostic, Result};
use surefoot::fetch;
use surefoot::infer::FEWEST_TO_TUNE;
use surefoot::metrics::Spread;
use surefoot::model::Architecture;
use surefoot::run::{Claim, Finish, RunFolder, Start};
use surefoot::supervisor::{Bench, Chosen, Coverage, Supervisor, check_disk, stop_on_signals};
use surefoot::train::{Event, Summary};
use surefoot_core::files;
use surefoot_core::words::{count, shell_word};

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
    let out = args.out.take().unwrap_or_else(|| args.options.run_folder(""));
    let of_fold = |fold: usize| out.join(format!("fold-{fold}"));
    // Unlike a fold's own config, it leaves open what each fold works out from its own data.
    let shared = out.join("folds.toml");
    let own = |run: &Path| RunFolder::open(run).ok().map(|run| run.config_path());
    let (takes_stored, of_all) =
        (args.resume && args.options.config.is_none(), || Some(shared.clone()).filter(|file| file.exists()));
    if takes_stored {
        args.options.config = match args.fold {
            None => own(&out),
            Some(Fold::One(fold)) => own(&of_fold(fold)).or_else(of_all),
            Some(Fold::All) => of_all().or_else(|| own(&of_fold(1))),
        };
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
            return train(plan, &out, start, &args, &supervisor, terminal, &|| Ok(()))
                .map(|(_, document)| terminal.document(&document));
        }
    };
    folds.clone().try_for_each(|fold| Claim::check_free(&of_fold(fold), start))?;
    if matches!(args.fold, Some(Fold::All)) {
        // The last is the first to be left without images.
        let last = inspect(plan.with([format!("data.fold = {}", plan.data.folds)])?, &supervisor.cache, terminal);
        if let Some(error) = last.diagnostics.with_code(Code::EmptySplit).filter(|finding| finding.is_error()) {
            return Err(error.clone().into());
        }
    }
    let record = || match args.fold {
        Some(Fold::One(_)) if takes_stored => Ok(()),
        _ => Ok(files::write(&shared, plan.with_defaults().to_toml(|_| None))
            .map_err(|cause| Diagnostic::cannot_write(&shared, cause))?),
    };
    let of_one = |fold| {
        terminal.fact("fold", format!("{fold} of {}", plan.data.folds));
        train(plan.with([format!("data.fold = {fold}")])?, &of_fold(fold), start, &args, &supervisor, terminal, &record)
    };
    let (summaries, documents): (Vec<_>, Vec<_>) = folds.clone().map(of_one).collect::<Result<_>>()?;
    let scores = Vec::from_iter(summaries.iter().filter_map(|summary| summary.val.as_ref()?.headline().1));
    let Some((first, Spread { mean, deviation: Some(deviation) })) = summaries[0].val.as_ref().zip(Spread::of(&scores))
    else {
        terminal.document(&documents[0]);
        return Ok(());
    };
    let lines = [
        String::new(),
        format!(
            "Over {} folds, the validation {} is {mean:.4}, with a standard deviation of {deviation:.4}.",
            scores.len(),
            first.headline().0
        ),
        format!(
            "As an ensemble: surefoot predict{} INPUT",
            String::from_iter(folds.map(|fold| format!(" --run {}", shell_word(of_fold(fold)))))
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
    args: &Args,
    supervisor: &Supervisor,
    terminal: &Terminal,
    once_claimed: &dyn Fn() -> Result<()>,
) -> Result<(Summary, serde_json::Value)> {
    Claim::check_free(out, start)?;
    let mut data = inspect_data(plan, terminal).into_checked()?;
    terminal.report(&data.diagnostics);
    let device = args.device.choose(supervisor, Coverage::of([&Architecture::of(&data)]), terminal)?;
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
    if start != Start::Resume || !RunFolder::open(out).is_ok_and(|run| run.has_results()) {
        fetch::encoder(&data, terminal)?;
    }

    stop_on_signals(&supervisor.stop);
    let claim = Claim::new(out, start, &data)?;
    once_claimed()?;
    let (run, mut is_first_start) = (&claim.run, true);
    let mut display = Display::new(run, terminal);
    let mut forecast = None;
    let summary = supervisor.train(&data, &device, run, &mut |event| match event {
        Event::Started { step, steps, parameters } => {
            if std::mem::take(&mut is_first_start) {
                describe(&data, steps, parameters, kernels, terminal);
                if let Some(preset) = forecast::lighter_preset(args.options.config.as_deref(), device.target) {
                    terminal
                        .fact("", format!("this recipe is meant for a GPU; for a CPU there is `--config {preset}`"));
                }
                forecast = Some(Forecast::new(&data, steps));
                match step {
                    0 => {}
                    _ if step < steps => terminal.fact("resume", format!("from step {step}")),
                    _ if data.plan.train.max_steps == Some(steps) => {
                        terminal.fact("resume", "the run is finished; a higher `train.max_steps` makes it longer")
                    }
                    _ => terminal.fact("resume", "the run is finished; a higher `train.epochs` makes it longer"),
                }
            }
            terminal.start_at("training", step, steps);
        }
        Event::Step { epoch, step, loss, .. } => {
            if let Some(time) = forecast.as_mut().and_then(|forecast| forecast.at(step)) {
                terminal.fact("time", format!("about {} on {}", HumanDuration(time), device.target));
                forecast = None;
            }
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
    run.record_summary(&summary)?;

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
    if data.plan.train.tune_masks && summary.val.as_ref().map_or(0, |val| val.images) < FEWEST_TO_TUNE {
        lines.push(format!("Its masks aren't tuned, which needs {FEWEST_TO_TUNE} validation images."));
    } else if summary.finish != Finish::default() {
        lines.push(format!(
            "Its masks are made with {}. That was chosen on these images, which flatters these scores.",
            summary.finish
        ));
    }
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
