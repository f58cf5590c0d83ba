//! Files that hold more than one picture: arrays, and TIFFs with pages.

use super::Found;
use super::walk::extension;
use crate::config::{AXES, DataPlan, Pages, Plan, Size, setting};
use crate::data::read::fault::{Fault, FileFault};
use crate::data::read::pair::{MaskSource, Pair, Part, Plane, Slice};
use crate::data::read::{guarded, hdf5, npy, tiff};
use crate::diagnostic::{Code, Diagnostic};
use crate::limits;
use crate::words::count;
use rayon::prelude::*;
use std::sync::Arc;

/// One way to read a file.
#[derive(Clone, Debug)]
struct Reading {
    /// Set for an array.
    axes: Option<&'static str>,
    /// Each sample's planes, for a TIFF that has several pages.
    pages: Vec<Arc<[Plane]>>,
    samples: usize,
    /// Known only for an array.
    size: Option<Size>,
    channels: usize,
}

impl Reading {
    fn pages(mut samples: Vec<Vec<Plane>>) -> Self {
        if samples.iter().flatten().count() == 1 {
            samples.clear();
        }
        Self {
            axes: None,
            samples: samples.len().max(1),
            pages: samples.into_iter().map(Arc::from).collect(),
            size: None,
            channels: 1,
        }
    }

    /// With each page by itself, whatever the file says of its channels.
    fn page_by_page(&self) -> Self {
        let planes = self.pages.iter().flat_map(|planes| planes.iter()).map(|&plane| vec![plane]);
        if self.pages.len() == 1 { Self::pages(planes.collect()) } else { self.clone() }
    }

    fn array(axes: &'static str, shape: &[usize]) -> Self {
        let [samples, height, width, channels] =
            ['N', 'H', 'W', 'C'].map(|axis| axes.find(axis).map_or(1, |axis| shape[axis]));
        Self { axes: Some(axes), pages: vec![], samples, size: Some(Size { height, width }), channels }
    }

    /// How unusual it would be: pictures are rarely narrow, and rarely have many channels.
    fn oddness(&self) -> usize {
        let narrow = self.size.is_some_and(|size| size.height.min(size.width) <= 4.max(self.channels.min(16) - 1));
        2 * usize::from(narrow) + usize::from(self.channels > 4)
    }

    /// Equal for readings that give the same pictures. A lone channel may stand on any axis.
    fn meaning(&self) -> (usize, Option<Size>, usize, bool) {
        (self.samples, self.size, self.channels, self.channels > 1 && self.axes.is_some_and(|axes| axes.ends_with('C')))
    }

    fn part(&self, whole: &Part, index: usize) -> Part {
        let slice = match (self.axes, self.pages.get(index)) {
            (Some(axes), _) => Slice::Array { axes, row: (self.samples > 1).then_some(index) },
            (None, Some(planes)) => Slice::Pages { index: (self.samples > 1).then_some(index), planes: planes.clone() },
            (None, None) => whole.slice.clone(),
        };
        Part { slice, ..whole.clone() }
    }
}

/// A file's possible readings, and its shape for messages.
fn readings(part: &Part, stated_axes: Option<&str>) -> Result<(Vec<Reading>, String), Fault> {
    match extension(&part.path.to_string_lossy()).as_str() {
        _ if part.is_volume() => Ok((vec![Reading::pages(vec![])], "1 volume".into())),
        "tif" | "tiff" => {
            let reading = Reading::pages(tiff::samples(&part.path)?);
            Ok((vec![reading.clone()], count(reading.samples, "page")))
        }
        "npz" if part.member.is_none() => {
            Err(npy::members(&part.path).err().unwrap_or(Fault::unreadable("it holds no array")))
        }
        ending if hdf5::is_hdf5(&part.path) || matches!(ending, "npy" | "npz") => {
            let shape = if hdf5::is_hdf5(&part.path) { hdf5::shape(part)? } else { npy::Layout::of(part)?.shape };
            let fitting = AXES
                .into_iter()
                .filter(|axes| axes.len() == shape.len() && stated_axes.is_none_or(|stated| stated == *axes));
            let readings: Vec<_> = fitting
                .map(|axes| Reading::array(axes, &shape))
                .filter(|reading| reading.samples <= limits::FILES)
                .collect();
            if readings.is_empty() || shape.contains(&0) {
                let fix =
                    "an array needs 2 to 4 axes, which `data.image_axes` and `data.mask_axes` must fit if they are set";
                return Err(Fault::unsupported(format!("an array of shape {shape:?} holds no pictures"), fix));
            }
            Ok((readings, format!("shape {shape:?}")))
        }
        _ => Ok((vec![Reading::pages(vec![])], "1 picture".into())),
    }
}

