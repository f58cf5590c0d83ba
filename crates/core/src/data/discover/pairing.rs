//! Pairs images with masks by name, never by order.

use super::roles::{self, IMAGE_WORDS, MASK_WORDS};
use super::walk::{Entry, composed, extension, without_extension};
use crate::config::{DataPlan, Plan, SidePlan};
use crate::data::read::pair::Split;
use regex::Regex;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

#[derive(Default)]
pub struct Pairing<'a> {
    pub pairs: Vec<[&'a Entry; 2]>,
    pub lone_images: Vec<&'a Entry>,
    pub lone_masks: Vec<&'a Entry>,
    /// Images with several masks.
    pub several: Vec<(&'a Entry, Vec<&'a Entry>)>,
    /// Images that share one mask, which comes last.
    pub sharing: Vec<Vec<&'a Entry>>,
    /// Other files that all claim one name.
    pub rivals: Vec<Vec<&'a Entry>>,
}

pub const SEPARATORS: [char; 4] = ['_', '-', '.', ' '];

/// `a_b`, then `a`, of `a_b_c`.
pub fn starts(stem: &str) -> impl Iterator<Item = &str> {
    stem.rmatch_indices(SEPARATORS).map(|(at, _)| &stem[..at]).filter(|start| !start.is_empty())
}

/// A name's last number, with what stands before and after it.
pub fn numbered(name: &str) -> Option<(&str, i64, &str)> {
    let end = name.rfind(|c: char| c.is_ascii_digit())? + 1;
    let before = name[..end].trim_end_matches(|c: char| c.is_ascii_digit());
    Some((before, name[before.len()..end].parse().ok().filter(|&number| number < i64::MAX / 2)?, &name[end..]))
}

fn affixes(words: &str) -> Regex {
    let pattern = format!(r"(?i)^({words})[ _.-]*|([ _.-]*({words})\d?|[ _.-]l|\.(jpe?g|png|tiff?|bmp))+$");
    Regex::new(&pattern).expect("the pattern is valid")
}

pub fn without_mask_words(stem: &str) -> String {
    static AFFIXES: LazyLock<Regex> = LazyLock::new(|| affixes(MASK_WORDS));
    AFFIXES.replace_all(stem, "").into_owned()
}

/// Without any word that says "image" or "mask".
pub fn bare_name(stem: &str) -> String {
    static AFFIXES: LazyLock<Regex> = LazyLock::new(|| {
        affixes(&format!(
            "{MASK_WORDS}|{IMAGE_WORDS}|data|(?:^|[ _.-])[xy](?:[ _.-]|$)|leftimg8bit|gtfine|gtcoarse|label(train)?ids"
        ))
    });
    // DRIVE ends an image's name in its split, and a mask's name only sometimes.
    static SPLIT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(\d)_(test|training)$").expect("the pattern is valid"));
    SPLIT.replace(&AFFIXES.replace_all(&composed(stem), "").to_lowercase(), "$1").into_owned()
}

/// Without the start and end that all share. Digits are kept: `101` is not `201`.
fn without_shared_ends(entries: &[&Entry]) -> Vec<String> {
    let stems = || entries.iter().map(|entry| entry.stem());
    let first = stems().next().unwrap_or("");
    let starts = (0..=first.len()).rev().filter_map(|len| first.get(..len));
    let start = starts.into_iter().find(|start| stems().all(|stem| stem.starts_with(start))).unwrap_or("");
    let start = start.trim_end_matches(|c: char| c.is_ascii_digit());
    let ends = (start.len()..=first.len()).filter_map(|at| first.get(at..));
    let end = ends.into_iter().find(|end| stems().all(|stem| stem[start.len()..].ends_with(end))).unwrap_or("");
    let end = end.trim_start_matches(|c: char| c.is_ascii_digit());
    stems().map(|stem| stem[start.len()..stem.len() - end.len()].into()).collect()
}

impl SidePlan {
    /// The part of the name that the pattern's `*` stands for. The pattern may leave out the extension.
    pub(super) fn starred<'a>(&self, entry: &'a Entry) -> Option<&'a str> {
        let (before, after) = self.pattern.as_ref()?;
        let ending = after[without_extension(after).len()..].trim_start_matches('.');
        let after = if ending.to_lowercase() == extension(&entry.name) { without_extension(after) } else { after };
        entry.stem().strip_prefix(before.as_str())?.strip_suffix(after)
    }
}

