//! The pairs of a data folder, with everything that didn't become one.

use super::conventions::Convention;
use super::folder::Folder;
use super::lists::spellings;
use super::pairing::{self, Pairing};
use super::walk::{Entry, Kind, name_under};
use super::{channels, several};
use crate::config::DataPlan;
use crate::data::read::fault::FileFault;
use crate::data::read::pair::{MaskSource, Pair, Split};
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::words::{agree, count};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Found {
    pub pairs: Vec<Pair>,
    pub convention: Convention,
    pub faults: Vec<FileFault>,
    pub diagnostics: Diagnostics,
    /// The pairs already have the splits of `data.fold`.
    pub has_given_fold: bool,
    /// For each split, the lists or folders that the layout's own files name.
    pub(super) splits: [Vec<PathBuf>; 3],
    pub(super) lone_images: Vec<Entry>,
    pub(super) lone_masks: Vec<Entry>,
    pub(super) rivals: Vec<Vec<Entry>>,
    /// A line of a list, and the name in it that fits no file.
    pub(super) missing: Vec<(String, String)>,
    /// Pictures that the layout gives no part.
    pub(super) unused: Vec<String>,
}

impl Found {
    /// The folder's images, with those of `masks` that fit them by name.
    pub(super) fn paired(folder: &Folder, masks: &[&Entry], source: impl Fn(&Entry) -> MaskSource) -> Self {
        let excluded =
            HashSet::<_>::from_iter(folder.plan.data.exclude.iter().map(|name| name.trim_start_matches("./")));
        let Pairing { mut pairs, lone_images, lone_masks, mut several, sharing, mut rivals } =
            pairing::pair(&Vec::from_iter(&folder.images), masks, folder.plan);
        let owned = |entries: Vec<&Entry>| Vec::from_iter(entries.into_iter().cloned());
        let mut found = Self {
            lone_images: owned(lone_images),
            lone_masks: owned(lone_masks),
            unused: folder.unclaimed.clone(),
            ..Self::default()
        };
        // Those that `data.exclude` names raise no question.
        for (image, masks) in several
            .extract_if(.., |(image, masks)| masks.iter().chain([&*image]).any(|file| excluded.contains(&*file.name)))
        {
            rivals.push([vec![image], masks].concat());
        }
        let has_layers =
            folder.plan.mask_options().files.is_some() && masks.first().is_some_and(|mask| mask.has_pixels());
        several.extend(
            pairs
                .iter()
                .filter(|_| has_layers || !several.is_empty())
                .map(|&[image, mask]| (image, vec![mask]))
                .collect::<Vec<_>>(),
        );
        several::add(&mut found, folder, &several);
        pairs.retain(|_| !has_layers);
        for [image, mask] in pairs {
            let split = image.split().or_else(|| mask.split());
            found.pairs.push(Pair::new(image.name.clone(), image.part.clone(), source(mask), split));
        }
        match channels::question(&Vec::from_iter(sharing.iter().map(|files| files[..files.len() - 1].to_vec()))) {
            Some(question) => found.diagnostics.push(question),
            None => rivals.extend(sharing),
        }
        found.rivals = rivals.into_iter().map(owned).collect();
        found
    }

    /// Files that claimed one name become a pair once `data.exclude` has removed all but two.
    pub(super) fn settle_rivals(&mut self, folder: &Folder, excluded: &mut HashSet<String>) {
        let images =
            HashSet::<_>::from_iter(folder.images.iter().filter(|_| !self.rivals.is_empty()).map(|image| &image.name));
        let named = HashSet::<_>::from_iter(&folder.plan.data.exclude);
        for mut rivals in std::mem::take(&mut self.rivals) {
            excluded.extend(rivals.extract_if(.., |entry| named.contains(&entry.name)).map(|entry| entry.name));
            match &rivals[..] {
                [] | [_] => {}
                [first, ..] if !images.contains(&first.name) => {}
                [image, mask]
                    if !images.contains(&mask.name) && (mask.has_pixels() || mask.kind == Kind::DicomLabels) =>
                {
                    let mask = MaskSource::Pixels(mask.part.clone());
                    self.pairs.push(Pair::new(image.name.clone(), image.part.clone(), mask, image.split()));
                }
                _ => self.rivals.push(rivals),
            }
        }
    }