/// The pictures of a file that has no partner to settle its reading. `channels` is how many a picture should have.
pub fn pictures(part: &Part, axes: Option<&str>, channels: usize, page_by_page: bool) -> Result<Vec<Part>, Fault> {
    let (mut all, shape) = readings(part, axes).or_else(|_| readings(part, None))?;
    // One picture with too many channels must not pass for a stack of slivers.
    let is_sliver = |Size { height, width }| height.min(width) < 16.max(height.max(width) / 8);
    let oddness = |reading: &Reading| {
        reading.oddness()
            + 3 * usize::from(reading.channels != channels)
            + 2 * usize::from(reading.size.is_some_and(is_sliver))
    };
    all.sort_by_key(oddness);
    if all.iter().any(|other| oddness(other) == oddness(&all[0]) && other.meaning() != all[0].meaning()) {
        return Err(Fault::unsupported(
            format!("its {shape} doesn't tell which axis is which"),
            "save each image as a file of its own",
        ));
    }
    let reading = if page_by_page { all[0].page_by_page() } else { all.swap_remove(0) };
    Ok((0..reading.samples).map(|index| reading.part(part, index)).collect())
}

/// The pictures of a further file of a pair, which must have as many as the first file of its side.
fn like(first: &Reading, part: &Part) -> Result<Vec<Part>, FileFault> {
    guarded(part, || {
        let (mut all, shape) = readings(part, None)?;
        all.retain(|own| own.samples == first.samples);
        let reading = all.iter().min_by_key(|own| (own.axes != first.axes, own.oddness()));
        let misfit =
            || Fault::unreadable(format!("it has {shape}, and its partner {}", count(first.samples, "picture")));
        let reading = reading.ok_or_else(misfit)?;
        Ok((0..reading.samples).map(|index| reading.part(part, index)).collect())
    })
}

