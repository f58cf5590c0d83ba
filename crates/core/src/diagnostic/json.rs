//! A diagnostic as `--json` prints it, and as one process hands it to another. Source snippets are left out.

use super::{Code, Diagnostic, Diagnostics, Help, Severity};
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

impl Diagnostics {
    /// As JSON for the Python module: each also has the `text` that a terminal would show, and each fix its `values` by key.
    pub fn with_texts(&self) -> serde_json::Value {
        let with_text = |diagnostic: &Diagnostic| {
            let mut json = serde_json::json!(diagnostic);
            json["text"] = Self::from(diagnostic.clone()).to_string().into();
            for (nth, fix) in diagnostic.help.iter().enumerate() {
                json["fixes"][nth]["values"] = fix.settings.iter().filter_map(|line| key_and_value(line)).collect();
            }
            json
        };
        self.0.iter().map(with_text).collect()
    }
}

fn key_and_value(line: &str) -> Option<(&str, serde_json::Value)> {
    let (key, value) = line.split_once('=')?;
    Some((key.trim(), serde_json::json!(format!("value = {value}").parse::<toml::Table>().ok()?["value"])))
}
