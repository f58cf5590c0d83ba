//! The parent's side of one worker: start it, listen, and end it when it falls silent.

use super::worker::{self, Job, Message};
use super::{Supervisor, failure};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::train::{Event, interrupted};
use serde::de::DeserializeOwned;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(100);
/// How many times the patience a phase gets that may compile kernels.
const COMPILING: u32 = 15;
/// How many times its slowest step so far a step may take.
const SLOWER: u32 = 20;

pub(crate) struct Assignment<'a> {
    pub job: Job,
    pub environment: &'a [(&'static str, OsString)],
    pub on_event: &'a mut dyn FnMut(Event),
    /// Gets all that the worker prints, and its raw errors.
    pub log: &'a mut dyn Write,
}

/// Killed when dropped. It ends by itself when its input closes, as that does when this process dies.
struct Worker(Child);

impl Worker {
    /// A process that is stuck inside a driver may never end, so the wait is bounded.
    fn status(&mut self) -> Option<ExitStatus> {
        (0..5000)
            .find_map(|_| {
                self.0.try_wait().transpose().or_else(|| {
                    std::thread::sleep(Duration::from_millis(2));
                    None
                })
            })?
            .ok()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        self.status();
    }
}

fn forward(stream: Option<impl Read + Send + 'static>, sender: Sender<String>) {
    let lines =
        stream.into_iter().flat_map(|stream| BufReader::new(stream).split(b'\n').map_while(std::io::Result::ok));
    std::thread::spawn(move || {
        lines.filter(|line| !line.is_empty()).try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into()))
    });
}

impl Supervisor<'_> {
    pub(crate) fn assign<T: DeserializeOwned>(
        &self,
        Assignment { job, environment, on_event, log }: Assignment,
    ) -> Result<T> {
        let mut command = Command::new(&self.program);
        command
            .arg(worker::ARGUMENT)
            .envs(environment.iter().cloned())
            .env("RAYON_NUM_THREADS", rayon::current_num_threads().to_string());
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut worker = Worker(child.map_err(|cause| {
            Diagnostic::error(Code::Killed, format!("can't start a worker: {cause}")).file(self.program.display())
        })?);
        let (sender, lines) = mpsc::channel();
        forward(worker.0.stdout.take(), sender.clone());
        forward(worker.0.stderr.take(), sender);
        // A worker that is already dead is found below.
        let tell = |worker: &mut Worker, line: &str| _ = worker.0.stdin.as_mut().map(|stdin| writeln!(stdin, "{line}"));
        let job_line = serde_json::to_string(&job).map_err(|cause| {
            Diagnostic::error(Code::Usage, cause.to_string()).help("use paths that are valid UTF-8")
        })?;
        tell(&mut worker, &job_line);

        let is_probe = matches!(job, Job::ProbeCuda | Job::ProbeWgpu | Job::ProbeNvrtc(_));
        let mut watchdog =
            Watchdog::new(self.patience, if is_probe { self.patience } else { COMPILING * self.patience });
        let mut printed = String::new();
        let mut told_to_stop = false;
        loop {
            if self.stop.load(Ordering::Relaxed) && !told_to_stop {
                // Before its first step it has nothing to save.
                if watchdog.steps == 0 {
                    return Err(interrupted("stopped"));
                }
                told_to_stop = true;
                tell(&mut worker, "stop");
            }
            let line = match lines.recv_timeout(TICK) {
                Ok(line) => line,
                Err(RecvTimeoutError::Timeout) => String::new(),
                Err(RecvTimeoutError::Disconnected) if self.stop.load(Ordering::Relaxed) => {
                    return Err(interrupted("stopped"));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(failure::of_exit(worker.status(), &printed).into());
                }
            };
            let message = serde_json::from_str(&line).ok();
            watchdog.observe(message.as_ref())?;
            match message {
                Some(Message::Begin(task, total)) => self.progress.start(&task, total),
                Some(Message::Advance) => self.progress.advance(),
                Some(Message::Finish) => self.progress.finish(),
                Some(Message::Event(event)) => on_event(event),
                Some(Message::Done(value)) => {
                    return Ok(serde_json::from_value(value).map_err(|cause| failure::of_panic(&cause.to_string()))?);
                }
                Some(Message::Failed(failure)) => return Err(plainly(failure, log)),
                None if line.is_empty() => {}
                None => {
                    let _ = writeln!(log, "{line}");
                    printed = format!(
                        "{}\n{line}",
                        &printed[printed.ceil_char_boundary(printed.len().saturating_sub(4096))..]
                    );
                }
            }
        }
    }
}

/// A device's raw error goes to the log, and what it means to the user.
fn plainly(failure: Diagnostics, log: &mut dyn Write) -> Diagnostics {
    match &failure.0[..] {
        [Diagnostic { code: Code::DeviceFault, notes, .. }] if !notes.is_empty() => {
            let _ = writeln!(log, "{}", notes.join("\n"));
            failure::of_device(&notes.join("\n")).into()
        }
        _ => failure,
    }
}

/// Counts a worker's silence against what its phase allows.
struct Watchdog {
    patience: Duration,
    allowed: Duration,
    silent: Duration,
    slowest: Duration,
    steps: usize,
    has_validated: bool,
    looked: Instant,
}

impl Watchdog {
    fn new(patience: Duration, allowed: Duration) -> Self {
        Self {
            patience,
            allowed,
            silent: Duration::ZERO,
            slowest: Duration::ZERO,
            steps: 0,
            has_validated: false,
            looked: Instant::now(),
        }
    }

    fn observe(&mut self, message: Option<&Message>) -> Result<()> {
        // If this process didn't run either, the machine slept or both were suspended, and that is no hang.
        self.silent += std::mem::replace(&mut self.looked, Instant::now()).elapsed().min(5 * TICK);
        let Some(message) = message else {
            let error = Diagnostic::error(
                Code::Hang,
                format!("the device or its driver hung: no sign of life for {} s", self.allowed.as_secs()),
            );
            return if self.silent > self.allowed {
                Err(error.help("check `nvidia-smi` and `dmesg`; if it was only slow, raise `--patience`").into())
            } else {
                Ok(())
            };
        };
        if self.steps > 1 {
            self.slowest = self.slowest.max(self.silent);
        }
        self.steps += usize::from(matches!(message, Message::Event(Event::Step { .. })));
        self.has_validated |= matches!(message, Message::Event(Event::Epoch(_)));
        let is_routine = match message {
            Message::Event(Event::Step { .. }) => self.steps > 2,
            Message::Event(Event::Alive) => self.has_validated,
            _ => false,
        };
        self.allowed = (SLOWER * self.slowest).max(if is_routine { self.patience } else { COMPILING * self.patience });
        self.silent = Duration::ZERO;
        Ok(())
    }
}
