use super::options::{ConfigOptions, DeviceOptions, inspect_data};
use super::terminal::Terminal;
use std::path::PathBuf;
use surefoot::config::{Draft, Precision, Root};
use surefoot::device::Kernels;
use surefoot::diagnostic::{Code, Diagnostic, Result};
use surefoot::report::bench::{Recommendation, Results, Row};
use surefoot::supervisor::{Bench, Coverage};
use surefoot::train::trial::Workload;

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

pub fn run(args: Args, terminal: &Terminal) -> Result<()> {
    // Without a config: the default UNet, on data that is never looked at.
    let plan = match (&args.options.config, &args.options.data) {
        (None, None) => args.options.applied_to(
            Draft::parse("the defaults", "data.root = 'data/isic2017'\ndata.size = 256", None)?,
            terminal,
        )?,
        _ => args.options.plan(terminal)?,
    };
    let sized = |size: &String| {
        let value =
            size.split_once(['x', '×']).map_or_else(|| size.clone(), |(width, height)| format!("[{height}, {width}]"));
        plan.with([format!("{}={value}", plan.data.size_key())])
    };
    let plans =
        if args.sizes.is_empty() { vec![plan.clone()] } else { args.sizes.iter().map(sized).collect::<Result<_>>()? };
    std::fs::create_dir_all(&args.out).map_err(|cause| Diagnostic::cannot_write(&args.out, cause))?;
    let supervisor = args.device.supervisor(terminal)?;
    let needed = Coverage::of([&Workload::assumed(&plan).architecture]);
    let device = args.device.choose(&supervisor, needed, terminal)?;
    let mut precisions =
        Vec::from_iter(args.precisions.iter().map(|name| if name == "f32" { Precision::F32 } else { Precision::Bf16 }));
    if precisions.is_empty() {
        precisions.push(plan.train.precision);
        match (plan.train.precision, device.kernels) {
            (Precision::Auto, Kernels::Bf16) => precisions.insert(0, Precision::F32),
            (Precision::Auto, _) => terminal.fact("", "it has no bf16, so only f32 is timed"),
            _ => {}
        }
    }
    let all_kernels =
        precisions.iter().map(|&precision| device.kernels_for(precision, &plan)).collect::<Result<Vec<_>>>()?;

    let version = env!("CARGO_PKG_VERSION");
    let mut results = Results { device: device.description.clone(), version, rows: vec![], recommendations: vec![] };
    let ([csv, chart], mut lines) = (
        ["bench.csv", "bench.svg"].map(|name| args.out.join(name)),
        vec![format!("Surefoot {version} on {}", device.description)],
    );
    for plan in plans {
        let has_data = args.options.data.is_some() || !matches!(&plan.data.root, Root::Folder(root) if !root.exists());
        let bench = if has_data {
            Bench::on_data(&supervisor, &device, &inspect_data(plan, terminal).into_checked()?)?
        } else {
            terminal.fact("data", "not here, so there is no time for an epoch or for loading");
            Bench::without_data(&supervisor, &device, &plan)?
        };
        for &kernels in &all_kernels {
            let bench = Bench { kernels, seconds: args.seconds.into(), ..bench.clone() };
            terminal.say(format!("timing {}, {kernels}", bench.workload.size));
            terminal.say(Row::heading());
            let first = results.rows.len();
            // Written as it goes, so that a sweep that is stopped leaves what it found.
            let mut each = |row: Row| {
                terminal.say(row.line());
                results.rows.push(row);
                results.rows[first..].sort_by_key(|row| row.batch_size);
                results.write_csv(&csv).and_then(|()| results.write_chart(&chart))
            };
            match &args.batch_sizes[..] {
                [] => bench.sweep(&mut each)?,
                sizes => sizes.iter().try_for_each(|&size| each(bench.row(size as usize)?))?,
            }
            let rows = &results.rows[first..];
            lines.extend([String::new(), rows[0].case(), Row::heading()].into_iter().chain(rows.iter().map(Row::line)));
            if let Some((&Row { height, width, batch_size, .. }, reason)) = bench.recommend(rows) {
                lines.push(format!("Recommended: train.batch_size = {batch_size}, because {reason}."));
                results.recommendations.push(Recommendation {
                    precision: kernels.to_string(),
                    height,
                    width,
                    batch_size,
                    reason,
                });
            }
        }
    }
    lines.extend([String::new(), format!("Wrote {} and {}.", csv.display(), chart.display())]);
    let mut document = serde_json::json!(results);
    document["ok"] = (!results.recommendations.is_empty()).into();
    terminal.result(&lines, &document);
    if results.recommendations.is_empty() {
        return Err(Diagnostic::error(Code::Memory, "no batch size fitted")
            .help("try smaller `--batch-sizes` or `--sizes`")
            .into());
    }
    Ok(())
}
