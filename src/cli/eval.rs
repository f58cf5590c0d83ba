use super::options::{ConfigOptions, DeviceOptions, MaskOptions, check_ending, inspect_data};
use super::terminal::Terminal;
use serde_json::json;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use surefoot::config::Draft;
use surefoot::data::{CheckedDataset, Predictions, Sample, Split};
use surefoot::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use surefoot::infer::{TOLERANCE, measure_predictions};
use surefoot::metrics::{Evaluation, Measured, Metric, compare};
use surefoot::report::scores;
use surefoot::run::{Model, ModelCard, RunFolder};
use surefoot_core::words::count;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("scored").args(["run", "pred"]).required(true))]
pub struct Args {
    /// A run folder or a model.safetensors; repeat it for an ensemble
    #[arg(long, value_name = "DIR")]
    run: Vec<PathBuf>,
    /// A folder of predicted masks, from any program, to score against `--data` or `--config`
    #[arg(long, value_name = "DIR", conflicts_with_all = ["flips", "threshold", "largest", "fill_holes", "untuned"])]
    pred: Option<PathBuf>,
    /// train, val or test [default: val of a run's own data; else all that there is]
    #[arg(long, value_parser = |word: &str| Split::from_word(word).ok_or("expected train, val or test"))]
    split: Option<Split>,
    /// Another run, model or folder of masks, to compare with image by image
    #[arg(long, value_name = "DIR")]
    against: Option<PathBuf>,
    /// Write a row for each image
    #[arg(long, value_name = "FILE.csv")]
    csv: Option<PathBuf>,
    /// For NSD: how far apart two outlines may be and still agree
    #[arg(long, value_name = "PIXELS", default_value_t = TOLERANCE, value_parser = |text: &str| text.parse::<f64>().ok().filter(|pixels| (0.0..1e6).contains(pixels)).ok_or("expected a number, 0 or more"))]
    tolerance: f64,
    #[command(flatten)]
    options: ConfigOptions,
    #[command(flatten)]
    masks: MaskOptions,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<()> {
    args.csv.iter().try_for_each(|path| check_ending(path, "csv").and_then(|()| scores::check_replaceable(path)))?;
    let card = args.run.first().map(|_| args.masks.checked(&args.run, terminal)).transpose()?;
    let run = args.run.first().and_then(|run| RunFolder::open(run).ok());
    let (data, is_own) = truth(&args, run.as_ref(), card.as_ref(), terminal)?;
    let (mut split, mut warnings) = (args.split.or(is_own.then_some(Split::Val)), Diagnostics::default());
    let samples = match (split, run.as_ref().filter(|_| is_own)) {
        (Some(split), Some(run)) => run.samples(split, &data)?,
        (Some(split), None) => data.split(split).collect(),
        (None, _) => data.samples.iter().collect(),
    };
    if split == Some(Split::Test) && data.test_is_validation() {
        split = Some(Split::Val);
        warnings.extend(data.diagnostics.with_code(Code::TestIsValidation).cloned());
    }
    let about_reading =
        |finding: &&Diagnostic| [Code::Orientation, Code::SoftMasks, Code::LeftOut].contains(&finding.code);
    warnings.extend(data.diagnostics.0.iter().filter(about_reading).filter(|_| !is_own).cloned());
    if samples.is_empty() {
        return Err(Diagnostic::error(Code::EmptySplit, "the data has no such split")
            .help("leave out `--split` to score all of it")
            .into());
    }

    let names = card.as_ref().map_or(&data.reading().labels, |card| &card.labels).names();
    let scorer = Scorer { args: &args, data: &data, terminal };
    let measured = match &args.pred {
        Some(folder) => scorer.of_masks(folder, &samples, &mut warnings)?,
        None => scorer.of_models(&args.run, &samples, split, &mut warnings)?,
    };
    let evaluation = Evaluation::new(&measured, &names).expect("something was scored");
    let (mut document, place) = (evaluation.json(), split.map_or("all the data", Split::name));
    let mut lines =
        vec![format!("Scores on {place}: {}, at the masks' stored size", count(evaluation.images, "image"))];
    lines.extend(scores::table(&evaluation, args.tolerance));

    if let Some(other) = &args.against {
        let scored = HashSet::<_>::from_iter(measured.iter().map(|image| &image.name));
        let samples = Vec::from_iter(samples.iter().copied().filter(|sample| scored.contains(&sample.pair.name)));
        let theirs = match Model::file(other).is_file() {
            true => scorer.of_models(std::slice::from_ref(other), &samples, split, &mut warnings)?,
            false => scorer.of_masks(other, &samples, &mut warnings)?,
        };
        let differences = compare(&measured, &theirs);
        // Every image with a pixel to score has an accuracy.
        let compared = differences
            .iter()
            .find(|difference| difference.metric == Metric::Accuracy)
            .map_or(0, |all| all.signs.iter().sum());
        if compared < theirs.iter().filter(|image| image.overall(Metric::Accuracy).is_some()).count() {
            let error = Diagnostic::error(
                Code::Usage,
                "this model reads the masks as other classes, so its scores don't compare",
            );
            return Err(error
                .file(other.display())
                .help("compare models with the same `data.labels` and `data.ignore`")
                .into());
        }
        lines.extend([String::new(), format!("These minus those of {}, image by image", other.display())]);
        lines.extend(scores::differences(&differences));
        document["against"] =
            differences.iter().map(|difference| (difference.metric.key(), difference.json())).collect();
    }
    args.csv.iter().try_for_each(|path| scores::write_csv(&measured, &names, path))?;
    (document["ok"], document["split"]) = (true.into(), split.map(Split::name).into());
    (document["tolerance"], document["diagnostics"]) = (args.tolerance.into(), json!(warnings));
    terminal.report(&warnings);
    terminal.result(&lines, &document);
    Ok(())
}

/// The data to score against, and whether it is the run's own, which `--data` may say has moved.
fn truth(
    args: &Args,
    run: Option<&RunFolder>,
    card: Option<&ModelCard>,
    terminal: &Terminal,
) -> Result<(CheckedDataset, bool)> {
    let options = &args.options;
    let Some(card) = card else { return Ok((inspect_data(options.plan(terminal)?, terminal).into_scorable()?, false)) };
    if let Some(run) = run.filter(|_| options.config.is_none()) {
        let plan = options.applied_to(Draft::load(&run.config_path())?, terminal);
        if options.data.is_none() {
            return Ok((inspect_data(plan?, terminal).into_scorable()?, true));
        }
        let moved = plan
            .and_then(|plan| surefoot::data::inspect(plan, &surefoot::data::default_cache(), terminal).into_scorable());
        if let Some(data) = moved.ok().filter(|data| run.is_of(args.split.unwrap_or(Split::Val), data)) {
            terminal.fact("data", format!("{}, which is the run's own", data.root.display()));
            return Ok((data, true));
        }
    }
    if options.data.is_none() && options.config.is_none() {
        return Err(Diagnostic::error(Code::Usage, "a lone model doesn't know its data")
            .help("pass `--data DIR`")
            .into());
    }
    // New data has a layout of its own, but its files and labels are read as the model's were.
    let plan = options.plan(terminal)?;
    let intake = card.intake.settings().filter(|(key, _)| plan.origin(key).is_none()).map(|(_, line)| line);
    let plan = plan.with(intake.chain(card.labels.settings()).chain(plan.head_lines(card.architecture.head)))?;
    Ok((inspect_data(plan, terminal).into_scorable()?, false))
}

struct Scorer<'a> {
    args: &'a Args,
    data: &'a CheckedDataset,

