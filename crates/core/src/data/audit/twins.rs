//! Finds the samples that show the same image, in time that grows with their number and not with its square.

use crate::data::read::fingerprint::{BANDS, Fingerprint, POSES, Signature, are_close};
use crate::data::read::survey::Sample;
use rayon::prelude::*;
use std::collections::{BTreeSet, HashMap};

/// How many of a crowded bucket are compared. True copies meet in other bands too.
const MOST_NEIGHBOURS: usize = 24;

/// Two samples that show the same picture, by their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Twins {
    pub first: usize,
    pub second: usize,
    pub exact: bool,
}

/// All that the search reads of an image, so that it goes through memory in order.
#[derive(Clone, Copy)]
struct Candidate {
    /// One band, which is its bucket, and then the next, which puts the closest of a crowded bucket side by side.
    key: u32,
    /// Among the distinct images.
    nth: u32,
    signature: Signature,
}

fn sorted(signatures: &[Signature], band: usize) -> Vec<Candidate> {
    let key = |signature: &Signature| u32::from(signature[band]) << 16 | u32::from(signature[(band + 1) % BANDS]);
    let mut order = Vec::from_iter(
        signatures.iter().zip(0..).map(|(signature, nth): (_, u64)| u64::from(key(signature)) << 32 | nth),
    );
    order.sort_unstable();
    let candidate = |both: u64| Candidate {
        key: (both >> 32) as u32,
        nth: both as u32,
        signature: signatures[both as u32 as usize],
    };
    order.into_iter().map(candidate).collect()
}

/// The pairs of an upright image and a posed one that share a bucket, and whose signatures are close.
fn close_pairs(upright: &[Candidate], posed: &[Candidate]) -> Vec<[u32; 2]> {
    let mut pairs = Vec::new();
    let mut place = 0;
    for own in posed {
        place += upright[place..].iter().take_while(|other| other.key < own.key).count();
        let neighbours = upright[place.saturating_sub(MOST_NEIGHBOURS / 2)..].iter().take(MOST_NEIGHBOURS);
        let in_bucket = neighbours.filter(|other| other.key >> 16 == own.key >> 16 && other.nth != own.nth);
        pairs.extend(
            in_bucket.filter(|other| are_close(&own.signature, &other.signature)).map(|other| [other.nth, own.nth]),
        );
    }
    pairs
}

pub fn find(samples: &[Sample]) -> Vec<Twins> {
    let mut twins = Vec::new();
    let mut originals = HashMap::new();
    let mut distinct: Vec<(usize, &Fingerprint)> = Vec::new();
    for (index, sample) in samples.iter().enumerate().filter(|(_, sample)| !sample.facts.image.is_constant()) {
        match *originals.entry(sample.facts.image.digest).or_insert(index) {
            first if first < index => twins.push(Twins { first, second: index, exact: true }),
            _ => distinct.extend(sample.facts.image.fingerprint.as_ref().map(|print| (index, print))),
        }
    }
    let by_pose: [Vec<Signature>; POSES] =
        std::array::from_fn(|pose| distinct.iter().map(|(_, print)| print.signatures[pose]).collect());
    let close = (0..BANDS).into_par_iter().flat_map_iter(|band| {
        let upright = sorted(&by_pose[0], band);
        let in_pose = |pose: usize| {
            close_pairs(&upright, &sorted(&by_pose[pose], band)).into_iter().map(move |pair| (pair, pose))
        };
        Vec::from_iter((0..POSES).flat_map(in_pose))
    });
    let near = close.collect::<BTreeSet<_>>().into_par_iter().filter_map(|(pair, pose)| {
        let [(first, upright), (second, posed)] = pair.map(|nth| distinct[nth as usize]);
        posed.matches(pose, upright).then(|| Twins {
            first: first.min(second),
            second: first.max(second),
            exact: false,
        })
    });
    twins.extend(near.collect::<BTreeSet<_>>());
    twins
}
