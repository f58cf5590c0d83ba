//! Everything that is printed. A closed pipe is not an error: the work goes on.

use super::hosted::is_hosted;
use crate::data::Progress;
use crate::diagnostic::{Diagnostic, Diagnostics, Result};
use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use std::io::{IsTerminal, Write, stderr, stdout};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use surefoot_core::words::printable;

/// How often progress is reported where there is no terminal to redraw.
const PLAIN_INTERVAL: Duration = Duration::from_secs(30);

pub struct Terminal {
    json: bool,
    interactive: bool,
    document_written: AtomicBool,
    bar: ProgressBar,
    last_line: Mutex<Instant>,
    /// The first failure to print a result.
    lost: OnceLock<Diagnostics>,
}

impl Terminal {
    pub fn new(json: bool) -> Self {
        let template = "{prefix} {wide_bar} {pos}/{len} {msg} ETA {eta}";
        let bar =
            ProgressBar::hidden().with_style(ProgressStyle::with_template(template).expect("the template is valid"));
        let interactive = stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self {
            json,
            interactive,
            document_written: false.into(),
            bar,
            last_line: Instant::now().into(),
            lost: OnceLock::new(),
        }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    fn write(&self, text: &str) {
        *self.last_line.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        self.bar.suspend(|| _ = writeln!(stderr(), "{text}"));
    }

    /// A line about the work, on stderr.
    pub fn say(&self, line: impl AsRef<str>) {
        self.write(&printable(line.as_ref()));
    }

    pub fn fact(&self, label: &str, text: impl AsRef<str>) {
        self.say(format!("{label:<7} {}", text.as_ref()));
    }

    pub fn report(&self, diagnostics: &Diagnostics) {
        if !diagnostics.0.is_empty() {
            let colour = self.interactive && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
            self.write(&format!("\n{}\n", diagnostics.render(colour)));
        }
    }

    /// Reports warnings and notes, or with an error among them returns them all, to be reported as the failure.
    pub fn report_unless_error(&self, diagnostics: Diagnostics) -> Result<()> {
        if diagnostics.first_error().is_some() {
            return Err(diagnostics);
        }
        self.report(&diagnostics);
        Ok(())
    }

    /// The command's result, on stdout: as lines or, with `--json`, as one document with the lines on stderr.
    pub fn result(&self, lines: &[String], document: &impl Serialize) {
        self.lines(lines);
        self.document(document);
    }

    pub fn lines(&self, lines: &[String]) {
        self.finish();
        if self.json {
            for line in lines {
                self.say(line);
            }
        } else {
            self.print(String::from_iter(lines.iter().map(|line| printable(line) + "\n")));
        }
    }

    pub fn document(&self, document: &impl Serialize) {
        if self.json && !self.document_written.swap(true, Ordering::Relaxed) {
            self.print(format!("{:#}\n", serde_json::json!(document)));
        }
    }

    fn print(&self, text: String) {
        if let Err(failure) = print_file(text.as_bytes()) {
            self.lost.get_or_init(|| failure);
        }
    }

    /// Fails if a result couldn't be printed.
    pub fn check_printed(&self) -> Result<()> {
        self.lost.get().cloned().map_or(Ok(()), Err)
    }

    pub fn fail(&self, diagnostics: &Diagnostics) {
        self.finish();
        if is_hosted() {
            // After any document that the command has printed.
            return self.print(format!("{}\n", failure_document(diagnostics)));
        }
        self.report(diagnostics);
        self.document(&failure_document(diagnostics));
    }

    /// For work of which `done` was done before.
    pub fn start_at(&self, task: &str, done: usize, total: usize) {
        self.start(task, total);
        self.bar.set_position(done as u64);
        self.bar.reset_eta();
    }

    pub fn show(&self, position: usize, message: String) {
        self.bar.set_message(message);
        self.bar.set_position(position as u64);
        self.plain_progress();
    }

    fn plain_progress(&self) {
        if !self.interactive
            && !self.bar.is_finished()
            && self.bar.length().is_some()
            && self.last_line.lock().is_ok_and(|last| last.elapsed() >= PLAIN_INTERVAL)
        {
            let bar = &self.bar;
            let done = bar.position();
            let total = bar.length().unwrap_or(0);
            self.say(format!("{} {done}/{total} {} ETA {}", bar.prefix(), bar.message(), HumanDuration(bar.eta())));
        }
    }
}

impl Progress for Terminal {
    fn start(&self, task: &str, total: usize) {
        self.bar.reset();
        self.bar.set_length(total as u64);
        self.bar.set_prefix(task.to_owned());
        self.bar.set_message("");
        if self.interactive {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
    }

    fn advance(&self) {
        self.bar.inc(1);
        self.plain_progress();
    }

    fn finish(&self) {
        self.bar.finish_and_clear();
        self.bar.set_draw_target(ProgressDrawTarget::hidden());
    }
}

pub fn failure_document(diagnostics: &Diagnostics) -> serde_json::Value {
    match is_hosted() {
        true => serde_json::json!({ "failure": diagnostics.with_texts() }),
        false => serde_json::json!({ "ok": false, "diagnostics": diagnostics }),
    }
}

/// `n/a` where there was nothing to score.
pub fn score(value: Option<f64>) -> String {
    value.map_or_else(|| "n/a".into(), |value| format!("{value:.4}"))
}

/// Output that is likely to be saved, as it is.
pub fn print_file(bytes: &[u8]) -> Result<()> {
    match stdout().write_all(bytes).and_then(|()| stdout().flush()) {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Diagnostic::cannot_write("stdout".as_ref(), cause).into())
        }
        _ => Ok(()),
    }
}
