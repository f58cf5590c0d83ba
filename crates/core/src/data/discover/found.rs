//! The pairs of a data folder, with everything that didn't become one.

use super::conventions::Convention;
use super::lists::spellings;
use super::pairing::Pairing;
use super::walk::{Entry, name_under};
use crate::config::{DataPlan, setting};
use crate::data::read::fault::FileFault;
use crate::data::read::pair::{MaskSource, Pair, Split};
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::words::{agree, count, nearest};
use std::collections::{HashMap, HashSet};
use std::path::Path;

#[derive(Default)]
pub struct Found {
    pub pairs: Vec<Pair>,
    pub convention: Convention,
    pub faults: Vec<FileFault>,
    pub diagnostics: Diagnostics,
    pub(super) lone_images: Vec<Entry>,
    pub(super) lone_masks: Vec<Entry>,
    pub(super) rivals: Vec<Vec<Entry>>,
    /// A line of a list, and the name in it that fits no file.
    pub(super) missing: Vec<(String, String)>,
    /// Pictures that the layout gives no part.
    pub(super) unused: Vec<String>,
}

impl Found {
    pub(super) fn paired(pairing: Pairing, source: impl Fn(&Entry) -> MaskSource) -> Self {
        let pair = |[image, mask]: [&Entry; 2]| {
            Pair::new(image.name.clone(), image.part.clone(), source(mask), image.split().or_else(|| mask.split()))
        };
        let owned = |entries: Vec<&Entry>| entries.into_iter().cloned().collect();
        Self {
            pairs: pairing.pairs.into_iter().map(pair).collect(),
            lone_images: owned(pairing.lone_images),
            lone_masks: owned(pairing.lone_masks),
            rivals: pairing.rivals.into_iter().map(owned).collect(),
            ..Self::default()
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

    /// `a_mask_1.png` beside `a_mask.png`. Leaving out only that file would label its object as background.
    fn report_further_masks(&mut self, plan: &DataPlan) {
        let owners: HashMap<_, _> =
            self.pairs.iter().filter_map(|pair| Some((pair.mask.path()?.with_extension(""), pair))).collect();
        let owner = |mask: &Entry| {
            let first = mask.stem().trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(['_', '-'])?;
            owners.get(&mask.path().with_file_name(first)).map(|pair| &pair.name)
        };
        let further: Vec<_> = self.lone_masks.extract_if(.., |mask| owner(mask).is_some()).collect();
        if !further.is_empty() {
            let names =
                plan.exclude.iter().chain(further.iter().flat_map(|mask| owner(mask).into_iter().chain([&mask.name])));
            let error = Diagnostic::error(Code::DoublePartner, "some images have a mask for each object")
                .files(further.iter().map(|mask| &mask.part));
            let line = setting("data.exclude", Vec::from_iter(names.map(String::as_str)));
            self.diagnostics.push(error.fix(
                "merge each image's masks into one, as with np.maximum; or, to leave these images out, set",
                [line],
            ));
        }
    }

    pub(super) fn report_leftovers(&mut self, plan: &DataPlan) {
        self.report_further_masks(plan);
        // A test split with no masks at all is unlabelled, not faulty. Pascal VOC labels only some of its images.
        let labelled_test = self.pairs.iter().any(|pair| pair.split == Some(Split::Test));
        let is_expected = |image: &mut Entry| {
            (!labelled_test && image.split() == Some(Split::Test)) || self.convention.layout == "Pascal VOC"
        };
        self.unused.extend(self.lone_images.extract_if(.., is_expected).map(|image| image.part.to_string()));
        if !self.unused.is_empty() {
            let message =
                format!("left out {} that no split, list or mask claims", count(self.unused.len(), "picture"));
            self.diagnostics.push(Diagnostic::remark(Code::LeftOut, message).files(&self.unused));
        }

        let lone = |entries: &[Entry], noun: &str, partner: &str, others: &[Entry]| {
            // Finding the nearest name costs a pass over all names, so only the ones shown get it.
            let hint = |(index, entry): (usize, &Entry)| {
                let near = nearest(entry.file_name(), others.iter().map(Entry::file_name).filter(|_| index < 5));
                (
                    entry.part.to_string(),
                    near.map(|name| format!("the nearest {partner} without a partner is {name}")).unwrap_or_default(),
                )
            };
            let message =
                format!("{} {} no {partner}", count(entries.len(), noun), agree(entries.len(), "has", "have"));
            (message, entries.iter().enumerate().map(hint).collect::<Vec<_>>())
        };
        let missing = self.missing.iter().map(|(place, name)| (place.clone(), format!("\"{name}\""))).collect();
        let kinds = [
            lone(&self.lone_images, "image", "mask", &self.lone_masks),
            lone(&self.lone_masks, "mask", "image", &self.lone_images),
            (
                format!(
                    "{} {} no file",
                    count(self.missing.len(), "listed name"),
                    agree(self.missing.len(), "fits", "fit")
                ),
                missing,
            ),
        ];
        let rule =
            self.pairs.first().map(|pair| format!("files are paired by name, as {} with {}", pair.image, pair.mask));
        for (message, files) in kinds.into_iter().filter(|(_, files)| !files.is_empty()) {
            self.diagnostics.push(match &rule {
                Some(_) if plan.skip.unpaired => {
                    Diagnostic::remark(Code::LeftOut, format!("left out: {message}")).findings(files)
                }
                Some(rule) => Diagnostic::error(Code::Unpaired, message)
                    .findings(files)
                    .note(rule)
                    .fix("add or rename the files; or, to leave these out, set", ["data.skip_unpaired = true"]),
                None => Diagnostic::error(Code::Unpaired, message).findings(files).help(
                    "no name is shared at all: say how the names differ, as in `data.image_pattern = \"*_sat\"` and \
                     `data.mask_pattern = \"*_mask\"`, or list the pairs in a manifest.csv",
                ).help("if each object has a file of its own, first merge each image's files into one mask"),
            });
        }
        self.report_rivals(plan);
        self.report_backgrounds(plan);
    }

    fn report_backgrounds(&mut self, plan: &DataPlan) {
        let empty: Vec<_> = self.pairs.iter().filter(|pair| matches!(pair.mask, MaskSource::Empty)).collect();
        if empty.is_empty() {
            return;
        }
        let names: Vec<_> =
            plan.exclude.iter().chain(empty.iter().map(|pair| &pair.name)).map(String::as_str).collect();
        let message = format!("{} {} no label file", count(empty.len(), "image"), agree(empty.len(), "has", "have"));
        self.diagnostics.push(
            Diagnostic::warning(Code::Unpaired, message)
                .files(empty.iter().map(|pair| &pair.image))
                .note("YOLO reads that as an image with no objects, and so does Surefoot")
                .fix("if they are only unlabelled, set", [setting("data.exclude", names)]),
        );
    }

    fn report_rivals(&mut self, plan: &DataPlan) {
        if self.rivals.is_empty() {
            return;
        }
        let names = self.rivals.iter().flatten().map(|entry| entry.name.as_str());
        let excluded: Vec<_> = plan.exclude.iter().map(String::as_str).chain(names).collect();
        let message = format!(
            "{} {} more than one image or mask",
            count(self.rivals.len(), "name"),
            agree(self.rivals.len(), "fits", "fit")
        );
        let error = Diagnostic::error(Code::DoublePartner, message)
            .files(self.rivals.iter().flatten().map(|entry| &entry.part))
            .help("remove the extra files, or narrow `data.images`, `data.masks` or their patterns");
        self.diagnostics.push(if excluded.len() <= 40 {
            error.fix("to leave them all out, set", [setting("data.exclude", excluded)])
        } else {
            error
        });
    }
}
