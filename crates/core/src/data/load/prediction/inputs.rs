//! Images without masks: what `predict` is given, and what each one's results are called.

use super::MaskFormat;
use crate::config::{Decoding, ImageOptions, MaskOptions, Pages, setting};
use crate::data::Values;
use crate::data::discover::channels::{Channels, lacks_channels};
use crate::data::discover::predicted::AREAS;
use crate::data::discover::roles::{self, Role};
use crate::data::discover::volumes;
use crate::data::discover::walk::{self, Entry, Kind, without_extension};
use crate::data::discover::{pairing, sides, stacks};
use crate::data::read::fault::FileFault;
use crate::data::read::image::Image;
use crate::data::read::pair::{MaskSource, Pair, Part, channel_suffix};
use crate::data::read::{Decoded, Decoder, guarded};
use crate::data::{CheckedDataset, Preprocess, Split};
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::words::count;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

/// How a model's training files became images.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DecodeOptions {
    pub decoding: Decoding,
    pub pages: Option<Pages>,
    pub axes: Option<String>,
    /// Each channel had a file of its own, as in `case_0000.png` and `case_0001.png`.
    pub channel_files: bool,
}

impl DecodeOptions {
    /// The config lines that state it, each with its key.
    pub fn settings(&self) -> impl Iterator<Item = (&'static str, String)> {
        let values = [
            ("data.palette", self.decoding.palette_colours.then_some("colours")),
            ("data.orientation", self.decoding.ignore_orientation.then_some("stored")),
            ("data.pages", self.pages.map(|pages| if pages == Pages::Channels { "channels" } else { "first" })),
            ("data.image_axes", self.axes.as_deref()),
        ];
        values.into_iter().filter_map(|(key, value)| Some((key, setting(key, value?))))
    }
}

impl CheckedDataset {
    pub fn intake(&self) -> DecodeOptions {
        let plan = &self.plan.data;
        let mut pairs = self.split(Split::Train).map(|sample| &sample.pair);
        let is_named = !self.plan.image_options().channels.is_empty();
        let channel_files =
            !is_named && pairs.any(|pair| pair.more_channels.iter().any(|part| part.path != pair.image.path));
        DecodeOptions { decoding: plan.decoding, pages: plan.pages, axes: plan.images.axes.clone(), channel_files }
    }
}

/// One image.
pub struct Input {
    /// What its results are called, without an ending: its path under the folder that all inputs share.
    pub name: String,
    pair: Pair,
    format: MaskFormat,
}

pub struct Inputs {
    pub images: Vec<Input>,
    /// Errors about files that give no image, and notes about those that were left out.
    pub diagnostics: Diagnostics,
    /// Every picture file that was seen, used or not, with links resolved.
    pub files: HashSet<PathBuf>,
}

pub(super) fn faulty((file, fault): FileFault) -> Diagnostic {
    fault.diagnostic(&file)
}

pub(super) fn check_finite(values: &Values, file: impl Display) -> Result<()> {
    if values.first_unusable().is_none() {
        return Ok(());
    }
    let error = Diagnostic::error(Code::NotFinite, "an image holds NaN, infinity or a \"no data\" marker");
    Err(error.file(file).help("replace those values, as with `np.nan_to_num`").into())
}

impl Input {
    /// As messages name it.
    pub fn file(&self) -> &Part {
        &self.pair.image
    }

    /// Of its mask.
    pub fn format(&self) -> &MaskFormat {
        &self.format
    }

    pub fn mask_name(&self) -> String {
        format!("{}.{}", self.name, self.format.ending())
    }

    /// Changes when any of its files does.
    pub fn stamp(&self) -> String {
        let of_file = |path: &Path| path.metadata().map(|file| (file.len(), file.modified().ok())).ok();
        format!("{:?}", Vec::from_iter(self.pair.paths().map(of_file)))
    }

    pub fn decode(&self, intake: &DecodeOptions, cache: &Path) -> Result<Image> {
        self.decode_with(intake, &ImageOptions::default(), cache)
    }

    pub fn decode_with(&self, intake: &DecodeOptions, images: &ImageOptions, cache: &Path) -> Result<Image> {
        Ok(self.decode_placed(intake, images, cache)?.image)
    }

