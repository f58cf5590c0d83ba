//! YOLO: a text file for each image, with the classes and the splits in a YAML file.

use super::Layout;
use crate::data::discover::folder::Folder;
use crate::data::discover::walk::{Entry, Kind};
use crate::data::discover::{Convention, Found, class_names};
use crate::data::read::pair::{MaskSource, Pair, Split};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::{files, limits};
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::{Yaml, YamlLoader};

pub struct Yolo;

/// A data set's YAML file.
struct Description<'a> {
    file: &'a Entry,
    yaml: Yaml,
}

fn text(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) | Yaml::Real(text) => Some(text.trim().into()),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(flag) => Some(flag.to_string()),
        _ => None,
    }
}

fn parse(path: &Path) -> std::result::Result<Yaml, Box<dyn std::error::Error>> {
    /// Each alias can double the document, and each level takes stack.
    const MOST_ALIASES: usize = 8;
    const DEEPEST: usize = 64;
    let text = files::read_text(path, limits::CONFIG_BYTES)?;
    let mut parser = Parser::new_from_str(&text);
    let [mut aliases, mut depth] = [0_usize; 2];
    loop {
        match parser.next_token()?.0 {
            Event::StreamEnd => return Ok(YamlLoader::load_from_str(&text)?.into_iter().next().unwrap_or(Yaml::Null)),
            Event::Alias(_) => aliases += 1,
            Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            _ => {}
        }
        if aliases > MOST_ALIASES || depth > DEEPEST {
            return Err(format!("the limits are {MOST_ALIASES} aliases and {DEEPEST} levels").into());
        }
    }
}

impl<'a> Description<'a> {
    fn get(&self, key: &str) -> &Yaml {
        let mut entries = self.yaml.as_hash().into_iter().flatten();
        entries
            .find(|(own, _)| text(own).is_some_and(|own| own.eq_ignore_ascii_case(key)))
            .map_or(&Yaml::BadValue, |(_, value)| value)
    }

    /// From a list, or from a map of numbers.
    fn names(&self) -> Option<Vec<String>> {
        let Yaml::Hash(map) = self.get("names") else { return self.get("names").as_vec()?.iter().map(text).collect() };
        let numbered = map.iter().map(|(id, name)| Some((text(id)?.parse::<u16>().ok()?, text(name)?)));
        let names: BTreeMap<_, _> = numbered.collect::<Option<_>>()?;
        Some(
            (0..=*names.keys().last()?)
                .map(|id| names.get(&id).cloned().unwrap_or_else(|| format!("class {id}")))
                .collect(),
        )
    }

    /// What it writes for a split.
    fn written(&self, split: Split) -> Vec<String> {
        let value = if split == Split::Val && self.get("val").is_badvalue() {
            self.get("valid")
        } else {
            self.get(split.name())
        };
        let all =
            value.as_vec().map_or_else(|| Vec::from_iter(text(value)), |items| items.iter().filter_map(text).collect());
        all.into_iter().filter(|path| !path.is_empty()).collect()
    }

    /// The longest end of the path that exists beside the file. The rest is often of the machine that exported it.
    fn place(&self, written: &str) -> Option<PathBuf> {
        let whole = format!("{}/{written}", text(self.get("path")).unwrap_or_default()).replace('\\', "/");
        let mut ends = std::iter::successors(Some(&*whole), |path| Some(path.split_once('/')?.1));
        let is_inside = |end: &&str| !end.starts_with('/') && !end.starts_with("..") && !end.is_empty();
        let here = self.file.path().parent()?;
        ends.find_map(|end| Some(here.join(Some(end).filter(is_inside)?)).filter(|place| place.exists()))
    }

