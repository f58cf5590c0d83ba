use super::{ConfigSource, Event, Session};
use crate::config::{Draft, Plan, Precision, Root};
use crate::device::Kernels;
use crate::diagnostic::{Diagnostic, Result};
use crate::model::ModelChoice;
use crate::preflight::{Bench, Coverage, TestedDevice, check_model};
use crate::report::bench::{Recommendation, Results, Row};
use crate::train::trial::Workload;
use std::path::PathBuf;
use surefoot_core::output::SharedFolder;

const TABLE: &str = "bench.csv";
const CHART: &str = "bench.svg";

#[derive(Clone, Debug)]
pub struct BenchRequest {
    /// By default, the default UNet at 256×256. The data needn't be there.
    pub config: ConfigSource,
    /// By default, doubling until memory runs out, and then the largest that fits.
    pub batch_sizes: Vec<usize>,
    /// By default the config's, if it names one, and else all that the device has.
    pub precisions: Vec<Precision>,
    /// As `256` or `480x360`, width first. By default, the config's.
    pub sizes: Vec<String>,
    /// How long each batch size is timed, after its warm-up.
    pub seconds: f64,
    /// The folder for bench.csv and bench.svg.
    pub out: PathBuf,
}

impl Default for BenchRequest {
    fn default() -> Self {
        let config = ConfigSource::default();
        Self { config, batch_sizes: vec![], precisions: vec![], sizes: vec![], seconds: 3.0, out: "bench".into() }
    }
}

impl BenchRequest {
    pub fn csv_path(&self) -> PathBuf {
        self.out.join(TABLE)
    }

    pub fn chart_path(&self) -> PathBuf {
        self.out.join(CHART)
    }

    fn plans(&self, plan: &Plan) -> Result<Vec<Plan>> {
        let at_size = |size: &String| {
            let value = match size.split_once(['x', '×']) {
                Some((width, height)) => format!("[{height}, {width}]"),
                None => size.clone(),
            };
            plan.with([format!("{}={value}", plan.data.size_key())])
        };
        if self.sizes.is_empty() { Ok(vec![plan.clone()]) } else { self.sizes.iter().map(at_size).collect() }
    }
}

impl Session {
    /// Speed and memory by batch size. The results have no recommendation if nothing fitted.
    pub fn bench(&self, request: BenchRequest) -> Result<Results> {
        let plan = if request.config.names_data() {
            self.plan(&request.config)?
        } else {
            let defaults = Draft::parse("the defaults", "data.root = 'data/isic2017'\ndata.size = 256", None)?;
            self.plan_over(defaults, &request.config)?
        };
        let plans = request.plans(&plan)?;
        let out = SharedFolder::open(&request.out, |path, _| Results::is_earlier(path));
        out.check_writable([TABLE, CHART])?;
        std::fs::create_dir_all(&request.out).map_err(|cause| Diagnostic::cannot_write(&request.out, cause))?;
        let workload = Workload::assumed(&plans[0]);
        check_model(&plan, workload.clone())?;
        let device = self.choose_device(Coverage::of([&ModelChoice::of(&plan).spec(workload.architecture)?]))?;
        let all_kernels = self.kernels_to_time(&request, &plan, &device)?;

        let version = env!("CARGO_PKG_VERSION");
        let mut results =
            Results { device: device.description.clone(), version, rows: vec![], recommendations: vec![] };
        let supervisor = self.supervisor();
        for plan in plans {
            let is_absent = matches!(&plan.data.root, Root::Folder(root) if !root.exists());
            let bench = if is_absent && request.config.data.is_none() {
                self.emit(Event::BenchWithoutData);
                Bench::without_data(&supervisor, &device, &plan)?
            } else {
                Bench::on_data(&supervisor, &device, &self.inspect(plan).into_checked()?)?
            };
            if let depth @ 2.. = bench.model.depth() {
                self.emit(Event::BenchInVolumes { depth });
            }
            if let Some(images_a_second) = bench.loading {
                self.emit(Event::BenchLoading { images_a_second });
            }
            for &kernels in &all_kernels {
                self.time_case(
                    &Bench { kernels, seconds: request.seconds, ..bench.clone() },
                    &request,
                    &out,
                    &mut results,
                )?;
            }
        }
        Ok(results)
    }

    fn kernels_to_time(&self, request: &BenchRequest, plan: &Plan, device: &TestedDevice) -> Result<Vec<Kernels>> {
        let precisions = match (&request.precisions[..], plan.train.precision) {
            ([], Precision::Auto) if device.kernels == Kernels::Bf16 => vec![Precision::F32, Precision::Bf16],
            ([], Precision::Auto) => {
                self.emit(Event::BenchOnlyF32);
                vec![Precision::F32]
            }
            ([], named) => vec![named],
            (asked, _) => asked.into(),
        };
        precisions.into_iter().map(|precision| device.kernels_for(precision, plan)).collect()
    }

    /// One size in one precision.
    fn time_case(
        &self,
        bench: &Bench,
        request: &BenchRequest,
        out: &SharedFolder,
        results: &mut Results,
    ) -> Result<()> {
        self.emit(Event::BenchCase { size: bench.workload.size, kernels: bench.kernels });
        let first = results.rows.len();
        // Written as it goes, so that a sweep that is stopped leaves what it found.
        let mut record = |row: Row| {
            self.emit(Event::BenchRow(row.clone().into()));
            results.rows.push(row);
            results.rows[first..].sort_by_key(|row| row.batch_size);
            out.write(TABLE, results.csv())?;
            out.write(CHART, results.chart())
        };
        if request.batch_sizes.is_empty() {
            bench.sweep(&mut record)?;
        }
        for &batch_size in &request.batch_sizes {
            record(bench.row(batch_size.max(1))?)?;
        }
        if let Some((&Row { height, width, batch_size, .. }, reason)) = bench.recommend(&results.rows[first..]) {
            let precision = bench.kernels.to_string();
            results.recommendations.push(Recommendation { precision, height, width, batch_size, reason });
        }
        Ok(())
    }
}
