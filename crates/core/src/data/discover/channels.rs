//! Several files as the channels of one image. Each channel has a tag: a folder, or the end of a name.

use super::Found;
use super::pairing::SEPARATORS;
use super::walk::Entry;
use crate::config::setting;
use crate::data::read::pair::{Part, channel_suffix};
use crate::diagnostic::{Code, Diagnostic};
use crate::words::{agree, count, list};
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub struct Joined {
    /// Its path without the tag and the extension.
    pub name: String,
    /// For each tag. `None` where there is no file, or more than one.
    files: Vec<Option<Entry>>,
}

#[derive(Default)]
pub struct Channels {
    tags: Vec<String>,
    /// By the name of the file that stands for the image.
    images: HashMap<String, Joined>,
}

/// The image's stem and its path, both without the tag.
fn untagged(entry: &Entry, tag: &str) -> Option<(String, String)> {
    let mut folders = Vec::from_iter(entry.folders());
    let stem = match folders.iter().rposition(|folder| *folder == tag) {
        Some(place) => {
            folders.remove(place);
            entry.stem()
        }
        None if entry.stem() == tag => "",
        None => entry.stem().strip_suffix(tag)?.strip_suffix(SEPARATORS)?,
    };
    folders.extend(Some(stem).filter(|stem| !stem.is_empty()));
    Some((stem.into(), folders.join("/")))
}

/// nnU-Net's: `case_0000`, `case_0001`.
pub fn numbered_tags(images: &[Entry]) -> Vec<String> {
    let numbers = BTreeSet::from_iter(images.iter().filter_map(|image| Some(channel_suffix(image.stem())?.1)));
    let is_numbered = numbers.contains(&0) && images.iter().all(|image| channel_suffix(image.stem()).is_some());
    numbers.into_iter().filter(|_| is_numbered).map(|number| format!("{number:04}")).collect()
}

impl Channels {
    /// Returns one file for each image. Files without any of the tags are left out.
    pub fn join(images: Vec<Entry>, tags: &[String]) -> (Vec<Entry>, Self) {
        if tags.is_empty() {
            return (images, Self::default());
        }
        let mut by_name = BTreeMap::<_, Vec<Vec<Entry>>>::new();
        for image in images {
            // The longest, since `t1` may also end `post_t1`.
            let fitting =
                tags.iter().enumerate().filter_map(|(nth, tag)| Some((tag.len(), nth, untagged(&image, tag)?)));
            if let Some((_, nth, (stem, name))) = fitting.max() {
                by_name.entry(name).or_insert_with(|| vec![vec![]; tags.len()])[nth].push(image.known_as(stem));
            }
        }
        let mut firsts = Vec::new();
        let mut channels = Self { tags: tags.into(), images: HashMap::new() };
        for (name, files) in by_name {
            let first = files.iter().flatten().next().expect("a name came from a file").clone();
            let files = files.into_iter().map(|mut own| own.pop().filter(|_| own.is_empty())).collect();
            channels.images.insert(first.name.clone(), Joined { name, files });
            firsts.push(first);
        }
        (firsts, channels)
    }

    pub fn later(&self) -> impl Iterator<Item = &Entry> {
        self.images.values().flat_map(|image| image.files.iter().flatten())
    }

    pub fn name_of(&self, first: &str) -> Option<&str> {
        Some(&self.images.get(first)?.name)
    }

    /// The channels after the first, or else the tags that lack their one file.
    pub fn after(&self, first: &str) -> Result<Vec<Part>, String> {
        let Some(Joined { files, .. }) = self.images.get(first) else { return Ok(vec![]) };
        let lacking =
            Vec::from_iter(self.tags.iter().zip(files).filter(|(_, file)| file.is_none()).map(|(tag, _)| tag));
        if lacking.is_empty() {
            Ok(files[1..].iter().flatten().map(|file| file.part.clone()).collect())
        } else {
            Err(list(lacking))
        }
    }

    pub fn attach(&self, found: &mut Found) {
        let mut incomplete = Vec::new();
        found.pairs.retain_mut(|pair| match self.after(&pair.name) {
            Ok(later) => {
                pair.more_channels.extend(later);
                true
            }
            Err(lacking) => {
                incomplete.push((pair.image.to_string(), lacking));
                false
            }
        });
        if !incomplete.is_empty() {
            found.diagnostics.push(lacks_channels(incomplete));
        }
    }
}

pub fn lacks_channels(images: Vec<(String, String)>) -> Diagnostic {
    let message =
        format!("{} {} one file for each channel", count(images.len(), "image"), agree(images.len(), "lacks", "lack"));
    Diagnostic::error(Code::MixedChannels, message)
        .findings(images.into_iter().map(|(file, lacking)| (file, format!("not for {lacking}"))))
        .help("add the missing files, or name these in `data.exclude`")
}

/// What tells apart the images that share one mask, and whether it is their folders.
fn tags_of(images: &[&Entry]) -> Option<(Vec<String>, bool)> {
    let own_folder = |image: &&Entry| {
        let is_own = |folder: &&str| !images.iter().all(|other| other.folders().any(|theirs| theirs == *folder));
        image.folders().rfind(is_own).map(String::from)
    };
    let starts = images[0].stem().match_indices(SEPARATORS).map(|(at, _)| &images[0].stem()[..=at]);
    let shared = starts.rev().find(|start| images.iter().all(|image| image.stem().starts_with(start))).unwrap_or("");
    let by_folder: Option<BTreeSet<_>> = images.iter().map(own_folder).collect();
    let in_folders = by_folder.is_some();
    let tags =
        by_folder.unwrap_or_else(|| images.iter().map(|image| image.stem()[shared.len()..].to_owned()).collect());
    (tags.len() == images.len() && !tags.contains("")).then(|| (Vec::from_iter(tags), in_folders))
}

/// `groups` are images that share a mask. `None` unless they mostly differ in one way.
pub fn question(groups: &[Vec<&Entry>]) -> Option<Diagnostic> {
    let tagged = Vec::from_iter(groups.iter().filter_map(|group| Some((group, tags_of(group)?))));
    let (example, usual) = tagged.iter().max_by_key(|(_, (tags, _))| tags.len())?;
    let (tags, in_folders) = usual;
    if groups.len() < 2 || 2 * tagged.iter().filter(|(_, own)| own == usual).count() <= groups.len() {
        return None;
    }
    let mut question = Diagnostic::error(Code::Layout, format!("each mask has {} images: {}", tags.len(), list(tags)))
        .files(example.iter().map(|image| &image.part))
        .fix(
            "if they are the channels of one sample, as dates or modalities are, set",
            [setting("data.channels", tags.clone())],
        );
    for tag in tags.iter().take(4) {
        let own = groups.iter().flatten().filter(|image| untagged(image, tag).is_some());
        let line = if *in_folders {
            setting("data.images", Vec::from_iter(BTreeSet::from_iter(own.map(|image| image.folder()))))
        } else {
            let stem = own.map(|image| image.stem()).next().unwrap_or(tag);
            setting("data.image_pattern", format!("*{}", &stem[stem.len().saturating_sub(tag.len() + 1)..]))
        };
        question = question.fix(format!("to use only {tag}, set"), [line]);
    }
    Some(question)
}
