use super::{ConfigSource, EvaluateRequest, Scored, Session};
use crate::diagnostic::{Diagnostic, Diagnostics, Result, Severity};
use crate::preflight::TestedDevice;
use crate::report::{self, Review, TensorBoard};
use crate::run::{REPORT, RunFolder, trained_folds};
use crate::supervisor::Ensemble;
use std::path::{Path, PathBuf};
use std::time::Instant;
use surefoot_core::files;

impl Session {
    /// Writes a run's or a cross-validation's report or, of several runs, a comparison with the first. `data` is where their data is now, if it has
    /// moved. Returns the file, and warnings.
    pub fn report(
        &self,
        runs: &[PathBuf],
        out: Option<PathBuf>,
        data: Option<&Path>,
    ) -> Result<(PathBuf, Diagnostics)> {
        if let [folder] = runs
            && !trained_folds(folder).is_empty()
        {
            let out = out.unwrap_or_else(|| folder.join(REPORT));
            let config = ConfigSource { data: data.map(Into::into), ..ConfigSource::default() };
            let request = EvaluateRequest {
                config,
                report: Some(out.clone()),
                ..EvaluateRequest::new(Scored::Models(runs.into()))
            };
            return Ok((out, self.evaluate(request)?.warnings));
        }
        let runs = runs.iter().map(|run| RunFolder::open(run)).collect::<Result<Vec<_>>>()?;
        let out =
            out.unwrap_or_else(|| if let [run] = &runs[..] { run.report_path() } else { "comparison.html".into() });
        files::check_own(&out, "html", report::TITLE)?;
        let unreviewed = Vec::from_iter(runs.iter().filter(|run| needs_review(run)));
        let mut warnings = Diagnostics::default();
        if !unreviewed.is_empty() {
            let models = unreviewed.iter().map(|run| run.model_path()).collect();
            let device = self.choose_device(Ensemble { models, options: Default::default() }.coverage())?;
            for run in unreviewed {
                warnings.extend(self.review(&device, run, data).0);
            }
        }
        report::write(&Vec::from_iter(&runs), &out)?;
        Ok((out, warnings))
    }

    /// A report is of use without the pictures too, so a failure only warns.
    pub(super) fn review(&self, device: &TestedDevice, run: &RunFolder, root: Option<&Path>) -> Diagnostics {
        match self.supervisor().review(device, run, root) {
            Ok(()) => Diagnostics::default(),
            Err(failure) => only_warning(failure, "the report has no pictures or intervals"),
        }
    }
}

pub(super) fn needs_review(run: &RunFolder) -> bool {
    run.model_path().exists() && Review::of(run).is_none()
}

/// The errors of something that the work can do without, as warnings that begin with `outcome`.
pub fn only_warning(failure: Diagnostics, outcome: &str) -> Diagnostics {
    let soften = |error: Diagnostic| Diagnostic {
        severity: Severity::Warning,
        message: format!("{outcome}: {}", error.message),
        ..error
    };
    Diagnostics(failure.0.into_iter().filter(Diagnostic::is_error).map(soften).collect())
}

/// Keeps a run's report and TensorBoard's events up to date. Training goes on without them.
pub(super) struct LiveReport<'a> {
    session: &'a Session,
    run: &'a RunFolder,
    board: TensorBoard,
    due: Instant,
    has_failed: bool,
}

impl<'a> LiveReport<'a> {
    pub fn new(session: &'a Session, run: &'a RunFolder) -> Self {
        Self { session, run, board: TensorBoard::new(run), due: Instant::now(), has_failed: false }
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
        let page = report::render(&[self.run]).and_then(|page| self.run.write(REPORT, page));
        let written = self.board.update(&self.run.history()).and(page);
        if let Err(failure) = written
            && !std::mem::replace(&mut self.has_failed, true)
        {
            self.session.tell(&only_warning(failure, "the report or TensorBoard's events are out of date"));
        }
    }
}
