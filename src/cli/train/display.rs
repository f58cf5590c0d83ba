use crate::cli::report::only_warning;
use crate::cli::terminal::Terminal;
use std::time::Instant;
use surefoot::report::{self, TensorBoard};
use surefoot::run::RunFolder;

/// Keeps the report and TensorBoard's events up to date. Training goes on without them.
pub struct Display<'a> {
    run: &'a RunFolder,
    board: TensorBoard,
    due: Instant,
    has_failed: bool,
    terminal: &'a Terminal,
}

impl<'a> Display<'a> {
    pub fn new(run: &'a RunFolder, terminal: &'a Terminal) -> Self {
        Self { run, board: TensorBoard::new(run), due: Instant::now(), has_failed: false, terminal }
    }

    /// However short the epochs, this takes at most 1% of the time.
    pub fn refresh_if_due(&mut self) {
        let started = Instant::now();
        if started >= self.due {
            self.refresh();
            self.due = started + 100 * started.elapsed();
        }
    }

    pub fn refresh(&mut self) {
        let written = self.board.update(&self.run.history()).and(report::write(&[self.run], &self.run.report_path()));
        if let Some(failure) = written.err().filter(|_| !std::mem::replace(&mut self.has_failed, true)) {
            self.terminal.report(&only_warning(failure, "the report or TensorBoard's events are out of date"));
        }
    }
}
