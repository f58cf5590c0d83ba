//! Which of a TIFF's pages are samples, and which are channels, as ImageJ, OME or tifffile has described them.

use super::{Fault, is_tiff, open};
use crate::data::read::map;
use crate::data::read::pair::Plane;
use crate::limits;
use std::path::Path;
use tiff::tags::Tag;

/// Where each page is described. Thumbnails and the coarser levels of a pyramid are not pages.
pub(super) fn offsets(bytes: &[u8]) -> Result<Vec<u64>, Fault> {
    let mut decoder = open(bytes)?;
    let mut offsets = Vec::new();
    loop {
        let reduced = decoder.find_tag_unsigned::<u32>(Tag::NewSubfileType)?.is_some_and(|kind| kind & 0b101 != 0);
        offsets.extend(decoder.ifd_pointer().filter(|_| !reduced || offsets.is_empty()).map(|pointer| pointer.0));
        if !decoder.more_images() {
            return Ok(offsets);
        }
        decoder.next_image()?;
    }
}

/// A page's channel is its number, divided by `stride`, modulo `count`.
#[derive(Clone, Copy)]
struct Channels {
    count: usize,
    stride: usize,
}

impl Channels {
    /// From the axes of the pages, the fastest first.
    fn of_axes(axes: impl Iterator<Item = (char, usize)>) -> Option<Self> {
        let mut stride = 1_usize;
        for (name, count) in axes {
            if name == 'C' {
                return Some(Self { count, stride });
            }
            stride = stride.checked_mul(count)?;
        }
        None
    }
}

pub(super) fn imagej_text<'a>(description: &'a str, key: &str) -> Option<&'a str> {
    let mut lines = Some(description).filter(|text| text.starts_with("ImageJ="))?.lines();
    lines.find_map(|line| Some(line.strip_prefix(key)?.strip_prefix('=')?.trim()))
}

fn imagej_number(description: &str, key: &str) -> Option<usize> {
    imagej_text(description, key)?.parse().ok()
}

/// `bands` is how many channels each page has itself.
fn ome_channels(description: &str, bands: usize) -> Option<Channels> {
    let document = roxmltree::Document::parse(description).ok()?;
    let pixels = document.descendants().find(|node| node.has_tag_name("Pixels"))?;
    let axis = |name: char| {
        let size = pixels.attribute(format!("Size{name}").as_str()).and_then(|size| size.parse().ok()).unwrap_or(1);
        (name, if name == 'C' { size / bands } else { size })
    };
    Channels::of_axes(pixels.attribute("DimensionOrder")?.chars().skip(2).map(axis))
}

fn tifffile_channels(description: &str) -> Option<Channels> {
    #[derive(serde::Deserialize)]
    struct Shaped {
        shape: Vec<usize>,
        axes: String,
    }
    let Shaped { shape, axes } = serde_json::from_str(description).ok()?;
    let of_pages = Vec::from_iter(axes.chars().zip(shape).take_while(|(name, _)| *name != 'Y'));
    Channels::of_axes(of_pages.into_iter().rev())
}

/// Each sample's planes, one for each channel. Nothing, if the file is not a TIFF.
pub fn samples(path: &Path) -> Result<Vec<Vec<Plane>>, Fault> {
    let bytes = map(path)?;
    if !is_tiff(&bytes) {
        return Ok(vec![]);
    }
    let mut decoder = open(&bytes)?;
    let description = decoder.get_tag_ascii_string(Tag::ImageDescription).unwrap_or_default();
    let bands = decoder.find_tag_unsigned(Tag::SamplesPerPixel)?.unwrap_or(1);
    let planes = match (&offsets(&bytes)?[..], imagej_number(&description, "images")) {
        // Past 4 GB, ImageJ describes only the first, and the others follow its pixels.
        (&[offset], Some(images @ 2..=limits::FILES)) => {
            Vec::from_iter((0..images).map(|after| Plane { offset, after }))
        }
        (offsets, _) => offsets.iter().map(|&offset| Plane { offset, after: 0 }).collect(),
    };
    let channels = imagej_number(&description, "channels").map(|count| Channels { count, stride: 1 });
    let channels = channels.or_else(|| ome_channels(&description, bands)).or_else(|| tifffile_channels(&description));
    // A description can be of a whole set of files, or of pages that are stored as bands.
    let fits = |own: &Channels| {
        own.count > 1 && own.stride > 0 && planes.len().is_multiple_of(own.count.saturating_mul(own.stride))
    };
    let Channels { count, stride } = channels.filter(fits).unwrap_or(Channels { count: 1, stride: 1 });
    let firsts = (0..planes.len()).filter(|page| page / stride % count == 0);
    Ok(firsts.map(|first| (0..count).map(|channel| planes[first + channel * stride]).collect()).collect())
}
