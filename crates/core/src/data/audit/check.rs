//! The data check: the only way to a [`CheckedDataset`].

use super::classes::Classes;
use super::volumes::{Volumes, check_resampled};
use super::{fit, images, leaks, masks, pairs, scales, sides};
use super::{places, split, twins};
use crate::config::{Draft, Head, LossPlan, MaskValue, NormKind, Plan, Root, Selector, Size, setting};
use crate::data::Progress;
use crate::data::discover::synthetic;
use crate::data::discover::{self, Found};
use crate::data::labels::{self, Census, IGNORE, LabelMap, LabelSets};
use crate::data::read::Decoder;
use crate::data::read::pair::Split;
use crate::data::read::survey::{self, OnDecoded, Sample};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::words::{count, list, percent};
use std::path::{Path, PathBuf};

/// All that a check found, whether or not it passed.
pub struct Inspection {
    pub plan: Plan,
    pub diagnostics: Diagnostics,
    /// The pairs with no fault of their own.
    pub samples: Vec<Sample>,
    /// The pairs that could be read, but not used.
    pub faulty: Vec<Sample>,
    /// Present unless the labels raise a question.
    pub reading: Option<DatasetSpec>,
    pub root: PathBuf,
    cache: PathBuf,
    /// Set for volumes, with the plan as it was before their settings were filled in.
    pub(crate) volumes: Option<(Volumes, Plan)>,
}

/// How the data is read, with what the config left out filled in.
#[derive(Clone, Debug)]
pub struct DatasetSpec {
    pub labels: LabelMap,
    pub head: Head,
    /// Each class's pixels in the masks as stored, over all splits.
    pub pixels: Vec<u64>,
    pub channels: usize,
    /// The size that samples are trained at, or that of their patches.
    pub size: Size,
    /// The plan's, with automatic class weights worked out.
    pub loss: LossPlan,
    /// In stored pixels: about the width of the thinnest class's lines, or the radius of its discs.
    pub finest: Option<f64>,
}

/// Data that passed every check, with the plan that it was checked against.
pub struct CheckedDataset {
    inspection: Inspection,
    reading: DatasetSpec,
}

/// Looks at every file of every split. `cache` is a folder for what needn't be done twice.
pub fn inspect(plan: Plan, cache: &Path, progress: &dyn Progress) -> Inspection {
    inspect_with(plan, cache, progress, &|_, _, _| ())
}

pub(crate) fn inspect_with(plan: Plan, cache: &Path, progress: &dyn Progress, on_decoded: OnDecoded) -> Inspection {
    let (samples, faulty, diagnostics) = Default::default();
    let mut inspection = Inspection {
        plan,
        diagnostics,
        samples,
        faulty,
        reading: None,
        root: PathBuf::new(),
        cache: cache.into(),
        volumes: None,
    };
    if let Err(stop) = inspection.run(progress, on_decoded) {
        inspection.diagnostics.extend(stop.0);
    }
    inspection
}

