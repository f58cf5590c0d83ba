use super::options::{DeviceOptions, inspect_data};
use super::terminal::{Terminal, score};
use std::path::PathBuf;
use surefoot::data::Split;
use surefoot::diagnostic::{Code, Result};
use surefoot::metrics::Scores;
use surefoot::run::RunFolder;
use surefoot_core::words::count;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that `train` wrote
    #[arg(long, value_name = "DIR")]
    run: PathBuf,
    /// train, val or test
    #[arg(long, default_value = "val", value_parser = |word: &str| Split::from_word(word).ok_or("expected train, val or test"))]
    split: Split,
    /// Where the run's data is now, if it has moved
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<()> {
    let run = RunFolder::open(&args.run)?;
    let supervisor = args.device.supervisor(terminal)?;
    let device = args.device.choose(&supervisor, terminal)?;
    let data = inspect_data(run.plan(args.data.as_deref())?, terminal).into_checked()?;
    let scores = supervisor.evaluate(&data, &device, &run, args.data.as_deref(), args.split)?;

    let split = if args.split == Split::Test && data.test_is_validation() { Split::Val } else { args.split };
    if split != args.split {
        data.diagnostics
            .with_code(Code::TestIsValidation)
            .into_iter()
            .for_each(|warning| terminal.report(&warning.clone().into()));
    }
    let mut document = serde_json::json!(scores);
    (document["ok"], document["split"]) = (true.into(), split.name().into());
    terminal.result(&table(&scores, split), &document);
    Ok(())
}

pub fn table(scores: &Scores, split: Split) -> Vec<String> {
    let width = scores.classes.iter().map(|class| class.name.chars().count().min(40)).max().unwrap_or(0).max(7);
    let row = |name: &str, cells: [String; 4]| {
        format!("{name:<width$}  {:>9}  {:>9}  {:>11}  {:>10}", cells[0], cells[1], cells[2], cells[3])
    };
    let mut lines = vec![
        format!("Scores on {split}: {}, at the masks' stored size", count(scores.images, "image")),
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
