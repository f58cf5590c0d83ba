//! A folder of predicted masks, from any program, paired with a data set's samples and read as classes.

use super::inputs::faulty;
use crate::config::{MaskValue, Unlisted};
use crate::data::discover::predicted::{OVERLAYS, PROBABILITIES};
use crate::data::discover::walk::{self, Entry, extension, file_name, without_extension};
use crate::data::discover::{pairing, roles, stacks};
use crate::data::read::guarded;
use crate::data::read::mask::Mask;
use crate::data::read::pair::{MaskSource, Part, stem};
use crate::data::{CheckedDataset, IGNORE, LabelMap, MaskStyle, Sample};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result, Severity};
use crate::words::{count, list};
use rayon::prelude::*;
use regex::Regex;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::LazyLock;

pub struct Predictions<'a> {
    data: &'a CheckedDataset,
    /// The samples that have a prediction, in their order.
    pub samples: Vec<&'a Sample>,
    parts: Vec<Part>,
    labels: HashMap<MaskValue, u8>,
    /// How the values were read, if not as the truth's are.
    pub remark: Option<Diagnostic>,
}

/// A way from values to classes, with its name if it isn't the truth's own.
type Reading<'a> = (&'a str, &'a dyn Fn(&MaskValue) -> Option<usize>);

/// A map's no-data value is no label.
fn labelled_values(Mask { mut values, doubts, .. }: Mask) -> Vec<MaskValue> {
    values.retain(|value| doubts.no_data.is_none_or(|marker| value.number() != Some(marker.into())));
    values
}

fn bare(name: &str) -> String {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)^pred(iction|icted)?[ _.-]+|[ _.-]+(pred(iction|icted)?|out(put)?)$")
            .expect("the pattern is valid")
    });
    pairing::bare_name(&WORDS.replace_all(name, ""))
}

/// What a sample's prediction may be called, the plainest first.
fn names(sample: &Sample) -> [String; 4] {
    let image = &sample.pair.image;
    let name = sample.pair.file_name();
    let own = image.numbered(without_extension(file_name(name)));
    let mask = sample.pair.mask.path().map(stem).unwrap_or_default();
    [own.clone(), image.numbered(file_name(name)), image.numbered(&mask), bare(&own)]
}

/// Those that tell samples apart, from the innermost.
fn folders(path: &str) -> Vec<&str> {
    path.rsplit('/').skip(1).filter(|folder| roles::role(folder).is_none()).collect()
}

/// The prediction of each sample that has one, by the sample's name. Each file goes to the sample that it fits best: by the
/// plainest name, and then by the most folders. Unwanted samples take part, so that theirs don't pass for another's.
fn pair<'a>(files: &[(String, Part)], samples: &'a [Sample], wanted: &[&Sample]) -> Result<HashMap<&'a String, usize>> {
    let wanted = HashSet::<_>::from_iter(wanted.iter().map(|sample| &sample.pair.name));
    let of_files =
        Vec::from_iter(files.iter().map(|(name, _)| ([file_name(name).into(), bare(file_name(name))], folders(name))));
    let of_samples = Vec::from_iter(samples.iter().map(|sample| (names(sample), folders(&sample.pair.name))));
    let deepest = of_files.iter().map(|(_, folders)| folders.len()).max().unwrap_or(0);
    let mut paired = HashMap::new();
    let mut taken = vec![false; files.len()];
    for (rule, depth) in (0..4).flat_map(|rule| (0..=deepest).rev().map(move |depth| (rule, depth))) {
        let mut rivals = BTreeMap::<_, (Vec<usize>, Vec<&Sample>)>::new();
        for (file, (names, folders)) in of_files.iter().enumerate().filter(|(file, _)| !taken[*file]) {
            if let Some(folders) = folders.get(..depth) {
                rivals.entry((&names[rule / 3], folders)).or_default().0.push(file);
            }
        }
        for (sample, (names, folders)) in
            samples.iter().zip(&of_samples).filter(|(sample, _)| !paired.contains_key(&sample.pair.name))
        {
            if let Some(folders) = folders.get(..depth) {
                rivals.entry((&names[rule], folders)).or_default().1.push(sample);
            }
        }
        for (own, mut owners) in rivals.into_values().filter(|(own, owners)| !own.is_empty() && !owners.is_empty()) {
            let matters = owners.iter().any(|sample| wanted.contains(&sample.pair.name));
            owners.retain(|sample| !matters || wanted.contains(&sample.pair.name));
            if matters && own.len() + owners.len() > 2 {
                let error =
                    Diagnostic::error(Code::DoublePartner, "names don't tell which prediction belongs to which image");
                let error = error
                    .files(own.iter().map(|&file| &files[file].1))
                    .files(owners.iter().map(|sample| &sample.pair.image));
                return Err(error
                    .help("keep the images' subfolders among the predictions, or score one `--split`")
                    .into());
            }
            for &file in &own {
                taken[file] = true;
            }
            paired.extend(owners.iter().map(|sample| (&sample.pair.name, own[0])));
        }
    }
    Ok(paired)
}

