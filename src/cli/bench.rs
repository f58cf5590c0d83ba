use super::options::{ConfigOptions, DeviceOptions};
use super::terminal::Terminal;
use crate::api::{BenchRequest, Session};
use crate::config::Precision;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::report::bench::{Recommendation, Results, Row};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: ConfigOptions,
    /// Such as 1,2,4,8 [default: doubling until memory runs out, then the largest that fits; on the CPU, until a step
    /// takes 10 s]
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=65_536))]
    batch_sizes: Vec<u32>,
    /// f32, bf16 or both [default: the config's if it names one, else all that the device has]
    #[arg(long, value_name = "P,…", value_delimiter = ',', value_parser = ["f32", "bf16"])]
    precisions: Vec<String>,
    /// Such as 256,480x360, width first [default: the config's]
    #[arg(long, value_name = "SIZE,…", value_delimiter = ',')]
    sizes: Vec<String>,
    /// How long each batch size is timed, after its warm-up; it gets three steps at least
    #[arg(long, default_value_t = 3, value_name = "SECONDS")]
    seconds: u16,
    /// The folder for bench.csv and bench.svg
    #[arg(long, value_name = "DIR", default_value = "bench")]
    out: PathBuf,
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(args: Args, session: Session, terminal: &Terminal) -> Result<()> {
    let precision = |name: &String| if name == "f32" { Precision::F32 } else { Precision::Bf16 };
    let request = BenchRequest {
        config: args.options.source(),
        batch_sizes: args.batch_sizes.iter().map(|&size| size as usize).collect(),
        precisions: args.precisions.iter().map(precision).collect(),
        sizes: args.sizes,
        seconds: args.seconds.into(),
        out: args.out,
    };
    let results = args.device.apply(session).bench(request.clone())?;
    let mut lines = tables(&results);
    lines.extend([
        String::new(),
        format!("Wrote {} and {}.", request.csv_path().display(), request.chart_path().display()),
    ]);
    let has_fitted = !results.recommendations.is_empty();
    let mut document = serde_json::json!(results);
    document["ok"] = has_fitted.into();
    terminal.result(&lines, &document);
    if !has_fitted {
        let error = Diagnostic::error(Code::Memory, "no batch size fitted");
        return Err(error.help("try smaller `--batch-sizes` or `--sizes`").into());
    }
    Ok(())
}

/// One for each size and precision, with its advice.
fn tables(results: &Results) -> Vec<String> {
    let mut lines = vec![format!("Surefoot {} on {}", results.version, results.device)];
    for rows in results.rows.chunk_by(|a, b| a.case() == b.case()) {
        let first = &rows[0];
        lines.extend([String::new(), first.case(), Row::heading()]);
        lines.extend(rows.iter().map(Row::line));
        let is_own = |advice: &&Recommendation| {
            advice.precision == first.precision && advice.height == first.height && advice.width == first.width
        };
        if let Some(Recommendation { batch_size, reason, .. }) = results.recommendations.iter().find(is_own) {
            lines.push(format!("Recommended: train.batch_size = {batch_size}, because {reason}."));
        }
    }
    lines
}
