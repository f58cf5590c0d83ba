//! nnU-Net's splits_final.json, which gives the folds of a cross-validation.

use super::Found;
use super::walk::{Entry, file_name, without_extension};
use crate::config::Plan;
use crate::data::read::annotations::read_json;
use crate::data::read::pair::{Pair, Split, channel_suffix};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::words::{agree, count};
use serde::Deserialize;
use std::collections::{BTreeSet, HashSet};

const FILE: &str = "splits_final.json";

#[derive(Deserialize)]
struct Fold {
    train: BTreeSet<String>,
    val: BTreeSet<String>,
}

/// With and without the number of its first channel.
fn case_names(name: &str) -> impl Iterator<Item = &str> {
    let stem = without_extension(file_name(name));
    [stem].into_iter().chain(channel_suffix(stem).map(|(case, _)| case))
}

/// Gives the pairs the splits of `data.fold`, if there is such a file. The test split stays as it is.
pub fn assign(found: &mut Found, entries: &[Entry], plan: &Plan) -> Result<()> {
    let Some((number, file)) = plan.data.fold.zip(entries.iter().find(|entry| entry.file_name() == FILE)) else {
        return Ok(());
    };
    let error = |message: String| Diagnostic::error(Code::SplitList, message).file(&file.part);
    let mut folds: Vec<Fold> = read_json(file.path()).map_err(|fault| fault.diagnostic(&file.part.to_string()))?;
    if number > folds.len() {
        let error = error(format!("{FILE} has {}", count(folds.len(), "fold"))).mark(plan.origin("data.folds"), "more");
        return Err(error.fix("move the file away, or set", [format!("data.folds = {}", folds.len())]).into());
    }
    let Fold { train, val } = folds.swap_remove(number - 1);
    if let Some(case) = train.intersection(&val).next() {
        return Err(error(format!("fold {number} trains and validates on {case}"))
            .help("list each case once in a fold")
            .into());
    }

    let names = found.pairs.iter().map(|pair| &pair.name).chain(found.lone_images.iter().map(|image| &image.name));
    let known = HashSet::<_>::from_iter(names.flat_map(|name| case_names(name)));
    let unknown = Vec::from_iter(train.union(&val).filter(|case| !known.contains(case.as_str())));
    found.missing.extend(unknown.into_iter().map(|case| (file.part.to_string(), case.clone())));

    let split = |pair: &Pair| {
        let is_in = |cases: &BTreeSet<String>| case_names(&pair.name).any(|name| cases.contains(name));
        let listed = [(&val, Split::Val), (&train, Split::Train)].into_iter().find(|(cases, _)| is_in(cases));
        listed.map(|(_, split)| split).or(pair.split.filter(|&split| split == Split::Test))
    };
    for pair in &mut found.pairs {
        pair.split = split(pair);
    }
    let unlisted = Vec::from_iter(found.pairs.extract_if(.., |pair| pair.split.is_none()).map(|pair| pair.image));
    if !unlisted.is_empty() {
        let message = format!(
            "{} {} not in fold {number} of {FILE}",
            count(unlisted.len(), "pair"),
            agree(unlisted.len(), "is", "are")
        );
        let warning = Diagnostic::warning(Code::SplitList, message).files(unlisted).note("they are left out");
        found.diagnostics.push(warning.help("add them to the file, or move it away, and Surefoot draws the folds"));
    }
    found.diagnostics.push(Diagnostic::remark(Code::SplitList, format!("fold {number} is that of {FILE}")));
    found.has_given_fold = true;
    Ok(())
}
