//! Finds the masks in an output folder that `predict` didn't write, which may be someone's only ground truth.

use super::Inputs;
use crate::data::MaskStyle;
use crate::data::discover::pairing::bare_name;
use crate::data::discover::roles::{self, Role};
use crate::data::discover::walk::{Entry, file_name, without_extension};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

impl Inputs {
    /// The files under `out` that a predicted mask would replace, or would rival as its image's mask. Earlier predictions
    /// and the images themselves aren't among them.
    pub fn truth_in(&self, out: &Path) -> Vec<PathBuf> {
        let mut folders = BTreeMap::<_, Vec<String>>::new();
        for input in &self.images {
            let name = file_name(&input.name);
            folders
                .entry(out.join(&input.name[..input.name.len() - name.len()]))
                .or_default()
                .push(file_name(&input.mask_name()).into());
        }
        let mut truth = BTreeSet::from_iter(folders.iter().flat_map(|(folder, names)| masks_of(names, folder)));
        truth.retain(|path| !MaskStyle::is_predicted(path));
        if !truth.is_empty() {
            let images = self.images.iter().filter_map(|input| input.file().path.canonicalize().ok());
            let images = HashSet::<_>::from_iter(images);
            truth.retain(|path| !path.canonicalize().is_ok_and(|path| images.contains(&path)));
        }
        Vec::from_iter(truth)
    }
}

/// Those with a result's very name, and those that a training would pair with the same image.
fn masks_of(names: &[String], folder: &Path) -> Vec<PathBuf> {
    let Ok(listing) = folder.read_dir() else { return Vec::new() };
    let says_mask = |name: &str| roles::role(name) == Some(Role::Mask);
    let folder_says_mask =
        folder.canonicalize().is_ok_and(|folder| says_mask(&folder.file_name().unwrap_or_default().to_string_lossy()));
    let bare = HashSet::<_>::from_iter(names.iter().map(|name| bare_name(without_extension(name))));
    let rivals = listing.flatten().map(|file| Entry::new(folder, file.path())).filter(|entry| {
        entry.has_pixels() && (folder_says_mask || says_mask(entry.stem())) && bare.contains(&bare_name(entry.stem()))
    });
    let replaced = names.iter().map(|name| folder.join(name)).filter(|path| path.exists());
    replaced.chain(rivals.map(|entry| entry.path().into())).collect()
}
