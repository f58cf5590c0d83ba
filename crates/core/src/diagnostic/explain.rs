//! Long explanations. They are read from the manual, so that the two can't differ.

const MANUAL: &str = include_str!("../../../../docs/diagnostics.md");
const PYTORCH_ERRORS: &str = include_str!("../../../../docs/pytorch-errors.md");

/// Each code with its section of the manual.
pub fn sections() -> impl Iterator<Item = (&'static str, &'static str)> {
    MANUAL.split("\n### ").skip(1).filter_map(|section| {
        let section = section.split("\n## ").next()?.trim();
        Some((section.split_once(':')?.0, section))
    })
}

pub fn code(id: &str) -> Option<&'static str> {
    let id =
        id.trim().trim_start_matches(|c: char| c.is_alphabetic() && id.contains('[')).trim_matches(['[', ']', ':']);
    sections().find(|(code, _)| code.eq_ignore_ascii_case(id)).map(|(_, section)| section)
}

/// A row of the manual's table of PyTorch and CUDA errors.
#[derive(Debug)]
pub struct KnownError {
    pub text: &'static str,
    pub causes: &'static str,
    pub next_step: &'static str,
}

/// The known errors that a pasted line or traceback holds, the most telling first.
pub fn foreign_error(pasted: &str) -> Vec<KnownError> {
    let squeeze = |text: &str| text.split_whitespace().collect::<String>().to_lowercase();
    let pasted = squeeze(pasted);
    let rows = PYTORCH_ERRORS.lines().filter(|line| line.starts_with("| `"));
    rows.filter_map(|row| {
        let [texts, causes, next_step] = row.trim_matches('|').split(" | ").map(str::trim).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let text = texts.split('`').skip(1).step_by(2).find(|text| pasted.contains(&squeeze(text)))?;
        Some(KnownError { text, causes, next_step })
    })
    .collect()
}