    terminal: &'a Terminal,
}

impl Scorer<'_> {
    fn of_models(
        &self,
        runs: &[PathBuf],
        samples: &[&Sample],
        split: Option<Split>,
        warnings: &mut Diagnostics,
    ) -> Result<Vec<Measured>> {
        let (ensemble, supervisor) = (self.args.masks.ensemble(runs), self.args.device.supervisor(self.terminal)?);
        for run in runs.iter().filter_map(|run| RunFolder::open(run).ok()).filter(|_| split != Some(Split::Train)) {
            let seen = run.had_in(Split::Train, samples)?;
            if !seen.is_empty() {
                let message = format!(
                    "{} was trained on {} of these images, which flatters its score",
                    run.path().display(),
                    seen.len()
                );
                let warning =
                    Diagnostic::warning(Code::Copies, message).files(seen.iter().map(|sample| &sample.pair.image));
                warnings.push(warning.help("score only images that training never saw"));
            }
        }
        supervisor.measure(
            &self.args.device.choose(&supervisor, ensemble.coverage(), self.terminal)?,
            &ensemble,
            self.data,
            samples,
            self.args.tolerance,
        )
    }

    fn of_masks(&self, folder: &Path, samples: &[&Sample], warnings: &mut Diagnostics) -> Result<Vec<Measured>> {
        let predictions = Predictions::find(folder, self.data, samples)?;
        let found = HashSet::<_>::from_iter(predictions.samples.iter().map(|sample| &sample.pair.name));
        // Masks for one whole split are the usual case. Gaps in a split are not.
        let splits = HashSet::<_>::from_iter(predictions.samples.iter().map(|sample| sample.pair.split));
        let missing =
            samples.iter().filter(|sample| splits.contains(&sample.pair.split) && !found.contains(&sample.pair.name));
        let missing = Vec::from_iter(missing.map(|sample| &sample.pair.image));
        self.terminal.fact(
            "masks",
            format!("{} has {} of the {}", folder.display(), found.len(), count(samples.len(), "image")),
        );
        if !missing.is_empty() {
            let warning = Diagnostic::warning(
                Code::Predictions,
                format!("the scores leave out {} with no prediction", count(missing.len(), "image")),
            );
            warnings.push(warning.files(missing).help("if nothing was found in them, write an empty mask for each"));
        }
        warnings.extend(predictions.remark.clone());
        measure_predictions(self.data, &predictions, self.args.tolerance, self.terminal)
    }
}
