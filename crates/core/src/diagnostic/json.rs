//! A diagnostic as `--json` prints it, and as one process hands it to another. Source snippets are left out.

use super::{Code, Diagnostic, Help, Severity};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Json {
    code: Code,
    severity: Severity,
    message: String,
    files: Vec<String>,
    /// What was found in each of `files`.
    details: Vec<String>,
    notes: Vec<String>,
    /// All of `fixes`, as text.
    help: String,
    fixes: Vec<Help>,
}

impl From<Diagnostic> for Json {
    fn from(Diagnostic { code, severity, message, files, notes, help: fixes, .. }: Diagnostic) -> Self {
        let (files, details) = files.into_iter().unzip();
        let help = Vec::from_iter(fixes.iter().map(Help::render)).join("\n");
        Self { code, severity, message, files, details, notes, help, fixes }
    }
}

impl From<Json> for Diagnostic {
    fn from(Json { code, severity, message, files, details, notes, fixes, .. }: Json) -> Self {
        Self { notes, help: fixes, ..Self::new(severity, code, message).findings(files.into_iter().zip(details)) }
    }
}
