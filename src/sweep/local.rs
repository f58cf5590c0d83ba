//! A sweep on this machine: one job at a time on each device.

use super::{Job, Sweep};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::report::sweep::open_folder;
use crate::supervisor::{Supervisor, ask_to_stop};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(50);

/// Returns when every job has ended, well or not. `devices` are as `--device` takes them, and share the threads.
pub fn run(
    sweep: &Sweep,
    jobs: &[&Job],
    devices: &[String],
    supervisor: &Supervisor,
    starting: &dyn Fn(&Job, &str),
) -> Result<()> {
    sweep.write_configs(jobs)?;
    let threads = (rayon::current_num_threads() / devices.len().min(jobs.len()).max(1)).max(1);
    let start = |job: &Job, device: &str| -> Result<Child> {
        starting(job, device);
        let path = sweep.log_path(job);
        let stdout = open_folder(&sweep.folder).append(&job.file("log"))?;
        let stderr = stdout.try_clone().map_err(|cause| Diagnostic::cannot_write(&path, cause))?;
        let mut command = Command::new(&supervisor.program);
        command.args(["train", "--resume", "--device", device, "--threads", &threads.to_string()]);
        command.arg("--config").arg(sweep.folder.join(job.file("toml"))).arg("--out").arg(sweep.folder.join(&job.name));
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn();
        Ok(child.map_err(|cause| Diagnostic::error(Code::Killed, format!("can't start a job: {cause}")))?)
    };

    let mut waiting = jobs.iter();
    let mut running = Vec::from_iter(devices.iter().map(|_| None::<Child>));
    let mut outcome = Ok(());
    while outcome.is_ok() {
        for (device, place) in devices.iter().zip(&mut running) {
            if place.as_mut().is_none_or(|child| !matches!(child.try_wait(), Ok(None))) {
                *place =
                    waiting.next().and_then(|job| start(job, device).map_err(|failure| outcome = Err(failure)).ok());
            }
        }
        if running.iter().all(Option::is_none) {
            break;
        }
        std::thread::sleep(TICK);
        if supervisor.stop.load(Ordering::Relaxed) {
            let error = Diagnostic::error(Code::Interrupted, "the sweep was stopped, and its jobs have saved");
            outcome = Err(error.help("run the command again to go on").into());
        }
    }
    running.iter_mut().flatten().for_each(ask_to_stop);
    running.iter_mut().flatten().for_each(|child| _ = child.wait());
    outcome
}