    /// Pairs the images that have no mask with an empty one, but for a test split that has no masks at all.
    pub(super) fn add_backgrounds(&mut self) {
        let labelled_test = self.pairs.iter().any(|pair| pair.split == Some(Split::Test));
        let images = self.lone_images.extract_if(.., |image| labelled_test || image.split() != Some(Split::Test));
        self.pairs.extend(
            images.map(|image| Pair::new(image.name.clone(), image.part.clone(), MaskSource::Empty, image.split())),
        );
    }

    /// Files that may hold other labels than those that are used.
    pub(super) fn report_unread(&mut self, folder: &Folder) {
        let is_annotation = |entry: &&Entry| {
            matches!(entry.kind, Kind::Json | Kind::GeoJson | Kind::Xml | Kind::Matlab)
                && !["dataset", "splits_final"].contains(&entry.stem())
        };
        let mut unread = Vec::from_iter(folder.entries.iter().filter(is_annotation));
        if unread.is_empty() || self.pairs.is_empty() || !self.faults.is_empty() {
            return;
        }
        let read = HashSet::<_>::from_iter(
            self.pairs.iter().flat_map(|pair| pair.mask.paths()).chain(self.lone_masks.iter().map(Entry::path)),
        );
        unread.retain(|entry| !read.contains(entry.path()));
        if !unread.is_empty() {
            let message = format!("the labels don't come from {}", count(unread.len(), "JSON, XML or MATLAB file"));
            let remark = Diagnostic::remark(Code::LeftOut, message).files(unread.iter().map(|entry| &entry.part));
            self.diagnostics.push(remark.help("if they should, name them or their folder in `data.masks`"));
        }
    }

    pub(super) fn drop_repeats(&mut self) {
        let mut seen = HashSet::new();
        let repeats: Vec<_> = self
            .pairs
            .extract_if(.., |pair| !seen.insert((pair.name.clone(), pair.mask.to_string(), pair.split)))
            .collect();
        if !repeats.is_empty() {
            let message = format!("{} listed again in the same split", count(repeats.len(), "image"));
            let warning = Diagnostic::warning(Code::SplitList, message).files(repeats.iter().map(|pair| &pair.image));
            self.diagnostics.push(warning.note("each is used once").help("remove the repeated lines"));
        }
    }

    /// Leaves out the pairs whose image or mask `data.exclude` names, and adds the names that did so to `used`.
    pub(super) fn exclude(&mut self, plan: &DataPlan, root: &Path, used: &mut HashSet<String>) {
        let names: HashSet<_> = plan.exclude.iter().map(|name| name.trim_start_matches("./")).collect();
        let mut is_named = |name: &str| {
            let spelling = spellings(name).into_iter().find(|spelling| names.contains(spelling));
            spelling.map(|spelling| used.insert(spelling.into())).is_some()
        };
        if !names.is_empty() {
            self.pairs.retain(|pair| {
                !is_named(&pair.name) && !pair.mask.path().is_some_and(|mask| is_named(&name_under(root, mask)))
            });
            self.lone_images.retain(|image| !is_named(&image.name));
            self.lone_masks.retain(|mask| !is_named(&mask.name));
        }
    }

    /// Beside a `train` folder, a folder with an unknown name was probably meant to be held out.
    pub(super) fn report_strays(&mut self) {
        let strays: Vec<_> = self.pairs.iter().filter(|pair| pair.split.is_none()).map(|pair| &pair.image).collect();
        let has_cause = self.diagnostics.first_error().is_some();
        if !strays.is_empty() && !has_cause && self.pairs.iter().any(|pair| pair.split == Some(Split::Train)) {
            let message = format!(
                "{} outside the split folders {} as training data",
                count(strays.len(), "pair"),
                agree(strays.len(), "counts", "count")
            );
            let warning = Diagnostic::warning(Code::SplitList, message).files(strays);
            self.diagnostics.push(warning.help(
                "if they are held out, name their folder `val` or `test`, or set `data.val` or `data.test` to it",
            ));
        }
    }
}
