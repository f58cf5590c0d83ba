//! What the words in a file's or folder's name say about it.

use crate::data::read::pair::Split;
use regex::Regex;
use std::sync::LazyLock;

pub const MASK_WORDS: &str = "masks?|labell?ed|labels?|annotations?|annots?|anns?|ground[ _-]?truths?|truths?|gts?|segmentations?|segs?\
                              |manual|trimaps?|targets?|lbls?";
pub const IMAGE_WORDS: &str = "images?|imgs?|photos?|frames?|inputs?";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Image,
    Mask,
}

/// Lower-case words: `JPEGImages` has two, and so have `trainannot` and `mask2`.
pub fn words(name: &str) -> Vec<String> {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"JPEG|PNG|\p{Lu}?\p{Ll}+|\p{Lu}+|\d+|\p{Lo}+").expect("the pattern is valid"));
    let mut words = Vec::new();
    for word in WORD.find_iter(name).map(|word| word.as_str().to_lowercase()) {
        let glued = (3..word.len()).find_map(|at| {
            word.split_at_checked(at)
                .filter(|(start, rest)| Split::from_word(start).is_some() && word_role(rest).is_some())
        });
        match glued {
            Some((split, role)) => words.extend([split.into(), role.into()]),
            None => words.push(word),
        }
    }
    words
}

pub fn word_role(word: &str) -> Option<Role> {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [(MASK_WORDS, 'y'), (IMAGE_WORDS, 'x')]
            .map(|(words, letter)| Regex::new(&format!("^({words}|{letter})$")).expect("the pattern is valid"))
    });
    PATTERNS.iter().zip([Role::Mask, Role::Image]).find_map(|(pattern, role)| pattern.is_match(word).then_some(role))
}

/// `mask_images` holds masks.
pub fn role(name: &str) -> Option<Role> {
    let roles: Vec<_> = words(name).iter().filter_map(|word| word_role(word)).collect();
    if roles.contains(&Role::Mask) { Some(Role::Mask) } else { roles.first().copied() }
}

/// The one split that a name speaks of.
pub fn split(name: &str) -> Option<Split> {
    let words = words(name);
    // Alone, `tr` and `ts` are too short to mean anything.
    let has_role = words.iter().any(|word| word_role(word).is_some());
    let mut splits = words.iter().filter(|word| word.len() > 2 || has_role).filter_map(|word| Split::from_word(word));
    splits.next().filter(|&first| splits.all(|other| other == first))
}
