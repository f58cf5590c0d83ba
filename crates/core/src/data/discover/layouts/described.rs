//! The formats in which one file describes many images.

use super::Layout;
use crate::config::{Plan, setting};
use crate::data::discover::folder::Folder;
use crate::data::discover::walk::{Entry, Kind, composed, file_name, kind, without_extension};
use crate::data::discover::{Convention, Found, roles};
use crate::data::read::annotations::{Described, coco, cvat, run_lengths, via};
use crate::data::read::fault::Fault;
use crate::data::read::guarded;
use crate::data::read::pair::{MaskSource, Pair};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::{files, limits};
use std::collections::HashMap;
use std::path::Path;

pub struct Format {
    name: &'static str,
    kind: Kind,
    is_own: fn(&Path) -> bool,
    read: fn(&Path, &Plan) -> std::result::Result<Described, Fault>,
    /// Whether the file also lists the images without objects, so that any other is no part of the data.
    lists_all: bool,
}

pub const COCO: Format = Format {
    name: "COCO",
    kind: Kind::Json,
    is_own: |path| mentions(path, &["image_id", "category_id"]),
    read: |path, _| coco::read(path),
    lists_all: true,
};

pub const VIA: Format = Format {
    name: "VIA",
    kind: Kind::Json,
    is_own: |path| mentions(path, &["shape_attributes"]),
    read: |path, _| via::read(path),
    lists_all: true,
};

pub const CVAT: Format = Format {
    name: "CVAT",
    kind: Kind::Xml,
    is_own: |path| mentions(path, &["<annotations"]),
    read: |path, _| cvat::read(path),
    lists_all: true,
};

pub const RUN_LENGTHS: Format = Format {
    name: "run-length",
    kind: Kind::Table,
    is_own: |path| run_lengths::table(path).is_some() && !path.to_string_lossy().contains("submission"),
    read: |path, plan| run_lengths::read(path, plan.mask_options().runs_along_rows),
    lists_all: false,
};

/// A file that can't be read counts, so that the cause is reported.
fn mentions(path: &Path, words: &[&str]) -> bool {
    let text = files::read_text(path, limits::JSON_BYTES);
    text.map_or(true, |text| words.iter().all(|word| text.contains(word) || text.contains(&word.to_uppercase())))
}

impl Layout for Format {
    fn read(&self, folder: &Folder) -> Result<Option<Found>> {
        let key = |stem: &str| composed(stem).to_lowercase();
        let mut by_stem = HashMap::<_, Vec<&Entry>>::new();
        for image in &folder.images {
            by_stem.entry(key(without_extension(image.file_name()))).or_default().push(image);
        }
        let is_of_one_image = |file: &Entry| file.kind == Kind::Json && by_stem.contains_key(&key(file.stem()));
        let files = Vec::from_iter(
            folder.label_files(self.kind).filter(|file| !is_of_one_image(file) && (self.is_own)(file.path())),
        );
        if files.is_empty() {
            return Ok(None);
        }
        let mut found = Found { unused: folder.unclaimed.clone(), ..Found::default() };
        let mut categories = Vec::new();
        let mut described_in = HashMap::new();
        for file in &files {
            let described = match guarded(&file.part, || (self.read)(file.path(), folder.plan)) {
                Ok(described) => described,
                Err(fault) => {
                    found.faults.push(fault);
                    continue;
                }
            };
            categories.extend(described.categories);
            for (written, drawing) in described.images {
                let written = written.trim().replace('\\', "/");
                let name = file_name(&written);
                let stem = if kind(name) == Kind::Other { name } else { without_extension(name) };
                let Some(image) = by_stem.get(&key(stem)).and_then(|namesakes| closest(namesakes, &written, file))
                else {
                    found.missing.push((file.part.to_string(), written));
                    continue;
                };
                if described_in.insert(&image.name, file).is_some() {
                    return Err(self.described_twice(image, &files).into());
                }
                let split = roles::split(file.stem()).or(file.split()).or(image.split());
                let mask = MaskSource::Drawn(file.part.path.clone(), drawing.into());
                found.pairs.push(Pair::new(image.name.clone(), image.part.clone(), mask, split));
            }
        }
        let others = folder.images.iter().filter(|image| !described_in.contains_key(&image.name));
        if self.lists_all && !folder.plan.mask_options().missing_is_background {
            found.unused.extend(others.map(|image| image.part.to_string()));
        } else if found.faults.is_empty() {
            found.lone_images.extend(others.cloned());
        }
        found.convention = Convention::of_annotations(self.name, &categories);
        Ok(Some(found))
    }
}

impl Format {
    fn described_twice(&self, image: &Entry, files: &[&Entry]) -> Diagnostic {
        let message = format!("an image is described twice in the {} files", self.name);
        let question = Diagnostic::error(Code::Layout, message).file(&image.part);
        if files.len() == 1 {
            return question.file(&files[0].part).help("give it one entry");
        }
        files
            .iter()
            .fold(question, |question, file| question.fix("to use one file, set", [setting("data.masks", &*file.name)]))
    }
}

/// Of several images with one stem, the only one whose folders agree best with the path and the describing file.
fn closest<'a>(namesakes: &[&'a Entry], written: &str, file: &Entry) -> Option<&'a Entry> {
    let agreement = |image: &Entry| {
        let tail = image.name.rsplit('/').zip(written.rsplit('/')).take_while(|(a, b)| a == b).count();
        let head = image.folders().zip(file.folders()).take_while(|(a, b)| a == b).count();
        (tail, image.split() == roles::split(file.stem()).or(file.split()), head)
    };
    let best = namesakes.iter().map(|image| agreement(image)).max()?;
    let mut closest = namesakes.iter().filter(|image| agreement(image) == best);
    closest.next().filter(|_| closest.next().is_none()).copied()
}