    pub fn decode_placed(&self, intake: &DecodeOptions, images: &ImageOptions, cache: &Path) -> Result<Decoded> {
        let decoder = Decoder {
            options: intake.decoding,
            images,
            masks: MaskOptions::default(),
            overlaps: &Default::default(),
            scratch: cache,
        };
        let decoded = decoder.decode(&self.pair).map_err(faulty)?;
        check_finite(&decoded.image.values, self.file())?;
        Ok(decoded)
    }
}

impl Inputs {
    /// The images in `places`, which are files or folders. Earlier results in `out` are no input, unless a place is in there too.
    pub fn list(places: &[PathBuf], out: &Path, intake: &DecodeOptions, framing: Preprocess) -> Result<Self> {
        Self::list_with(places, out, intake, &ImageOptions::default(), framing)
    }

    pub fn list_with(
        places: &[PathBuf],
        out: &Path,
        intake: &DecodeOptions,
        options: &ImageOptions,
        framing: Preprocess,
    ) -> Result<Self> {
        let mut diagnostics = Diagnostics::default();
        let (entries, files) = find(places, out, &mut diagnostics)?;
        let role = if options.volumes.is_some() { volumes::Role::Volumes } else { volumes::Role::Pictures };
        let mut entries = role.apply(entries);
        entries.retain(|entry| entry.has_pixels() || !entry.is_dicom() && entry.kind != Kind::DicomLabels);
        let (entries, channels) = Channels::join(entries, &options.channels);
        let mut stems = HashMap::<_, usize>::new();
        for entry in &entries {
            *stems.entry(without_extension(&entry.name).to_lowercase()).or_default() += 1;
        }
        let each = framing.channels / options.channels.len().max(1);
        let pictures = |part: &Part| {
            if options.volumes.is_some() {
                return Ok(vec![part.clone().stacked()]);
            }
            guarded(part, || stacks::pictures(part, intake.axes.as_deref(), each, intake.pages.is_some()))
        };
        let unfolded = entries.par_iter().map(|entry| {
            // a.jpg and a.png keep their endings, so that their masks don't collide.
            let stem = Some(without_extension(&entry.name)).filter(|stem| stems[&stem.to_lowercase()] == 1);
            let name = channels.name_of(&entry.name).filter(|name| !name.is_empty()).or(stem).unwrap_or(&entry.name);
            let mut inputs = unfold(
                name,
                pictures(&entry.part).map_err(faulty)?,
                intake.pages.filter(|_| entry.kind == Kind::Picture),
            );
            for later in channels
                .after(&entry.name)
                .map_err(|lacking| lacks_channels(vec![(entry.part.to_string(), lacking)]))?
            {
                for (input, part) in inputs.iter_mut().zip(pictures(&later).map_err(faulty)?) {
                    input.pair.more_channels.push(part);
                }
            }
            Ok(inputs)
        });
        let mut images = Vec::new();
        for result in unfolded.collect::<Vec<Result<_>>>() {
            result.map_or_else(|fault| diagnostics.extend(fault.0), |own| images.extend(own));
        }
        if images.is_empty() && diagnostics.first_error().is_none() {
            let error = Diagnostic::error(Code::NoData, "there are no images here")
                .files(places.iter().map(|place| place.display()));
            return Err(error.help("name image files, or folders that hold some").into());
        }
        let images = if intake.channel_files { join_channels(images) } else { images };
        let mut names = HashMap::new();
        if let Some((first, second)) = images.iter().find_map(|image| Some((names.insert(&image.name, image)?, image)))
        {
            let error = Diagnostic::error(Code::DoublePartner, "two images would give masks of one name");
            return Err(error.files([first.file(), second.file()]).help("rename one of them").into());
        }
        Ok(Self { images, diagnostics, files })
    }
}