impl Inspection {
    fn run(&mut self, progress: &dyn Progress, on_decoded: OnDecoded) -> Result<()> {
        self.root = match &self.plan.data.root {
            Root::Folder(folder) => folder.clone(),
            Root::Synthetic(pairs) => synthetic::generate(*pairs, &self.cache)?,
        };
        let Found { pairs, mut convention, mut faults, diagnostics, has_given_fold, .. } =
            discover::discover(&self.root, &self.plan, self.decoder())?;
        let (samples, undecodable) = survey::survey(pairs, &self.root, self.decoder(), progress, on_decoded);
        faults.extend(undecodable);
        (self.samples, self.diagnostics) = (samples, diagnostics);

        let Self { plan, samples, diagnostics, root, .. } = self;
        pairs::report_faults(faults, samples.is_empty(), plan, diagnostics);
        self.faulty = pairs::screen(samples, plan, diagnostics);
        if samples.is_empty() {
            let nothing = Diagnostic::error(Code::NoData, "no pair is left to train on").file(root.display());
            diagnostics
                .extend(diagnostics.first_error().is_none().then(|| nothing.help("leave out fewer, or repair them")));
            return Ok(());
        }
        // Every other finding about such data would mislead.
        if let Some(swapped) = pairs::swapped(samples, root) {
            return Err(swapped.into());
        }
        self.faulty.extend(pairs::photographs(samples, plan, diagnostics));
        if samples.is_empty() {
            return Ok(());
        }
        let channels = images::check(samples, plan, diagnostics);
        let twins = twins::find(samples);
        let seeded = split::complete(samples, &twins, has_given_fold, plan);
        // A split that an earlier fault has emptied is not a second fault.
        if diagnostics.first_error().is_none() {
            split::check(samples, root, plan, diagnostics);
        }
        leaks::check(samples, &twins, plan, seeded, diagnostics);

        let is_ct = places::are_ct(samples, convention.is_ct);
        places::check(samples, is_ct, plan, diagnostics);
        if let Some(volumes) = Volumes::of(samples, is_ct, plan)? {
            let completed = plan.with(volumes.choices(plan, false).into_iter().map(|(line, _)| line))?;
            let options = completed.volumes().expect("the spacing is set");
            for (sample, grid) in samples.iter().filter_map(|sample| Some((sample, sample.facts.place.volume()?))) {
                check_resampled(&grid, channels, options, &sample.pair.image)?;
            }
            diagnostics.push(volumes.describe(options));
            self.volumes = Some((volumes, std::mem::replace(plan, completed)));
        }
        scales::check(samples, plan, diagnostics);
        let pairing = fit::check(samples, plan, diagnostics);
        drop_refuted_fixes(pairing, diagnostics);

        let size = plan.data.patch.or(plan.data.size).unwrap_or_else(|| training_size(samples));
        diagnostics.extend(plan.too_small(size));
        let census = Census::new(samples);
        let is_no_data = |value: &&MaskValue| {
            census.masks().any(|mask| mask.doubts.no_data.is_some_and(|marker| value.number() == Some(marker.into())))
        };
        convention.ignore.extend(census.values.keys().copied().filter(is_no_data).cloned().map(Selector::One));
        masks::check(
            &census,
            &twins,
            !convention.classes.is_empty() || !convention.candidates.is_empty(),
            plan,
            diagnostics,
        );
        let Some((labels, head)) = labels::decide(plan, &convention, &census, diagnostics) else { return Ok(()) };
        let classes = Classes::new(&census, &labels, plan.is_multilabel());
        if plan.is_multilabel() {
            LabelSets::new(samples, &labels)?;
        }
        diagnostics.extend(sides::check(samples, &labels, plan));
        if diagnostics.with_code(Code::NoForeground).is_none() {
            classes.check(plan, size, diagnostics);
        }
        diagnostics.extend(plan.wrong_weights(labels.classes.len()));
        diagnostics.extend(small_batches(samples, plan, size));
        diagnostics.push(describe(&census, &labels, &classes.pixels, convention.layout));
        let class_weights =
            plan.loss.weights_are_auto.then(|| classes.balancing_weights()).or(plan.loss.class_weights.clone());
        let loss = LossPlan { class_weights, ..plan.loss };
        let finest = classes.finest();
        self.reading = Some(DatasetSpec { pixels: classes.pixels, labels, head, channels, size, loss, finest });
        Ok(())
    }

    pub fn cache(&self) -> &Path {
        &self.cache
    }

    pub fn decoder(&self) -> Decoder<'_> {
        Decoder::new(&self.plan, &self.cache)
    }

    pub fn split(&self, split: Split) -> impl Iterator<Item = &Sample> + Clone {
        self.samples.iter().filter(move |sample| sample.pair.split == Some(split))
    }

    pub fn test_is_validation(&self) -> bool {
        leaks::test_is_validation(&self.samples)
    }

    /// As [`Self::into_checked`], for data that will only be scored, and so needs nothing to learn from.
    pub fn into_scorable(mut self) -> Result<CheckedDataset> {
        self.diagnostics
            .0
            .retain(|finding| ![Code::EmptySplit, Code::TooSmall, Code::NoForeground].contains(&finding.code));
        self.into_checked()
    }

    /// Fails, with everything that was found, if any of it is an error.
    pub fn into_checked(self) -> Result<CheckedDataset> {
        match self.reading.clone() {
            Some(reading) if self.diagnostics.first_error().is_none() => {
                Ok(CheckedDataset { inspection: self, reading })
            }
            _ => Err(self.diagnostics),
        }
    }
}

impl CheckedDataset {
    pub fn reading(&self) -> &DatasetSpec {
        &self.reading
    }

    /// Each class's share of the training split's pixels.
    pub fn class_shares(&self) -> Vec<f64> {
        let pixels = Classes::new(&Census::new(&self.samples), &self.reading.labels, self.plan.is_multilabel())
            .training_pixels();
        let all: usize = self.split(Split::Train).map(|sample| sample.facts.mask.size.pixels()).sum();
        pixels.into_iter().map(|own| own as f64 / all.max(1) as f64).collect()
    }

    /// Each sample's split and name, with a digest of its pixels and labels.
    pub fn fingerprint(&self) -> impl Iterator<Item = (Split, &str, u64)> {
        self.samples.iter().filter_map(|sample| Some((sample.pair.split?, &*sample.pair.name, sample.digest())))
    }

    /// A config that repeats this run, with every value stated.
    pub fn resolved_config(&self) -> Draft {
        let mut draft = self.plan.with_defaults();
        let lines = self.reading.labels.settings().into_iter().chain(self.plan.head_lines(self.reading.head));
        let weights = self.reading.loss.class_weights.clone().map(|weights| setting("loss.class_weights", weights));
        lines
            .chain(weights)
            .chain(self.plan.volumes().is_none().then(|| self.reading.size.setting(self.plan.data.size_key())))
            .for_each(|line| draft.set(&line));
        draft
    }
}

impl DatasetSpec {
    /// Whether its mask holds any class but the background.
    pub(crate) fn has_object(&self, sample: &Sample) -> bool {
        sample
            .facts
            .mask
            .tallies
            .iter()
            .any(|tally| self.labels.label(&tally.value).is_some_and(|label| label != 0 && label != IGNORE))
    }
}

