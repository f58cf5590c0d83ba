//! A commented config for a data folder. Where the check asks a question, it takes the likeliest answer and says so.

use super::recipe;
pub use super::recipe::Machine;
use crate::config::{Draft, Plan, setting};
use crate::data::{Inspection, Progress, inspect};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::words::printable;
use std::collections::HashMap;
use std::path::Path;

/// The findings that ask how to read sound data. Damaged data is never passed over on a guess.
const QUESTIONS: [Code; 14] = [
    Code::Shapes,
    Code::DoublePartner,
    Code::SizeMismatch,
    Code::MixedRanges,
    Code::Layout,
    Code::ArrayShape,
    Code::Pages,
    Code::Swapped,
    Code::Orientation,
    Code::MixedConventions,
    Code::MaybeIgnore,
    Code::NeedsLabelMap,
    Code::TooSmall,
    Code::Groups,
];

/// The warnings whose first fix leaves nothing out, and is what the data most likely needs.
const ADVICE: [Code; 5] = [Code::Sides, Code::Groups, Code::MixedRanges, Code::NoDataValue, Code::MixedChannels];

const COMMENTS: &[(&str, &str)] = &[
    ("data.val_fraction", "The share kept for validation, if the data has no split of its own."),
    ("data.labels", "The stored values of class 0, class 1 and so on. A list such as [1, 2] merges values."),
    ("data.names", "One name for each class."),
    ("data.ignore", "Stored values that count in no loss and no score."),
    ("augment.flip", "\"both\", \"horizontal\" or \"none\". If up and down matter, use \"horizontal\" and no turns."),
    ("model.widths", "The UNet's channels at each level. The classes, activation and loss follow from the labels."),
    ("train.minutes", "`train` times a step, and takes as many as fit."),
];

pub struct Proposal {
    pub config: String,
    /// Each question that was answered by a guess: its first help.
    pub guesses: Vec<Diagnostic>,
    /// The check with those answers.
    pub inspection: Inspection,
}

/// `root_as_written` is how the config is to name `root`.
pub fn propose(root: &Path, root_as_written: &Path, cache: &Path, progress: &dyn Progress) -> Result<Proposal> {
    propose_for(root, root_as_written, &[], &(), cache, progress)
}

/// As [`propose`], around the user's own `settings`, and for the machine that will train.
pub fn propose_for(
    root: &Path,
    root_as_written: &Path,
    settings: &[String],
    machine: &dyn Machine,
    cache: &Path,
    progress: &dyn Progress,
) -> Result<Proposal> {
    let mut draft = Draft::default();
    let mut guesses = Vec::<Diagnostic>::new();
    draft.set_root(root);
    for line in settings {
        draft.set(line);
    }
    let wishes = Plan::new(draft.clone())?;
    let inspection = loop {
        let inspection = inspect(Plan::new(draft.clone())?, cache, progress);
        let is_open = |finding: &&Diagnostic| {
            let answer = finding.help.first().map(|help| &help.settings).filter(|lines| !lines.is_empty());
            let is_new = guesses.iter().all(|guess| Some(&guess.help[0].settings) != answer);
            let is_guessed = if finding.is_error() { &QUESTIONS[..] } else { &ADVICE }.contains(&finding.code);
            let leaves_out = answer.is_some_and(|lines| {
                lines.iter().any(|line| line.starts_with("data.exclude") || line.starts_with("data.skip"))
            });
            let is_overruled = answer.into_iter().flatten().any(|line| recipe::is_made(&wishes, line));
            is_guessed && answer.is_some() && is_new && !leaves_out && !is_overruled
        };
        let Some(question) = inspection.diagnostics.0.iter().find(is_open) else { break inspection };
        for line in &question.help[0].settings {
            draft.set(line);
        }
        guesses.push(question.clone());
    };

    let plan = inspection.volumes.as_ref().map_or(&inspection.plan, |(_, as_written)| as_written);
    let defaults = [
        setting("version", crate::config::VERSION),
        setting("data.val_fraction", plan.data.val_fraction),
        setting("augment.flip", "both"),
        format!("model.widths = {:?}", plan.widths),
    ];
    let mut choices = Vec::from(defaults.map(|line| (line, String::new())));
    if let Some(reading) = &inspection.reading {
        choices.extend(reading.labels.settings().into_iter().take(3).map(|line| (line, String::new())));
        choices.extend(recipe::derive(&inspection, reading, machine)?);
    }
    choices.retain(|(line, _)| !recipe::is_made(plan, line));
    for (line, _) in &choices {
        draft.set(line);
    }
    // Again, because what it finds depends on the size.
    let inspection = inspect(Plan::new(draft.clone())?, cache, progress);
    draft.set_root(root_as_written);

    let mut comments: HashMap<_, _> = COMMENTS.iter().map(|&(key, comment)| (key, comment.to_owned())).collect();
    for (line, why) in choices.iter().filter(|(_, why)| !why.is_empty()) {
        comments.insert(line.split(' ').next().unwrap_or_default(), why.clone());
    }
    for guess in &guesses {
        let key = guess.help[0].settings[0].split(' ').next().unwrap_or_default();
        let others = guess.help[1..].iter().filter(|help| !help.settings.is_empty());
        let others =
            others.map(|help| format!("\n  Or, {}: {}", printable(&help.text), printable(&help.settings.join("; "))));
        let comment = comments.entry(key).or_default();
        *comment = format!(
            "{comment}\nGUESSED ({}): {}{}",
            guess.code.id(),
            printable(&guess.message),
            String::from_iter(others)
        )
        .trim()
        .into();
    }
    let config = draft.to_toml(|key| comments.get(key).cloned());
    Ok(Proposal { config, guesses, inspection })
}