/// The names under which each side is matched: by the plainest rule that pairs the most.
fn names(images: &[&Entry], masks: &[&Entry], plan: &DataPlan) -> [Vec<String>; 2] {
    let each = |entries: &[&Entry], rule: fn(&str) -> String| {
        entries.iter().map(|entry| rule(entry.stem())).collect::<Vec<_>>()
    };
    if plan.images.pattern.is_some() || plan.masks.pattern.is_some() {
        let starred = |entries: &[&Entry], side: &SidePlan| {
            entries.iter().map(|entry| side.starred(entry).unwrap_or(entry.stem()).into()).collect()
        };
        return [starred(images, &plan.images), starred(masks, &plan.masks)];
    }
    let rules: [&dyn Fn() -> [Vec<String>; 2]; 4] = [
        &|| [each(images, str::to_owned), each(masks, str::to_owned)],
        &|| [each(images, str::to_owned), each(masks, without_mask_words)],
        &|| [each(images, bare_name), each(masks, bare_name)],
        &|| [without_shared_ends(images), without_shared_ends(masks)],
    ];
    let mut best = (0, rules[0]());
    for rule in rules {
        let names = rule();
        let [of_images, of_masks] = names.each_ref().map(|names| names.iter().collect::<HashSet<_>>());
        let paired = of_images.intersection(&of_masks).count();
        if paired > best.0 {
            best = (paired, names);
        }
        if best.0 == images.len().min(masks.len()) {
            break;
        }
    }
    best.1
}

/// What tells apart files of one name.
#[derive(Clone, Copy)]
struct Scope {
    split: bool,
    folders: bool,
}

/// A file's split and neutral folders, as far as a scope counts them.
type Place<'a> = (Option<Split>, Vec<&'a str>);

impl Scope {
    /// The widest first.
    const ALL: [Self; 4] = [
        Self { split: false, folders: false },
        Self { split: true, folders: false },
        Self { split: true, folders: true },
        Self { split: false, folders: true },
    ];

    fn of(self, entry: &Entry) -> Place<'_> {
        let is_neutral =
            |folder: &&str| self.folders && roles::role(folder).is_none() && Split::from_word(folder).is_none();
        (if self.split { entry.split() } else { None }, entry.folders().filter(is_neutral).collect())
    }
}

/// The images and the masks that have one name.
type Claim<'a> = [Vec<&'a Entry>; 2];

fn claims<'a>(sides: [&[&'a Entry]; 2], names: &[Vec<String>; 2], scope: Scope) -> Vec<Claim<'a>> {
    let mut claims = BTreeMap::<_, Claim>::new();
    for side in 0..2 {
        for (entry, name) in sides[side].iter().zip(&names[side]) {
            claims.entry((scope.of(entry), name)).or_default()[side].push(entry);
        }
    }
    claims.into_values().collect()
}

/// The widest scope in which each image has a name of its own and some have masks, or else the one that pairs the most.
fn best_claims<'a>(sides: [&[&'a Entry]; 2], names: &[Vec<String>; 2]) -> (Scope, Vec<Claim<'a>>) {
    let mut tried = Vec::new();
    for scope in Scope::ALL {
        let claims = claims(sides, names, scope);
        let paired = claims.iter().filter(|[images, masks]| images.len() == 1 && !masks.is_empty()).count();
        if paired > 0 && claims.iter().all(|[images, _]| images.len() <= 1) {
            return (scope, claims);
        }
        tried.push((paired, scope, claims));
    }
    let (_, scope, claims) = tried
        .into_iter()
        .max_by_key(|(paired, scope, _)| (*paired, !scope.folders, scope.split))
        .expect("there are scopes");
    (scope, claims)
}

/// Finds the one file of the other side whose name a lone file's begins with, or whose folder it shares.
struct Owners<'a> {
    scope: Scope,
    /// By their place among the claims. `None` where several have the key.
    by_name: HashMap<(Place<'a>, String), Option<usize>>,
    by_folder: HashMap<Place<'a>, Option<usize>>,
}