/// The picture files to use, named from the folder that they share, and all that were seen.
fn find(places: &[PathBuf], out: &Path, diagnostics: &mut Diagnostics) -> Result<(Vec<Entry>, HashSet<PathBuf>)> {
    let mut found = Vec::new();
    for place in places {
        // A link to a file keeps its own name.
        let folder = if place.is_dir() { Some(&**place) } else { place.parent() };
        match folder.and_then(|folder| Path::new(".").join(folder).canonicalize().ok()).filter(|_| place.exists()) {
            Some(folder) => found.push((place, folder)),
            None => diagnostics.push(
                Diagnostic::error(Code::NoData, "there is no such file or folder")
                    .file(place.display())
                    .help("check its spelling"),
            ),
        }
    }
    let shares = |root: &&Path| found.iter().all(|(_, folder)| folder.starts_with(root));
    let root = found.first().and_then(|(_, folder)| folder.ancestors().find(shares)).unwrap_or(Path::new(""));
    let mut entries = BTreeMap::new();
    let mut files = HashSet::new();
    let out = out.canonicalize().ok().filter(|out| out.join(AREAS).exists());
    for (place, folder) in &found {
        let above = if place.is_dir() { place } else { place.parent().unwrap_or(place) };
        let mut own = match place.is_dir() {
            true => walk::list(place, place)?.entries,
            false => Entry::new(above, place.to_path_buf()).unfolded(),
        };
        if place.is_dir() {
            let inner =
                out.as_ref().and_then(|out| out.strip_prefix(folder).ok()).filter(|inner| *inner != Path::new(""));
            let is_result = |entry: &Entry| inner.is_some_and(|inner| Path::new(&entry.name).starts_with(inner));
            // Those that can't be read are reported, not passed over.
            let is_picture = |entry: &Entry| entry.has_pixels() || entry.is_dicom();
            own.retain(|entry| is_picture(entry) && !is_result(entry));
        }
        files.extend(own.iter().filter_map(|entry| entry.path().canonicalize().ok()));
        for entry in without_masks(&own, diagnostics) {
            let name = walk::name_under(root, &folder.join(&entry.name));
            entries.insert((name.clone(), entry.path().file_name().map(ToOwned::to_owned)), entry.renamed(name));
        }
    }
    Ok((entries.into_values().collect(), files))
}

fn without_masks<'a>(pictures: &'a [Entry], diagnostics: &mut Diagnostics) -> Vec<&'a Entry> {
    let all = Vec::from_iter(pictures);
    let images = sides::tell_apart(&all, &|_| false).images;
    let (named, partners): (HashSet<_>, HashSet<_>) =
        images.iter().map(|entry| (&entry.name, pairing::bare_name(entry.stem()))).unzip();
    // A name alone proves nothing: 01L.jpg may be a left eye.
    let is_mask = |entry: &&Entry| {
        let stem = entry.stem().strip_suffix("_L").unwrap_or(entry.stem());
        !named.contains(&entry.name)
            && (entry.folders().rev().find_map(roles::role) == Some(Role::Mask)
                || partners.contains(&pairing::bare_name(stem)))
    };
    let (others, images): (Vec<_>, _) = all.into_iter().partition(is_mask);
    if !others.is_empty() {
        let message = format!("left out {}, which by name or folder are masks", count(others.len(), "file"));
        diagnostics.push(
            Diagnostic::remark(Code::LeftOut, message)
                .files(others.iter().map(|entry| &entry.part))
                .help("to predict them too, name the files themselves"),
        );
    }
    images
}

fn unfold(name: &str, mut parts: Vec<Part>, pages: Option<Pages>) -> Vec<Input> {
    let input = |name: String, part| Input {
        format: MaskFormat::of(&part),
        pair: Pair::new(name.clone(), part, MaskSource::Empty, None),
        name,
    };
    let Some(pages) = pages else { return parts.into_iter().map(|part| input(part.numbered(name), part)).collect() };
    let mut first = input(name.into(), parts.remove(0));
    if pages == Pages::Channels {
        first.pair.more_channels = parts;
    }
    vec![first]
}

/// `images` are in the order of their names.
fn join_channels(mut images: Vec<Input>) -> Vec<Input> {
    let case = |input: &Input| {
        let part = &input.pair.image;
        let stem = if part.index().is_some() { input.name.rsplit_once('_')?.0 } else { &input.name };
        channel_suffix(stem).map(|(case, _)| part.numbered(case))
    };
    images.sort_by_cached_key(case);
    let mut joined = Vec::<Input>::new();
    for image in images {
        match (case(&image), joined.last_mut()) {
            (Some(case), Some(last)) if last.name == case => last.pair.more_channels.push(image.pair.image),
            (case, _) => joined.push(Input { name: case.unwrap_or(image.name), ..image }),
        }
    }
    joined
}
