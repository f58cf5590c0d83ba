//! A folder becomes pairs of an image and a mask. Names and headers decide, and now and then a look at a file or two.

pub(super) mod channels;
mod class_names;
mod conventions;
mod folder;
mod folds;
mod found;
mod layouts;
mod leftovers;
mod lists;
pub(super) mod pairing;
pub(super) mod predicted;
pub(super) mod roles;
mod several;
pub(super) mod sides;
pub(super) mod stacks;
pub(super) mod synthetic;
pub(super) mod volumes;
pub(super) mod walk;

pub use conventions::Convention;
pub use found::Found;
pub use sides::settings as side_settings;
pub use walk::name_under;

use crate::config::Plan;
use crate::data::read::Decoder;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::words::{count, list};
use folder::Folder;
use rayon::prelude::*;
use std::collections::HashSet;
use std::path::Path;
use volumes::Role;
use walk::{Entry, Listing};

pub fn discover(root: &Path, plan: &Plan, decoder: Decoder) -> Result<Found> {
    if !root.is_dir() {
        return Err(folder::missing(root, plan, "data.root").into());
    }
    let Listing { entries, mut litter } = walk::list(root, root)?;
    let role = Role::of(&entries);
    let entries = role.apply(entries);
    // Predictions are masks only where the data is incomplete without them, as when they were made to be corrected.
    let is_complete = |found: &Found| found.diagnostics.first_error().is_none();
    let others = predicted::without_predictions(&entries);
    let mut found =
        match others.as_ref().and_then(|others| pair_up(root, others, role, plan, decoder).ok().filter(is_complete)) {
            Some(found) => {
                let kept = HashSet::<_>::from_iter(others.iter().flatten().map(Entry::path));
                litter.extend(entries.iter().map(Entry::path).filter(|path| !kept.contains(path)).map(Path::to_owned));
                found
            }
            None => pair_up(root, &entries, role, plan, decoder)?,
        };
    if !litter.is_empty() {
        let message = format!("skipped {} left by other programs", count(litter.len(), "file"));
        let remark = Diagnostic::remark(Code::LeftOut, message);
        found.diagnostics.push(remark.files(litter.iter().map(|path| path.display())));
    }
    Ok(found)
}

fn pair_up(root: &Path, entries: &[Entry], role: Role, plan: &Plan, decoder: Decoder) -> Result<Found> {
    let data = &plan.data;
    let folder = Folder::new(root, entries, role, plan, decoder)?;
    let mut found = layouts::read(&folder)?;
    let mut excluded = HashSet::new();
    found.settle_rivals(&folder, &mut excluded);
    found.report_unread(&folder);
    // A mask without an image may be that of one of these, under a wrong name.
    if plan.mask_options().missing_is_background && (found.lone_masks.is_empty() || data.skip.unpaired) {
        found.add_backgrounds();
    }
    lists::assign(&mut found, entries, data);
    folds::assign(&mut found, entries, plan)?;
    found.report_strays();
    found.exclude(data, root, &mut excluded);
    folder.channels.attach(&mut found);
    leftovers::report(&mut found, plan);
    if role != Role::Sources {
        volumes::group_patients(&mut found.pairs);
    }
    stacks::unfold_all(&mut found, plan);
    // Again, for the rows and pages that only now have names.
    found.exclude(data, root, &mut excluded);
    found
        .pairs
        .par_sort_by(|a, b| (a.split, &a.image.path, a.image.index()).cmp(&(b.split, &b.image.path, b.image.index())));

    let idle: Vec<_> = data.exclude.iter().filter(|name| !excluded.contains(name.trim_start_matches("./"))).collect();
    if !idle.is_empty() {
        let warning =
            Diagnostic::warning(Code::LeftOut, format!("`data.exclude` names what isn't there: {}", list(idle)));
        found.diagnostics.push(warning.help("write each as its path from the data folder, or as its file name"));
    }
    Ok(found)
}
