//! The seeded split. It keeps groups and copies together, and depends on names, not on their order.

use super::leaks;
use super::twins::Twins;
use crate::config::Plan;
use crate::data::read::pair::Split;
use crate::data::read::survey::Sample;
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::words::count;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Sets of samples that must share a split, as a forest in which each points towards its set's first.
struct Clusters(Vec<usize>);

impl Clusters {
    fn first(&mut self, mut index: usize) -> usize {
        while self.0[index] != index {
            self.0[index] = self.0[self.0[index]];
            index = self.0[index];
        }
        index
    }

    fn join(&mut self, a: usize, b: usize) {
        let a = self.first(a);
        let b = self.first(b);
        self.0[a.max(b)] = a.min(b);
    }
}

/// Gives every sample a split. Returns whether the validation split was drawn here.
pub fn complete(samples: &mut [Sample], twins: &[Twins], has_given_fold: bool, plan: &Plan) -> bool {
    let fold = plan.data.fold.filter(|_| !has_given_fold);
    if fold.is_some() {
        // A given validation split joins what the folds are made of.
        for sample in samples.iter_mut() {
            _ = sample.pair.split.take_if(|split| *split == Split::Val);
        }
    }
    let has = |split| samples.iter().any(|sample| sample.pair.split == Some(split));
    let wanted =
        [(Split::Val, plan.data.fold.map_or(plan.data.val_fraction, |_| 0.0)), (Split::Test, plan.data.test_fraction)];
    let wanted: Vec<_> = wanted.into_iter().filter(|&(split, fraction)| !has(split) && fraction > 0.0).collect();
    for sample in samples.iter_mut() {
        _ = sample.pair.split.get_or_insert(Split::Train);
    }

    let mut clusters = Clusters((0..samples.len()).collect());
    for twins in twins {
        clusters.join(twins.first, twins.second);
    }
    let mut groups = HashMap::new();
    for (index, group) in
        samples.iter().enumerate().filter_map(|(index, sample)| Some((index, leaks::group(sample, plan)?)))
    {
        clusters.join(index, *groups.entry(group).or_insert(index));
    }
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for index in (0..samples.len()).filter(|&index| samples[index].pair.split == Some(Split::Train)) {
        members.entry(clusters.first(index)).or_default().push(index);
    }
    let mut pool: Vec<_> = members.into_values().collect();
    let lot = |index: &usize| xxh3_64_with_seed(samples[*index].pair.name.as_bytes(), plan.seed);
    // By one member's lot. The least of all their lots would favour large clusters.
    pool.sort_by_cached_key(|cluster| cluster.iter().min_by_key(|&&index| &samples[index].pair.name).map(lot));

    let total: usize = pool.iter().map(Vec::len).sum();
    for &(split, fraction) in &wanted {
        let target = (fraction * total as f64).round().max(1.0) as usize;
        let mut taken = 0;
        while taken < target && pool.len() > 1 {
            // The next that doesn't overshoot by more than it fills; for a split that is still empty, else the smallest.
            let fitting = pool.iter().rposition(|cluster| cluster.len() <= 2 * (target - taken));
            let smallest = || (0..pool.len()).min_by_key(|&index| pool[index].len()).filter(|_| taken == 0);
            let Some(chosen) = fitting.or_else(smallest) else { break };
            let cluster = pool.remove(chosen);
            taken += cluster.len();
            for index in cluster {
                samples[index].pair.split = Some(split);
            }
        }
    }
    if let Some(fold) = fold {
        // The largest first, each to the smallest fold so far.
        pool.sort_by_key(|cluster| std::cmp::Reverse(cluster.len()));
        let mut folds = vec![Vec::new(); plan.data.folds];
        for cluster in pool {
            folds.iter_mut().min_by_key(|fold| fold.len()).expect("there are folds").extend(cluster)
        }
        for &index in &folds[fold - 1] {
            samples[index].pair.split = Some(Split::Val);
        }
    }
    fold.is_some() || wanted.iter().any(|(split, _)| *split == Split::Val)
}

pub fn check(samples: &[Sample], root: &Path, plan: &Plan, diagnostics: &mut Diagnostics) {
    let of = |split| samples.iter().filter(|sample| sample.pair.split == Some(split)).count();
    if plan.data.fold.is_some() && of(Split::Train).min(of(Split::Val)) == 0 {
        let error = Diagnostic::error(
            Code::EmptySplit,
            format!("there are too few images or groups for {} folds", plan.data.folds),
        );
        diagnostics.push(error.mark(plan.origin("data.folds"), "too many").help("lower `data.folds`, or add data"));
    } else if of(Split::Train) == 0 {
        let error = Diagnostic::error(Code::EmptySplit, "the train split is empty")
            .file(std::path::absolute(root).unwrap_or_else(|_| root.into()).display())
            .note(format!("{} are in val, and {} in test", of(Split::Val), of(Split::Test)))
            .help("add a train folder or list, or point `data.root` at the one folder that has images, which Surefoot then splits");
        diagnostics.push(error);
    } else if of(Split::Val) == 0 && plan.data.val_fraction > 0.0 {
        let warning = Diagnostic::warning(Code::EmptySplit, "there is nothing to validate on")
            .note(format!("the data is {}, all from one image, stack or group", count(of(Split::Train), "sample")))
            .fix("add data; or, to train without a score and keep the last model, set", ["data.val_fraction = 0"]);
        diagnostics.push(warning);
    }
}
