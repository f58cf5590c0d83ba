use super::options::{ConfigOptions, DeviceOptions, MaskOptions};
use super::terminal::Terminal;
use crate::api::{EvaluateRequest, Evaluated, Scored, Session};
use crate::data::Split;
use crate::diagnostic::Result;
use crate::infer::TOLERANCE;
use crate::metrics::{Millilitres, Unit};
use crate::report::scores;
use serde_json::json;
use std::path::PathBuf;
use surefoot_core::words::{count, printable};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("scored").args(["run", "pred"]).required(true))]
pub struct Args {
    /// A run folder, a folder of folds or a model.safetensors; repeat it for an ensemble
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
    /// Write a page with the scores and the worst images
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// For NSD: how far apart two outlines may be and still agree, in pixels or, in a volume, millimetres
    #[arg(long, value_name = "DISTANCE", default_value_t = TOLERANCE, value_parser = |text: &str| text.parse::<f64>().ok().filter(|pixels| (0.0..1e6).contains(pixels)).ok_or("expected a number, 0 or more"))]
    tolerance: f64,
    #[command(flatten)]
    options: ConfigOptions,
    #[command(flatten)]
    masks: MaskOptions,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(args: Args, session: Session, terminal: &Terminal) -> Result<()> {
    let request = EvaluateRequest {
        scored: args.pred.map_or(Scored::Models(args.run), Scored::Masks),
        config: args.options.source(),
        split: args.split,
        against: args.against.clone(),
        csv: args.csv,
        report: args.report.clone(),
        tolerance: args.tolerance,
        options: args.masks.options(),
    };
    let own = request.scored.name();
    let Evaluated { evaluation, findings, images, split, differences, worse, warnings, .. } =
        args.device.apply(session).evaluate(request)?;

    let place = split.map_or("all the data", Split::name);
    let mut lines =
        vec![format!("Scores on {place}: {}, at the masks' stored size", count(evaluation.images, "image"))];
    lines.extend(findings.lines().into_iter().chain([String::new()]));
    let unit = Unit::of(&images);
    lines.extend(scores::table_in(unit, &evaluation, args.tolerance));
    let classes = Vec::from_iter(evaluation.classes.iter().map(|class| class.name.clone()));
    let volumes = scores::aligned(scores::volumes(&images, &classes));
    lines.extend(volumes.first().map(|_| String::new()).into_iter().chain(volumes));

    let mut document = evaluation.json();
    document["unit"] = unit.name().into();
    for (id, millilitres) in Millilitres::means(&images).into_iter().enumerate() {
        document["classes"][id]["millilitres"] = json!(millilitres);
    }
    for (name, value) in findings.json() {
        document[name] = value;
    }
    if let Some((other, differences)) = args.against.zip(differences) {
        let other = printable(&other.to_string_lossy());
        lines.extend([String::new(), format!("{own} minus {other}, image by image")]);
        lines.extend(scores::differences_of([&own, &other], unit, &differences));
        if !worse.is_empty() {
            lines.extend([String::new()].into_iter().chain(scores::worse([&own, &other], &worse)));
        }
        document["worse"] = json!(worse);
        document["against"] =
            differences.iter().map(|difference| (difference.metric.key(), difference.json())).collect();
    }
    lines.extend(args.report.map(|page| format!("The report is {}.", page.display())));
    document["ok"] = true.into();
    document["split"] = split.map(Split::name).into();
    document["tolerance"] = args.tolerance.into();
    document["diagnostics"] = json!(warnings);
    terminal.report(&warnings);
    terminal.result(&lines, &document);
    Ok(())
}
