//! What a model remembers of its training images and its parents'. It holds no name.

use crate::config::Size;
use crate::data::audit::check::median_size;
use crate::data::{CheckedDataset, Image, Sample, Split};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    digests: BTreeSet<String>,
    /// Of images with three channels. `None` if some are grey and some aren't.
    in_colour: Option<bool>,
    pub median_size: Size,
    most_pixels: usize,
    /// The longer side over the shorter.
    most_elongated: f64,
}

fn digest(sample: &Sample) -> String {
    format!("{:016x}", sample.facts.image.digest)
}

fn elongation(Size { height, width }: Size) -> f64 {
    height.max(width) as f64 / height.min(width) as f64
}

impl Provenance {
    pub fn of(data: &CheckedDataset) -> Self {
        let images = || data.split(Split::Train).map(|sample| &sample.facts.image);
        let grey = images().filter(|image| image.means.iter().all(|mean| *mean == image.means[0])).count();
        let in_colour = match images().count() {
            _ if data.reading().channels != 3 => None,
            all if grey == all => Some(false),
            all => (20 * grey < all).then_some(true),
        };
        Self {
            digests: data.split(Split::Train).map(digest).collect(),
            in_colour,
            median_size: median_size(&data.samples),
            most_pixels: images().map(|image| image.size.pixels()).max().unwrap_or(1),
            most_elongated: images().map(|image| elongation(image.size)).fold(1.0, f64::max),
        }
    }

    pub fn after(mut self, parent: &Self) -> Self {
        self.digests.extend(parent.digests.iter().cloned());
        Self {
            in_colour: self.in_colour.filter(|_| self.in_colour == parent.in_colour),
            most_pixels: self.most_pixels.max(parent.most_pixels),
            most_elongated: self.most_elongated.max(parent.most_elongated),
            ..self
        }
    }

    pub fn has(&self, sample: &Sample) -> bool {
        self.digests.contains(&digest(sample))
    }

    /// "grey" or "in colour", if the training images were the other.
    pub fn unfamiliar_colour(&self, image: &Image) -> Option<&'static str> {
        let has_hue =
            |pixel: usize| (1..3).any(|channel| image.values.get(3 * pixel + channel) != image.values.get(3 * pixel));
        let trained_in_colour = self.in_colour?;
        let pixels = image.size.pixels();
        let in_colour = image.channels == 3 && (0..pixels).step_by(1 + pixels / 4099).any(has_hue);
        (in_colour != trained_in_colour).then_some(if in_colour { "in colour" } else { "grey" })
    }

    /// Whether an image of this size may show far more than any training image did.
    pub fn is_wider(&self, size: Size) -> bool {
        size.pixels() >= self.most_pixels.saturating_mul(4) || elongation(size) >= 2.0 * self.most_elongated
    }
}