impl<'a> Owners<'a> {
    fn new(claims: &[Claim<'a>], side: usize, scope: Scope) -> Self {
        let mut owners = Self { scope, by_name: HashMap::new(), by_folder: HashMap::new() };
        for (place, entry) in
            claims.iter().enumerate().flat_map(|(place, claim)| claim[side].iter().map(move |&entry| (place, entry)))
        {
            let enter = |owner: &mut Option<usize>| *owner = owner.filter(|&other| other == place);
            enter(owners.by_name.entry((scope.of(entry), bare_name(entry.stem()))).or_insert(Some(place)));
            enter(owners.by_folder.entry(Scope::ALL[2].of(entry)).or_insert(Some(place)));
        }
        owners
    }

    fn of(&self, lone: &'a Entry) -> Option<usize> {
        let names = [lone.stem()].into_iter().chain(starts(lone.stem())).chain(lone.folders().next_back());
        let mut names = names.map(bare_name).filter(|name| !name.is_empty());
        let by_name = names.find_map(|name| self.by_name.get(&(self.scope.of(lone), name)));
        let case = Some(Scope::ALL[2].of(lone)).filter(|(_, folders)| !folders.is_empty());
        *by_name.or_else(|| self.by_folder.get(&case?))?
    }
}

/// Gives the lone files of `side` to their owners on the other side, if some owner then has several. One alone would be a
/// guess. Only lone masks take images, since a paired one beside them would have no tag.
fn adopt(claims: &mut [Claim], side: usize, scope: Scope, takes_single: bool) {
    let is_lone = |claim: &Claim| claim[1 - side].is_empty();
    if !claims.iter().any(|claim| is_lone(claim) && !claim[side].is_empty()) {
        return;
    }
    let owners = Owners::new(claims, 1 - side, scope);
    let mut adopted = BTreeMap::<_, Vec<_>>::new();
    for &lone in claims.iter().filter(|claim| is_lone(claim)).flat_map(|claim| &claim[side]) {
        if let Some(owner) = owners.of(lone).filter(|&owner| side == MASKS || claims[owner][IMAGES].is_empty()) {
            adopted.entry(owner).or_default().push(lone);
        }
    }
    if !takes_single && adopted.iter().all(|(&owner, new)| claims[owner][side].len() + new.len() < 2) {
        return;
    }
    let moved = HashSet::<_>::from_iter(adopted.values().flatten().map(|lone| &lone.name));
    for claim in claims.iter_mut() {
        claim[side].retain(|entry| !moved.contains(&entry.name));
    }
    for (owner, new) in adopted {
        claims[owner][side].extend(new);
    }
}

const IMAGES: usize = 0;
const MASKS: usize = 1;

pub fn pair<'a>(images: &[&'a Entry], masks: &[&'a Entry], plan: &Plan) -> Pairing<'a> {
    let options = plan.mask_options();
    let mut names = names(images, masks, &plan.data);
    for (names, offset) in names.iter_mut().zip([0, options.offset]).filter(|_| options.offset != 0) {
        for name in names {
            *name = numbered(name)
                .map_or(name.clone(), |(before, number, after)| format!("{before}{}{after}", number - offset));
        }
    }
    let (scope, mut claims) = best_claims([images, masks], &names);
    // Adoption goes by the names as they are written, which an offset contradicts.
    if options.offset == 0 {
        if masks.first().is_some_and(|mask| mask.has_pixels()) {
            adopt(&mut claims, MASKS, scope, options.files.is_some());
        }
        adopt(&mut claims, IMAGES, scope, false);
    }

    let mut pairing = Pairing::default();
    for [images, masks] in claims {
        // The same name with two extensions is a leftover, and not another object.
        let places = HashSet::<_>::from_iter(masks.iter().map(|mask| without_extension(&mask.name)));
        match (&images[..], &masks[..]) {
            (&[image], &[mask]) => pairing.pairs.push([image, mask]),
            (_, []) => pairing.lone_images.extend(images),
            ([], _) => pairing.lone_masks.extend(masks),
            (&[image], [mask, ..]) if places.len() == masks.len() && mask.has_pixels() => {
                pairing.several.push((image, masks))
            }
            (_, [_]) => pairing.sharing.push([images, masks].concat()),
            _ => pairing.rivals.push([images, masks].concat()),
        }
    }
    pairing
}
