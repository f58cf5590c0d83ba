//! Large images, shrunk while the check has them decoded, so that the sample cache needn't decode them again.

use crate::cache::{Group, Kind};
use crate::config::{Plan, Size};
use crate::data::audit::check::{Inspection, inspect_with};
use crate::data::read::image::Image;
use crate::data::read::pair::{Pair, Split};
use crate::data::read::raster::Values;
use crate::data::read::survey::ImageFacts;
use crate::data::{Progress, stamp};
use crate::files;
use std::fs;
use std::io::Write;
use std::path::Path;
use xxhash_rust::xxh3::xxh3_64;

/// A smaller image is decoded again more quickly than it is stored.
const LEAST_SHRINKING: usize = 4;

pub(super) struct Staging<'a> {
    group: Group<'a>,
    size: Size,
}

/// As [`crate::data::inspect`], when training follows.
pub fn inspect_for_training(plan: Plan, cache: &Path, progress: &dyn Progress) -> Inspection {
    let staging = Staging::new(&plan, cache);
    inspect_with(plan, cache, progress, &|pair, image, facts| {
        if let Some(staging) = &staging {
            staging.keep(pair, image, facts);
        }
    })
}

impl<'a> Staging<'a> {
    /// `None` unless the size is known before the check, and resizing is the first thing that happens to an image.
    pub fn new(plan: &Plan, cache: &'a Path) -> Option<Self> {
        let size = plan.data.size.filter(|_| !plan.data.rescale && !plan.image_options().changes_values())?;
        Some(Self { group: Group::new(cache, Kind::Samples, stamp::digest(("staged", size))), size })
    }

    fn keep(&self, pair: &Pair, image: &Image, facts: &ImageFacts) {
        let is_large = image.size.pixels() >= LEAST_SHRINKING * self.size.pixels();
        if is_large && matches!(image.values, Values::U8(_)) && pair.split != Some(Split::Test) {
            let shrunk = image.resized(self.size);
            // Without it, the image is only decoded again.
            let _ = files::write_quickly(&self.group.path(facts.digest.into()), |file| {
                file.write_all(&xxh3_64(shrunk.values.bytes()).to_le_bytes())?;
                file.write_all(shrunk.values.bytes())
            });
        }
    }

    /// Each can be taken once.
    pub fn take(&self, facts: &ImageFacts) -> Option<Image> {
        let path = self.group.path(facts.digest.into());
        let bytes = fs::read(&path).ok()?;
        fs::remove_file(path).ok()?;
        let (checksum, values) = bytes.split_first_chunk()?;
        let ImageFacts { channels, had_alpha, orientation, .. } = *facts;
        (u64::from_le_bytes(*checksum) == xxh3_64(values) && values.len() == self.size.pixels() * channels)
            .then(|| Image { size: self.size, channels, values: Values::U8(values.into()), had_alpha, orientation })
    }
}