impl<'a> Predictions<'a> {
    /// Fails if none of `samples` has a prediction, or if the files' values aren't classes.
    pub fn find(folder: &Path, data: &'a CheckedDataset, samples: &[&'a Sample]) -> Result<Self> {
        let is_extra = |entry: &Entry| {
            let place = (entry.folders().next(), extension(&entry.name));
            matches!((place.0, &*place.1), (Some(OVERLAYS), "jpg") | (Some(PROBABILITIES), "npy"))
        };
        let entries = if folder.is_dir() { walk::list(folder, folder)?.entries } else { vec![] };
        let mut files = Vec::new();
        for entry in entries.iter().filter(|entry| entry.has_pixels() && !is_extra(entry)) {
            let part = if data.plan.volumes().is_some() { entry.part.clone().stacked() } else { entry.part.clone() };
            let parts = guarded(&part, || stacks::pictures(&part, None, 1, false)).map_err(faulty)?;
            files.extend(parts.into_iter().map(|part| (part.numbered(without_extension(&entry.name)), part)));
        }
        let found = pair(&files, &data.samples, samples)?;
        let (paired, parts): (Vec<_>, _) = samples
            .iter()
            .filter_map(|&sample| Some((sample, files[*found.get(&sample.pair.name)?].1.clone())))
            .unzip();
        if paired.is_empty() {
            let examples = samples.first().map(|sample| format!("{}.png, for {}", names(sample)[0], sample.pair.name));
            let error = Diagnostic::error(
                Code::Predictions,
                format!("this folder has {}, and none is named after an image", count(files.len(), "mask")),
            );
            return Err(error
                .file(folder.display())
                .help(format!("name each after its image, as in {}", list(examples)))
                .into());
        }
        let mut predictions = Self { data, samples: paired, parts, labels: HashMap::new(), remark: None };
        let masks = (0..predictions.parts.len()).into_par_iter().map(|nth| predictions.mask(nth).map(labelled_values));
        let mut values = Vec::new();
        let mut faults = Diagnostics::default();
        for mask in masks.collect::<Vec<_>>() {
            mask.map_or_else(|fault| faults.extend(fault.0), |own| values.push(own));
        }
        faults.merged().unless_error(())?;
        predictions.decide(&values)?;
        Ok(predictions)
    }

    fn mask(&self, nth: usize) -> Result<Mask> {
        let part = &self.parts[nth];
        let size = self.samples[nth].facts.mask.size;
        let mask = self
            .data
            .decoder()
            .mask(&MaskSource::Pixels(part.clone()), size, &self.samples[nth].facts.place)
            .map_err(faulty)?;
        if mask.size != size {
            let error = Diagnostic::error(Code::SizeMismatch, "a prediction differs in size from its truth");
            let error = error.findings([(part, format!("{}, for {size}", mask.size))]);
            return Err(error
                .help("save each prediction at its image's size: scores at another size don't compare")
                .into());
        }
        Ok(mask)
    }

    /// One reading for all files: the first that has a class for every value.
    fn decide(&mut self, values: &[Vec<MaskValue>]) -> Result<()> {
        let map = &self.data.reading().labels;
        let all = BTreeSet::from_iter(values.iter().flatten());
        let style = MaskStyle::of(map);
        let classes = map.classes.len() as i64;
        let strict = LabelMap { unlisted: Unlisted::Stop, ..map.clone() };
        let is_probability = |value: &&MaskValue| value.number().is_some_and(|number| number > 0.0 && number < 1.0);
        let from_table = |table: &[i64], value: &MaskValue| table.iter().position(|&own| Some(own) == value.as_whole());
        let indices = Vec::from_iter(0..classes);
        let readings: [Reading; 4] = [
            ("", &|value| style.values.iter().position(|own| own == value)),
            ("class indices", &|value| from_table(&indices, value)),
            ("", &|value| strict.label(value).map(Into::into)),
            ("0 and 255", &|value| from_table(&[0, 255], value).filter(|_| classes == 2)),
        ];
        let last: Reading = ("", &|value| map.label(value).map(Into::into));
        for (name, read) in readings.into_iter().chain([last]).filter(|_| !all.iter().any(is_probability)) {
            if let Some(labels) = all.iter().map(|&value| Some((value.clone(), read(value)? as u8))).collect() {
                self.labels = labels;
                let is_ambiguous = classes > 2 && all.iter().all(|value| strict.label(value).is_some());
                let severity = if is_ambiguous { Severity::Warning } else { Severity::Note };
                let remark = Diagnostic::new(
                    severity,
                    Code::Labels,
                    format!("the predictions are read as {name}, not as the truth's values"),
                );
                self.remark = (!name.is_empty()).then_some(remark);
                return Ok(());
            }
        }
        let is_strange = |value: &&MaskValue| is_probability(value) || map.label(value).is_none();
        let holders =
            self.parts.iter().zip(values).filter_map(|(part, values)| Some((part, values.iter().find(is_strange)?)));
        let error = Diagnostic::error(Code::UnknownLabel, "the predictions hold values that are no class");
        let error = error.findings(holders.map(|(part, value)| (part, format!("holds {value}"))));
        Err(error
            .help(format!(
                "save them as the truth is saved, or as class indices from 0 to {}; threshold probabilities first",
                classes - 1
            ))
            .into())
    }

    /// The classes that the prediction gives `self.samples[nth]`. [`IGNORE`] is no class, and so a miss.
    pub fn labels(&self, nth: usize) -> Result<Vec<u8>> {
        let mask = self.mask(nth)?;
        let labels = mask.values.iter().map(|value| self.labels.get(value).copied().unwrap_or(IGNORE));
        Ok(mask.to_labels(mask.size, &Vec::from_iter(labels)))
    }
}
