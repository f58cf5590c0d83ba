//! Tiles that overlap, and frames that follow each other, across splits. They are looked for among neighbours by name.

use super::quantile;
use super::twins::Twins;
use crate::data::read::pair::Split;
use crate::data::read::survey::Sample;
use crate::diagnostic::{Code, Diagnostic};
use crate::words::count;
use rayon::prelude::*;
use std::collections::HashSet;

/// So many pairs are compared.
const MOST: usize = 256;

/// A name as text and numbers, so that 9 comes before 10.
fn natural(name: &str) -> Vec<(u64, &[u8])> {
    let pieces = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let number = |piece: &[u8]| str::from_utf8(piece).ok()?.parse().ok();
    pieces.map(|piece| number(piece).map_or((0, piece), |number| (number, &[][..]))).collect()
}

pub fn check(
    samples: &[Sample],
    twins: &[Twins],
    split: impl Fn(&Sample) -> Option<Split> + Sync,
) -> Option<Diagnostic> {
    let copies = HashSet::<_>::from_iter(twins.iter().flat_map(|twins| [twins.first, twins.second]));
    let is_comparable = |nth: &usize| !copies.contains(nth) && samples[*nth].facts.image.fingerprint.is_some();
    let mut order = Vec::from_iter((0..samples.len()).filter(is_comparable).map(|nth| &samples[nth]));
    order.par_sort_by_cached_key(|&sample| natural(sample.pair.name.rsplit('/').next().unwrap_or_default()));
    let across = Vec::from_iter((1..order.len()).filter(|&nth| split(order[nth - 1]) != split(order[nth])));
    let compared = Vec::from_iter(across.iter().copied().step_by(across.len().div_ceil(MOST).max(1)));

    let overlap = |first: usize, second: usize| {
        let [first, second] = [first, second % order.len()].map(|nth| order[nth].facts.image.fingerprint.as_ref());
        first
            .zip(second)
            .map(|(first, second)| first.best_overlap(second))
            .expect("only those with a fingerprint are here")
    };
    let overlaps: Vec<_> =
        compared.par_iter().map(|&nth| [overlap(nth - 1, nth), overlap(nth, nth + order.len() / 2)]).collect();
    // Aligned scans and a fixed camera make all images alike, however far apart they are.
    let usual_in_place = quantile(overlaps.iter().map(|[_, distant]| distant.in_place as f32), 0.9);
    let usual_moved = quantile(overlaps.iter().map(|[_, distant]| distant.moved as f32), 0.9);
    let mut findings = Vec::new();
    for (&nth, [near, _]) in compared.iter().zip(&overlaps) {
        let how = if near.moved as f32 > (usual_moved + 0.15).max(0.8) {
            "overlaps"
        } else if near.in_place as f32 > (usual_in_place + 0.25).max(0.6) {
            "is much like"
        } else {
            continue;
        };
        let [own, other] =
            [order[nth], order[nth - 1]].map(|sample| (&sample.pair.image, sample.pair.split.map_or("", Split::name)));
        findings.push((own.0, format!("in {}, {how} {} in {}", own.1, other.0, other.1)));
    }
    (findings.len() >= 3 && 4 * findings.len() >= compared.len()).then(|| {
        Diagnostic::warning(Code::Groups, "overlapping tiles or neighbouring frames seem to lie in different splits")
            .note(format!("{} of {} across splits are so", findings.len(), count(compared.len(), "pair")))
            .note("the score will be better than on new scenes")
            .findings(findings)
            .help("split by scene, with folders or lists, or with a `data.group` that takes the scene from each name")
    })
}
