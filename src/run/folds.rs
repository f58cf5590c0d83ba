//! A cross-validation's folder, with a run for each fold.

use super::{MODEL, RunFolder};
use std::path::Path;

/// The folds that `out` holds, with their numbers.
pub(crate) fn fold_runs(out: &Path) -> Vec<(usize, RunFolder)> {
    let fold = |entry: std::fs::DirEntry| {
        let number = entry.file_name().to_str()?.strip_prefix("fold-")?.parse().ok()?;
        Some((number, RunFolder::open(&entry.path()).ok()?))
    };
    let mut runs = Vec::from_iter(out.read_dir().into_iter().flatten().flatten().filter_map(fold));
    runs.sort_by_key(|(number, _)| *number);
    runs
}

/// Those that have a model. There are none if the folder has its own.
pub(crate) fn trained_folds(folder: &Path) -> Vec<RunFolder> {
    let runs = fold_runs(folder).into_iter().map(|(_, run)| run);
    runs.filter(|run| run.model_path().exists() && !folder.join(MODEL).exists()).collect()
}