    /// The one that is about this folder: its paths exist, or it has the usual name.
    fn find(folder: &'a Folder) -> Result<Option<Self>> {
        let refuse = |message: String, file: &Entry, help: &str| {
            Diagnostic::error(Code::Layout, message).file(&file.part).help(help)
        };
        let is_usual = |file: &Entry| ["data", "dataset"].contains(&&*file.stem().to_lowercase());
        let mut all = Vec::new();
        let mut unreadable = None;
        for file in folder.entries.iter().filter(|entry| entry.kind == Kind::Yaml) {
            match parse(file.path()).map(|yaml| Self { file, yaml }) {
                Ok(own) if own.names().is_some() => all.push(own),
                Ok(own) if own.get("names").is_badvalue() && !is_usual(file) => {}
                Ok(_) => unreadable = Some((file, "its `names` aren't a list, or a map from numbers".into())),
                Err(cause) => unreadable = Some((file, cause.to_string())),
            }
        }
        if let Some((file, cause)) = unreadable.filter(|(file, _)| all.is_empty() || is_usual(file)) {
            let help = "correct it; the classes are written as `names: [cat, dog]`";
            return Err(refuse(format!("can't read YOLO's YAML file: {cause}"), file, help).into());
        }
        let rank =
            |own: &Self| (is_usual(own.file), own.written(Split::Train).iter().any(|path| own.place(path).is_some()));
        let best = all.iter().map(rank).max();
        all.retain(|own| Some(rank(own)) == best);
        if let Some(other) = all.iter().find(|other| other.names() != all[0].names()) {
            let error = refuse(
                "two YAML files name the classes differently".into(),
                all[0].file,
                "call the right one data.yaml",
            );
            return Err(error.file(&other.file.part).into());
        }
        Ok(all.into_iter().next())
    }

    fn add_splits(&self, found: &mut Found) {
        for split in Split::ALL {
            let written = self.written(split);
            let places = Vec::from_iter(written.iter().filter_map(|path| self.place(path)));
            // Some name one folder for all, and then have no validation split.
            if found.splits[..split as usize].contains(&places) && !places.is_empty() {
                let message = format!("the YAML file's {split} split repeats another, and isn't used");
                found.diagnostics.push(Diagnostic::remark(Code::SplitList, message).file(&self.file.part));
            } else if places.len() == written.len() {
                found.splits[split as usize] = places;
            } else if found.pairs.iter().all(|pair| pair.split.is_none()) {
                let message = format!("the YAML file's {split} split names what isn't here: {}", written.join(", "));
                let warning = Diagnostic::warning(Code::SplitList, message).file(&self.file.part);
                found
                    .diagnostics
                    .push(warning.help(format!("correct it, or set `data.{split}`: those images may be trained on")));
            }
        }
    }
}

impl Layout for Yolo {
    fn read(&self, folder: &Folder) -> Result<Option<Found>> {
        let files = super::beside_labels(folder, Kind::Text);
        if files.is_empty() {
            return Ok(None);
        }
        let description = Description::find(folder)?;
        if let Some(pose) = description.as_ref().filter(|own| !own.get("kpt_shape").is_badvalue()) {
            let error =
                Diagnostic::error(Code::Unsupported, "these YOLO labels are key points for pose, as `kpt_shape` says");
            return Err(error.file(&pose.file.part).help("export them for segmentation").into());
        }
        let names = description.as_ref().and_then(Description::names).or_else(|| class_names::list(folder.entries));
        let names: Arc<[_]> = names.unwrap_or_default().into();
        let mut found = Found::paired(folder, &files, |file| MaskSource::Yolo(file.path().into(), names.clone()));
        found.convention = Convention::of_annotations("YOLO", &names);
        add_backgrounds(&mut found);
        if let Some(description) = &description {
            description.add_splits(&mut found);
        }
        Ok(Some(found))
    }
}

/// In YOLO, an image without a label file has no objects. A whole split without any is unlabelled.
fn add_backgrounds(found: &mut Found) {
    let labelled: HashSet<_> = found.pairs.iter().map(|pair| pair.split).collect();
    let empty = found.lone_images.extract_if(.., |image| labelled.contains(&image.split()));
    found
        .pairs
        .extend(empty.map(|image| Pair::new(image.name.clone(), image.part.clone(), MaskSource::Empty, image.split())));
}