enum Trouble {
    Faults(Vec<(String, Fault)>),
    /// Equally good pairs of readings.
    Ambiguous(Vec<[Option<&'static str>; 2]>),
    Counts([usize; 2]),
    Pages,
}

/// An HDF5 file that `is_one_of_many` is a volume, whose slices belong together.
fn unfold(pair: &Pair, plan: &DataPlan, is_one_of_many: bool) -> Result<Vec<Pair>, (Trouble, [String; 2])> {
    let image = guarded(&pair.image, || readings(&pair.image, plan.images.axes.as_deref()));
    let mask = match &pair.mask {
        MaskSource::Pixels(part) => guarded(part, || readings(part, plan.masks.axes.as_deref())),
        MaskSource::Layers(layers) => guarded(&layers[0].1, || readings(&layers[0].1, plan.masks.axes.as_deref())),
        _ => Ok((vec![Reading::pages(vec![])], "1 annotation".into())),
    };
    let ((images, image_shape), (masks, mask_shape)) = match (image, mask) {
        (Ok(image), Ok(mask)) => (image, mask),
        (image, mask) => {
            return Err((Trouble::Faults(image.err().into_iter().chain(mask.err()).collect()), Default::default()));
        }
    };
    let trouble = |trouble| Err((trouble, [image_shape.clone(), mask_shape.clone()]));

    // Disagreement counts as odd too, so that the best reading of a faulty pair names the real fault.
    let oddness = |(image, mask): &(&Reading, &Reading)| {
        let sizes_differ = image.size.zip(mask.size).is_some_and(|(image, mask)| image != mask);
        image.oddness() + mask.oddness() + 3 * (usize::from(image.samples != mask.samples) + usize::from(sizes_differ))
    };
    let mut best: Vec<_> = images.iter().flat_map(|image| masks.iter().map(move |mask| (image, mask))).collect();
    let least = best.iter().map(oddness).min();
    best.retain(|readings| Some(oddness(readings)) == least);
    let (image, mask) = best[0];
    let agree = image.samples == mask.samples && image.size.zip(mask.size).is_none_or(|(image, mask)| image == mask);
    if agree && best.iter().any(|other| (other.0.meaning(), other.1.meaning()) != (image.meaning(), mask.meaning())) {
        return trouble(Trouble::Ambiguous(best.iter().map(|(image, mask)| [image.axes, mask.axes]).collect()));
    }

    let of_channels: Result<Vec<_>, _> = pair.more_channels.iter().map(|part| like(image, part)).collect();
    let layers = if let MaskSource::Layers(layers) = &pair.mask { &layers[..] } else { &[] };
    let of_layers: Result<Vec<_>, _> = layers.iter().map(|(_, part)| like(mask, part)).collect();
    let (of_channels, of_layers) = match (of_channels, of_layers) {
        (Ok(of_channels), Ok(of_layers)) => (of_channels, of_layers),
        (Err(fault), _) | (_, Err(fault)) => return trouble(Trouble::Faults(vec![fault])),
    };
    let image = &if plan.pages.is_some() && mask.samples == 1 { image.page_by_page() } else { image.clone() };
    let sample = |index: usize| {
        let mask = match &pair.mask {
            MaskSource::Pixels(part) => MaskSource::Pixels(mask.part(part, index)),
            MaskSource::Layers(_) => MaskSource::Layers(
                layers.iter().zip(&of_layers).map(|((value, _), own)| (value.clone(), own[index].clone())).collect(),
            ),
            other => other.clone(),
        };
        let more_channels = of_channels.iter().map(|own| own[index].clone()).collect();
        Pair { image: image.part(&pair.image, index), more_channels, mask, ..pair.clone() }
    };
    let later_pages = || (1..image.samples).map(|index| image.part(&pair.image, index)).collect();
    match (image.samples, mask.samples, plan.pages) {
        (1, 1, _) => Ok(vec![sample(0)]),
        (images, masks, _) if images == masks => {
            let group = pair.group.clone().or_else(|| {
                (!image.pages.is_empty() || hdf5::is_hdf5(&pair.image.path) && is_one_of_many)
                    .then(|| pair.name.clone())
            });
            Ok((0..images)
                .map(|index| Pair { name: format!("{}[{index}]", pair.name), group: group.clone(), ..sample(index) })
                .collect())
        }
        (images, masks, _) if image.pages.is_empty() || masks > 1 => trouble(Trouble::Counts([images, masks])),
        (.., Some(Pages::First)) => Ok(vec![sample(0)]),
        (.., Some(Pages::Channels)) if of_channels.is_empty() => {
            Ok(vec![Pair { more_channels: later_pages(), ..sample(0) }])
        }
        _ => trouble(Trouble::Pages),
    }
}

/// With each of its TIFFs as one volume.
fn stacked(pair: Pair) -> Pair {
    let mask = match pair.mask {
        MaskSource::Pixels(part) => MaskSource::Pixels(part.stacked()),
        MaskSource::Layers(layers) => {
            MaskSource::Layers(layers.into_iter().map(|(value, part)| (value, part.stacked())).collect())
        }
        other => other,
    };
    Pair {
        image: pair.image.stacked(),
        more_channels: pair.more_channels.into_iter().map(Part::stacked).collect(),
        mask,
        ..pair
    }
}

/// Replaces each pair of stacks by its samples, unless it is to be a volume.
pub fn unfold_all(found: &mut Found, plan: &Plan) {
    let as_planned = |pair: Pair| if plan.volumes().is_some() || pair.image.is_volume() { stacked(pair) } else { pair };
    let pairs = Vec::from_iter(found.pairs.drain(..).map(as_planned));
    let results: Vec<_> = pairs.par_iter().map(|pair| unfold(pair, &plan.data, pairs.len() > 3)).collect();
    let mut questions: [Option<Diagnostic>; 3] = Default::default();
    for (pair, result) in pairs.iter().zip(results) {
        let (kind, question, shapes) = match result {
            Ok(samples) => {
                found.pairs.extend(samples);
                continue;
            }
            Err((Trouble::Faults(faults), _)) => {
                found.faults.extend(faults);
                continue;
            }
            Err((Trouble::Ambiguous(options), shapes)) => (0, ambiguous(&options), shapes),
            Err((Trouble::Counts(counts), shapes)) => (1, unequal(counts), shapes),
            Err((Trouble::Pages, shapes)) => (2, pages(), shapes),
        };
        let files = [pair.image.to_string(), pair.mask.to_string()].into_iter().zip(shapes);
        questions[kind] = Some(questions[kind].take().unwrap_or(question).findings(files));
    }
    found.diagnostics.extend(questions.into_iter().flatten());
}

fn ambiguous(options: &[[Option<&str>; 2]]) -> Diagnostic {
    let question = Diagnostic::error(Code::ArrayShape, "the shapes don't tell which axis is which")
        .note("N counts samples, H rows, W columns and C channels");
    options.iter().fold(question, |question, axes| {
        let lines = ["data.image_axes", "data.mask_axes"]
            .into_iter()
            .zip(axes)
            .filter_map(|(key, axes)| Some(setting(key, (*axes)?)));
        question.fix("if this is the order, set", lines)
    })
}

fn unequal([images, masks]: [usize; 2]) -> Diagnostic {
    Diagnostic::error(Code::ArrayShape, format!("{} but {}", count(images, "image"), count(masks, "mask")))
        .note("samples are paired by position, so one that is missing shifts all after it")
        .help("save both files again from one list of names")
}

fn pages() -> Diagnostic {
    Diagnostic::error(Code::Pages, "a TIFF has several pages, and its mask has one")
        .fix("if the pages are channels of one image, set", [setting("data.pages", "channels")])
        .fix("if only the first page is the image, set", [setting("data.pages", "first")])
}
