//! What Surefoot tells the user: what, where, why, and the fix.

mod code;
pub mod explain;
mod json;
mod render;

pub use code::Code;

use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub type Result<T> = std::result::Result<T, Diagnostics>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Note,
    Warning,
    Error,
}

/// A config file, or one `--set`.
#[derive(Debug, PartialEq)]
pub struct SourceText {
    pub name: String,
    pub text: String,
}

/// Where something was written.
#[derive(Clone, Debug)]
pub struct Origin {
    pub source: Arc<SourceText>,
    pub span: Range<usize>,
}

/// One way forward.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Help {
    pub text: String,
    /// Config lines that carry it out, each `full.key = value`.
    pub settings: Vec<String>,
}

/// One cause, however many files share it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "json::Json", from = "json::Json")]
pub struct Diagnostic {
    pub code: Code,
    pub severity: Severity,
    pub message: String,
    /// Each file, with what was found in it.
    pub files: Vec<(String, String)>,
    pub marks: Vec<(Origin, String)>,
    pub notes: Vec<String>,
    /// Alternatives, the likeliest first.
    pub help: Vec<Help>,
}

impl Diagnostic {
    pub fn new(severity: Severity, code: Code, message: impl Into<String>) -> Self {
        Self { code, severity, message: message.into(), files: vec![], marks: vec![], notes: vec![], help: vec![] }
    }

    pub fn error(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Error, code, message)
    }

    pub fn warning(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, code, message)
    }

    pub fn remark(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Note, code, message)
    }

    pub fn cannot_write(path: &Path, cause: impl Display) -> Self {
        Self::error(Code::CannotWrite, format!("can't write: {cause}"))
            .file(path.display())
            .help("check that the disk has room and that you may write there, or choose another folder")
    }

    pub fn file(self, file: impl Display) -> Self {
        self.files([file])
    }

    pub fn files<F: Display>(self, files: impl IntoIterator<Item = F>) -> Self {
        self.findings(files.into_iter().map(|file| (file, "")))
    }

    pub fn findings<F: Display, D: Display>(mut self, findings: impl IntoIterator<Item = (F, D)>) -> Self {
        self.files.extend(findings.into_iter().map(|(file, detail)| (file.to_string(), detail.to_string())));
        self
    }

    /// Marks a setting in its source, if the user wrote it.
    pub fn mark<'a>(mut self, origin: impl Into<Option<&'a Origin>>, label: impl Into<String>) -> Self {
        self.marks.extend(origin.into().map(|origin| (origin.clone(), label.into())));
        self
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn help(self, text: impl Into<String>) -> Self {
        self.fix(text, [""; 0])
    }

    pub fn fix<S: Into<String>>(mut self, text: impl Into<String>, settings: impl IntoIterator<Item = S>) -> Self {
        self.help.push(Help { text: text.into(), settings: settings.into_iter().map(Into::into).collect() });
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// Everything found in one pass.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    pub fn first_error(&self) -> Option<&Diagnostic> {
        self.0.iter().find(|diagnostic| diagnostic.is_error())
    }

    pub fn is_about_data(&self) -> bool {
        self.0.iter().all(|diagnostic| diagnostic.code.id().starts_with('D'))
    }

    pub fn with_code(&self, code: Code) -> Option<&Diagnostic> {
        self.0.iter().find(|diagnostic| diagnostic.code == code)
    }

    /// With one diagnostic for each cause, which has the files of all that shared it.
    pub fn merged(self) -> Self {
        let mut merged = Vec::<Diagnostic>::new();
        for next in self.0 {
            match merged.iter_mut().find(|known| (known.code, &known.message) == (next.code, &next.message)) {
                Some(known) => known.files.extend(next.files),
                None => merged.push(next),
            }
        }
        Self(merged)
    }

    /// `value`, unless there is an error among these.
    pub fn unless_error<T>(self, value: T) -> Result<T> {
        if self.first_error().is_some() { Err(self) } else { Ok(value) }
    }
}

impl Extend<Diagnostic> for Diagnostics {
    fn extend<I: IntoIterator<Item = Diagnostic>>(&mut self, diagnostics: I) {
        self.0.extend(diagnostics);
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl std::error::Error for Diagnostics {}
