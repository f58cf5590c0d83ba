//! DICOM series with an RTSTRUCT or a SEG, which says itself what it was drawn on.

use super::Layout;
use crate::data::discover::folder::Folder;
use crate::data::discover::volumes::identity;
use crate::data::discover::walk::{Entry, Kind};
use crate::data::discover::{Convention, Found};
use crate::data::read::dicom::Identity;
use crate::data::read::pair::{MaskSource, Pair, Slice};
use crate::diagnostic::Result;
use std::collections::HashMap;

pub struct Dicom;

/// The places of the series that have each value.
fn index(identities: &[Option<Identity>], of: fn(&Identity) -> Option<&String>) -> HashMap<&String, Vec<usize>> {
    let mut index = HashMap::<_, Vec<_>>::new();
    for (nth, value) in identities.iter().enumerate().filter_map(|(nth, own)| Some((nth, of(own.as_ref()?)?))) {
        index.entry(value).or_default().push(nth);
    }
    index
}

/// The one of `candidates` that shares more of its path with `labels` than any other does.
fn nearest(labels: &Entry, candidates: &[usize], series: &[&Entry]) -> Option<usize> {
    let shared = |nth: usize| series[nth].path().iter().zip(labels.path()).take_while(|(a, b)| a == b).count();
    let most = candidates.iter().map(|&nth| shared(nth)).max()?;
    let mut best = candidates.iter().copied().filter(|&nth| shared(nth) == most);
    best.next().filter(|_| best.next().is_none())
}

impl Layout for Dicom {
    fn read(&self, folder: &Folder) -> Result<Option<Found>> {
        let images = if folder.plan.data.images.places.is_empty() { folder.entries } else { &folder.images };
        let series = Vec::from_iter(images.iter().filter(|entry| matches!(entry.part.slice, Slice::Series(_))));
        let labels = Vec::from_iter(folder.label_files(Kind::DicomLabels));
        if labels.is_empty() || series.is_empty() {
            return Ok(None);
        }
        let identities = Vec::from_iter(series.iter().map(|entry| identity(entry)));
        let by_series = index(&identities, |own| own.series.as_ref());
        let by_frame = index(&identities, |own| own.frame_of_reference.as_ref());
        let all = Vec::from_iter(0..series.len());

        let mut found = Found { convention: Convention::of_annotations("DICOM", &[]), ..Found::default() };
        let mut masks = vec![Vec::new(); series.len()];
        for file in labels {
            // Anonymising renews the ids, and not always alike.
            let named = identity(file).and_then(|own| {
                own.series.and_then(|id| by_series.get(&id)).or(own.frame_of_reference.and_then(|id| by_frame.get(&id)))
            });
            match nearest(file, named.unwrap_or(&all), &series) {
                Some(nth) => masks[nth].push(file.clone()),
                None => found.lone_masks.push(file.clone()),
            }
        }
        for (image, masks) in series.into_iter().cloned().zip(masks) {
            match &masks[..] {
                [] => found.lone_images.push(image),
                [mask] => {
                    let split = image.split();
                    found.pairs.push(Pair::new(image.name, image.part, MaskSource::Pixels(mask.part.clone()), split));
                }
                _ => found.rivals.push([vec![image], masks].concat()),
            }
        }
        let is_other = |entry: &&Entry| entry.has_pixels() && !matches!(entry.part.slice, Slice::Series(_));
        found.unused.extend(folder.entries.iter().filter(is_other).map(|entry| entry.part.to_string()));
        Ok(Some(found))
    }
}
