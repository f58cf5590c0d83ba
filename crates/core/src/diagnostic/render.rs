//! Diagnostics for the terminal.

use super::{Diagnostic, Diagnostics, Help, Severity};
use crate::words::printable;
use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

const FILES_SHOWN: usize = 5;

impl Diagnostics {
    /// Errors come last, where the eye rests.
    pub fn render(&self, colour: bool) -> String {
        let mut sorted: Vec<_> = self.0.iter().collect();
        sorted.sort_by_key(|diagnostic| diagnostic.severity);
        let mut parts: Vec<_> = sorted.iter().map(|diagnostic| diagnostic.render(colour)).collect();
        parts.extend(self.first_error().map(|error| format!("For more, run `surefoot explain {}`.", error.code.id())));
        parts.join("\n\n")
    }
}

impl Diagnostic {
    pub fn render(&self, colour: bool) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
            Severity::Note => Level::NOTE,
        };
        let mut group = Group::with_title(level.primary_title(printable(&self.message)).id(self.code.id()));
        for (file, detail) in self.files.iter().take(FILES_SHOWN) {
            let separator = if detail.is_empty() { "" } else { ": " };
            group = group.element(Origin::path(printable(&format!("{file}{separator}{detail}"))));
        }
        if self.files.len() > FILES_SHOWN {
            let more = self.files.len() - FILES_SHOWN;
            group = group.element(Origin::path(format!("and {more} more, which `--json` lists")));
        }
        for marks in self.marks.chunk_by(|a, b| a.0.source == b.0.source) {
            let source = &marks[0].0.source;
            let annotations = marks
                .iter()
                .map(|(origin, label)| AnnotationKind::Primary.span(origin.span.clone()).label(printable(label)));
            group = group.element(Snippet::source(&source.text).path(printable(&source.name)).annotations(annotations));
        }
        group = group.elements(self.notes.iter().map(|note| Level::NOTE.message(printable(note))));
        group = group.elements(self.help.iter().map(|help| Level::HELP.message(help.render())));
        if colour { Renderer::styled() } else { Renderer::plain() }.render(&[group])
    }
}

impl Help {
    pub(super) fn render(&self) -> String {
        let settings: String = self.settings.iter().map(|line| format!("\n  {}", printable(line))).collect();
        format!("{}{}{settings}", printable(&self.text), if settings.is_empty() { "" } else { ":" })
    }
}
