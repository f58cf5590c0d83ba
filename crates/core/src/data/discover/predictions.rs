//! A folder of predicted masks, from any program, paired with a data set's samples and read as classes.

use super::super::decode::guarded;
use super::super::mask::Mask;
use super::super::pair::{MaskSource, Part};
use super::super::{CheckedDataset, IGNORE, LabelMap, MaskStyle, Sample};
use super::inputs::{OVERLAYS, PROBABILITIES, faulty, stem};
use super::walk::{self, Entry, extension, file_name, without_extension};
use super::{pairing, stacks};
use crate::config::{MaskValue, Unlisted};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::words::{count, list};
use rayon::prelude::*;
use regex::Regex;
use std::collections::{BTreeSet, HashMap};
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
    let name =
        image.index().and_then(|_| sample.pair.name.rsplit_once('[')).map_or(&*sample.pair.name, |(name, _)| name);
    let own = stem(without_extension(file_name(name)), image);
    let mask = sample.pair.mask.path().and_then(Path::file_stem).unwrap_or_default().to_string_lossy();
    [own.clone(), stem(file_name(name), image), stem(&mask, image), bare(&own)]
}

/// How many folders, from the innermost, two paths have in common.
fn shared_folders(a: &str, b: &str) -> usize {
    a.rsplit('/').zip(b.rsplit('/')).skip(1).take_while(|(a, b)| a == b).count()
}

/// For each sample, its prediction.
fn pair(files: &[(String, Part)], samples: &[&Sample]) -> Result<Vec<Option<usize>>> {
    let [mut by_name, mut by_bare_name] = [(); 2].map(|()| HashMap::<String, Vec<usize>>::new());
    for (index, (name, _)) in files.iter().enumerate() {
        by_name.entry(file_name(name).into()).or_default().push(index);
        by_bare_name.entry(bare(file_name(name))).or_default().push(index);
    }
    // Each file goes to the sample that it fits best: by the plainest name, and then by the most folders.
    let mut claims = Vec::new();
    for (nth, sample) in samples.iter().enumerate() {
        let tables = [&by_name, &by_name, &by_name, &by_bare_name].into_iter().zip(names(sample)).enumerate();
        for (rule, file) in tables
            .flat_map(|(rule, (table, name))| table.get(&name).into_iter().flatten().map(move |&file| (rule, file)))
        {
            claims.push(((rule, usize::MAX - shared_folders(&files[file].0, &sample.pair.name)), nth, file));
        }
    }
    claims.sort_unstable();
    let (mut of_sample, mut of_file) = (vec![None; samples.len()], vec![None; files.len()]);
    for (fit, sample, file) in claims {
        let rivals = match (of_sample[sample], of_file[file]) {
            (None, None) => {
                (of_sample[sample], of_file[file]) = (Some((fit, file)), Some((fit, sample)));
                continue;
            }
            (Some((best, other)), None) if best == fit => {
                [&files[other].1, &files[file].1, &samples[sample].pair.image]
            }
            (None, Some((best, other))) if best == fit => {
                [&files[file].1, &samples[other].pair.image, &samples[sample].pair.image]
            }
            _ => continue,
        };
        let error = Diagnostic::error(Code::DoublePartner, "names don't tell which prediction belongs to which image");
        return Err(error
            .files(rivals)
            .help("keep the images' subfolders among the predictions, or score one `--split`")
            .into());
    }
    Ok(of_sample.into_iter().map(|found| Some(found?.1)).collect())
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
            let parts = guarded(&entry.part, || stacks::pictures(&entry.part, None, 1)).map_err(faulty)?;
            files.extend(parts.into_iter().map(|part| (stem(without_extension(&entry.name), &part), part)));
        }
        let found = samples.iter().zip(pair(&files, samples)?);
        let (paired, parts): (Vec<_>, _) =
            found.filter_map(|(&sample, file)| Some((sample, files[file?].1.clone()))).unzip();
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
        let masks =
            (0..predictions.parts.len()).into_par_iter().map(|nth| predictions.mask(nth).map(|mask| mask.values));
        let (mut values, mut faults) = (Vec::new(), Diagnostics::default());
        masks
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|mask| mask.map_or_else(|fault| faults.extend(fault.0), |own| values.push(own)));
        faults.merged().unless_error(())?;
        predictions.decide(&values)?;
        Ok(predictions)
    }

    fn mask(&self, nth: usize) -> Result<Mask> {
        let (part, size) = (&self.parts[nth], self.samples[nth].facts.mask.size);
        let mask = self.data.decoder().mask(&MaskSource::Pixels(part.clone()), size).map_err(faulty)?;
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
        let (map, all) = (&self.data.reading().labels, BTreeSet::from_iter(values.iter().flatten()));
        let (style, classes) = (MaskStyle::of(map), map.classes.len() as i64);
        let strict = LabelMap { unlisted: Unlisted::Stop, ..map.clone() };
        let is_probability = |value: &&MaskValue| value.number().is_some_and(|number| number > 0.0 && number < 1.0);
        let from_table = |table: &[i64], value: &MaskValue| table.iter().position(|&own| Some(own) == value.as_whole());
        let indices = Vec::from_iter(0..classes);
        let readings: [(&str, &dyn Fn(&MaskValue) -> Option<usize>); 5] = [
            ("", &|value| style.values.iter().position(|own| own == value)),
            ("class indices", &|value| from_table(&indices, value).filter(|_| classes == 2)),
            ("", &|value| strict.label(value).map(Into::into)),
            ("class indices", &|value| from_table(&indices, value)),
            ("0 and 255", &|value| from_table(&[0, 255], value).filter(|_| classes == 2)),
        ];
        let last: (&str, &dyn Fn(&MaskValue) -> Option<usize>) = ("", &|value| map.label(value).map(Into::into));
        for (name, read) in readings.into_iter().chain([last]).filter(|_| !all.iter().any(is_probability)) {
            if let Some(labels) = all.iter().map(|&value| Some((value.clone(), read(value)? as u8))).collect() {
                self.labels = labels;
                self.remark = (!name.is_empty())
                    .then(|| Diagnostic::remark(Code::Labels, format!("the predictions are read as {name}")));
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