impl std::ops::Deref for CheckedDataset {
    type Target = Inspection;

    fn deref(&self) -> &Inspection {
        &self.inspection
    }
}

/// Names alone can't tell masks that are numbered off by one from two lost files, but pixels can.
fn drop_refuted_fixes(pairing: fit::Pairing, diagnostics: &mut Diagnostics) {
    let refuted = match pairing {
        fit::Pairing::Right => "data.mask_offset",
        fit::Pairing::OffByOne => "data.skip_unpaired",
        fit::Pairing::Unknown => return,
    };
    for said in diagnostics.0.iter_mut().filter(|said| said.code == Code::Unpaired && said.help.len() > 1) {
        let before = said.help.len();
        said.help.retain(|help| !help.settings.iter().any(|line| line.starts_with(refuted)));
        if said.help.len() < before && pairing == fit::Pairing::Right {
            said.message = "the first and the last file have no partner".into();
            said.notes = vec!["the other masks fit their images, so they aren't numbered off by one".into()];
        }
    }
}

pub(crate) fn median_size(samples: &[Sample]) -> Size {
    let mut sizes: Vec<_> = samples.iter().map(|sample| sample.facts.image.size).collect();
    sizes.sort_by_key(|size| (size.pixels(), *size));
    sizes[sizes.len() / 2]
}

/// The median image's size. A large one is shrunk, keeping its shape.
fn training_size(samples: &[Sample]) -> Size {
    const MOST_PIXELS: usize = 600 * 600;
    const SHRUNK_PIXELS: f64 = 512.0 * 384.0;
    let median = median_size(samples);
    let shrink = |side: usize| {
        ((side as f64 * (SHRUNK_PIXELS / median.pixels() as f64).sqrt() / 16.0).round().max(1.0) as usize) * 16
    };
    if median.pixels() <= MOST_PIXELS {
        median
    } else {
        Size { height: shrink(median.height), width: shrink(median.width) }
    }
}

fn small_batches(samples: &[Sample], plan: &Plan, size: Size) -> Option<Diagnostic> {
    let training = samples.iter().filter(|sample| sample.pair.split == Some(Split::Train));
    let training: usize =
        training.map(|sample| plan.data.patch.map_or(1, |patch| plan.views_of(sample.facts.image.size, patch))).sum();
    let batch = plan.train.batch_size;
    if plan.needs_two_a_batch(size) && training == 1 {
        let error = Diagnostic::error(
            Code::TooSmall,
            "one training sample whose coarsest level is one pixel can't be normalised",
        );
        Some(error.fix("add samples, or set", [format!("{} = {}", plan.data.size_key(), 2 * plan.reduction())]))
    } else if plan.needs_two_a_batch(size) && training % batch == 1 {
        let remark = Diagnostic::remark(Code::SmallBatch, "each epoch's last sample joins the batch before it");
        Some(remark.note("alone, it would give batch norm a single value at the coarsest level"))
    } else {
        (batch == 1 && plan.norm == NormKind::Batch && plan.image_options().depth() == 1).then(|| {
            Diagnostic::warning(Code::SmallBatch, "with a batch of 1, batch norm normalises each image by itself")
                .mark(plan.origin("train.batch_size"), "one image at a time")
                .note("predictions use averages over all images instead, so they can be much worse than the training loss suggests")
                .fix("lower `data.size` if memory is short, and set", ["train.batch_size = 4"])
                .fix("or, without an encoder, normalise the same way in both", [setting("model.norm", "group")])
        })
    }
}

fn describe(census: &Census, map: &LabelMap, pixels: &[u64], layout: &str) -> Diagnostic {
    const MOST_LINES: usize = 32;
    let present: Vec<_> = map.classes.iter().zip(pixels).enumerate().filter(|(_, (_, pixels))| **pixels > 0).collect();
    let arrows = present.iter().take(MOST_LINES / 2).map(|(id, (class, _))| format!("{} → {id}", list(&class.values)));
    let ellipsis = (present.len() > MOST_LINES / 2).then(|| "…".into());
    let source = if layout.is_empty() { String::new() } else { format!(" in the {layout} layout") };
    let message =
        format!("{}{source}: {}", count(map.classes.len(), "class"), Vec::from_iter(arrows.chain(ellipsis)).join(", "));
    let lines = present.iter().take(MOST_LINES).map(|(id, (class, pixels))| {
        format!("{id} is {}, {} of the pixels", class.name, percent(**pixels, census.pixels))
    });
    let ignored: Vec<_> = census.values.keys().filter(|value| map.label(value) == Some(IGNORE)).collect();
    let share = percent(ignored.iter().map(|value| census.values[**value].extent.pixels).sum(), census.pixels);
    let ignored = (!ignored.is_empty()).then(|| format!("ignored: {}, {share} of the pixels", list(ignored)));
    lines.chain(ignored).fold(Diagnostic::remark(Code::Labels, message), Diagnostic::note)
}
