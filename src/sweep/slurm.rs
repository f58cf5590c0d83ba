//! A sweep as a Slurm job array.

use super::{JOBS, Job, Sweep};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::report::sweep::open_folder;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use surefoot_core::words::shell_word;

/// Before the time limit, for a step and a checkpoint.
const NOTICE_SECONDS: u32 = 120;
/// In the sweep's folder: the cluster that took the last array. It is empty for the login node's own.
const CLUSTER: &str = "jobs/cluster";

pub struct Array<'a> {
    pub sweep: &'a Sweep,
    /// Surefoot, by a path that the nodes share.
    pub program: PathBuf,
    pub cache: PathBuf,
    pub device: String,
    /// For `sbatch`. They override the script's own.
    pub options: &'a [String],
}

/// One name for a folder, however it is reached, and before it exists too.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let through =
        |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?).components().collect());
    path.ancestors().find_map(through).unwrap_or_else(|| path.clone())
}

impl Array<'_> {
    /// By which the queue is asked for this sweep's jobs.
    pub fn name(&self) -> String {
        format!(
            "surefoot-{:08x}",
            xxhash_rust::xxh3::xxh3_64(resolved(&self.sweep.folder).as_os_str().as_encoded_bytes()) as u32
        )
    }

    /// No text of the user's stands in an `#SBATCH` line, and all of it is quoted. Slurm reads such lines only above the
    /// first command.
    pub fn script(&self, jobs: &[&Job]) -> String {
        let directives = [
            format!("job-name={}", self.name()),
            format!("array=0-{}", jobs.len().saturating_sub(1)),
            format!("output={JOBS}/slurm-%A_%a.log"),
            "open-mode=append".into(),
            "requeue".into(),
            format!("signal=B:USR1@{NOTICE_SECONDS}"),
        ];
        format!(
            "#!/bin/bash\n{}\nprogram={}\nfolder={}\ndevice={}\nexport SUREFOOT_CACHE={}\nnames=(\n{})\n\n{}",
            String::from_iter(directives.map(|directive| format!("#SBATCH --{directive}\n"))),
            shell_word(&self.program),
            shell_word(resolved(&self.sweep.folder)),
            shell_word(&self.device),
            shell_word(resolved(&self.cache)),
            String::from_iter(jobs.iter().map(|job| format!("    {}\n", shell_word(&job.name)))),
            include_str!("job.sh"),
        )
    }

    /// Returns the array's id.
    pub fn submit(&self, jobs: &[&Job]) -> Result<String> {
        self.sweep.write_configs(jobs)?;
        let mut sbatch = Command::new("sbatch");
        // The name goes last, because the queue is asked by it.
        sbatch
            .arg("--parsable")
            .args(self.options)
            .arg(format!("--job-name={}", self.name()))
            .current_dir(&self.sweep.folder);
        let answer = output(
            &mut sbatch,
            &self.script(jobs),
            "pass what the cluster asks for, as in `--sbatch=--partition=gpu --sbatch=--gres=gpu:1`",
        )?;
        let (id, cluster) = answer.trim().split_once(';').unwrap_or((answer.trim(), ""));
        open_folder(&self.sweep.folder).write(CLUSTER, cluster)?;
        Ok(id.into())
    }

    /// This sweep's jobs that wait or run.
    pub fn queued(&self) -> Result<usize> {
        let mut squeue = Command::new("squeue");
        // By default it leaves out hidden partitions, and whatever the user's own variables filter away.
        squeue.args(["--all", "--noheader", "--array", "--format=%i", "--name", &self.name()]);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SQUEUE_")) {
            squeue.env_remove(name);
        }
        match std::fs::read_to_string(self.sweep.folder.join(CLUSTER)).as_deref() {
            Ok("") => squeue.arg("--federation").env_remove("SLURM_CLUSTERS"),
            Ok(cluster) => squeue.arg(format!("--clusters={cluster}")),
            Err(_) => squeue.args(self.options.iter().filter(|option| option.starts_with("--clusters="))),
        };
        let listing = output(&mut squeue, "", "queued jobs go on; run the command again when Slurm answers")?;
        // Each cluster's name has a line too.
        Ok(listing.lines().filter(|line| line.trim_start().starts_with(|first: char| first.is_ascii_digit())).count())
    }
}

fn output(command: &mut Command, input: &str, help: &str) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let output = child.and_then(|mut child| {
        // If it has stopped reading, its own message says why.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
        child.wait_with_output()
    });
    let output = output.map_err(|cause| {
        Diagnostic::error(Code::Jobs, format!("can't run {program}: {cause}"))
            .help("run this on a login node of the cluster, or leave out `--slurm` to train here")
    })?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let error =
        Diagnostic::error(Code::Jobs, format!("{program} failed")).note(String::from_utf8_lossy(&output.stderr).trim());
    Err(error.help(help).into())
}
