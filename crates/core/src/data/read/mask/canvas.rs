//! Classes painted over each other. Each pixel remembers all that claim it.

use super::{Encoding, Mask};
use crate::config::{MaskValue, Overlaps, Size};
use crate::data::read::fault::Fault;
use std::collections::HashMap;
use std::ops::Range;

/// LabelMe's name for what is left out of the loss.
pub const IGNORE_NAME: &str = "__ignore__";

pub struct Canvas {
    pub size: Size,
    /// Each pixel's place in `stacks`.
    ids: Vec<u32>,
    /// Categories, from the lowest.
    stacks: Vec<Vec<MaskValue>>,
    places: HashMap<Vec<MaskValue>, u32>,
    brush: MaskValue,
    /// What this brush has made of each stack so far.
    painted: HashMap<u32, u32>,
}

impl Canvas {
    pub fn new(size: Size) -> Self {
        let stacks = vec![vec![]];
        let places = HashMap::from([(vec![], 0)]);
        Self { size, ids: vec![0; size.pixels()], stacks, places, brush: MaskValue::whole(0), painted: HashMap::new() }
    }

    pub fn take_brush(&mut self, value: &MaskValue) {
        self.brush = value.clone();
        self.painted.clear();
    }

    /// Only categories overlap. The background and what is ignored replace them, and are replaced.
    fn over(&mut self, id: u32) -> u32 {
        let is_category = |value: &MaskValue| matches!(value, MaskValue::Name(name) if &**name != IGNORE_NAME);
        *self.painted.entry(id).or_insert_with(|| {
            let mut stack = self.stacks[id as usize].clone();
            stack.retain(|below| *below != self.brush && is_category(below) && is_category(&self.brush));
            stack.push(self.brush.clone());
            *self.places.entry(stack).or_insert_with_key(|stack| {
                self.stacks.push(stack.clone());
                self.stacks.len() as u32 - 1
            })
        })
    }

    pub fn paint(&mut self, pixels: Range<usize>) {
        let mut start = pixels.start;
        while start < pixels.end {
            let below = self.ids[start];
            let end = start + super::run_length(&self.ids[start..pixels.end], below);
            let id = self.over(below);
            self.ids[start..end].fill(id);
            start = end;
        }
    }

    pub fn paint_where(&mut self, wanted: impl Iterator<Item = bool>) {
        for (pixel, _) in wanted.enumerate().filter(|(_, is_wanted)| *is_wanted) {
            self.paint(pixel..pixel + 1);
        }
    }

    pub fn into_mask(mut self, encoding: Encoding, overlaps: &Overlaps) -> Result<Mask, Fault> {
        let value = |stack: &Vec<MaskValue>| {
            let first = match overlaps {
                Overlaps::Kept => return MaskValue::joined(stack),
                Overlaps::Precedence(names) => {
                    names.iter().find_map(|name| stack.iter().find(|own| own.to_string() == *name))
                }
                Overlaps::Topmost => None,
            };
            first.or(stack.last()).cloned().unwrap_or(MaskValue::whole(0))
        };
        let values = Vec::from_iter(self.stacks.iter().map(value));
        let mut firsts = HashMap::new();
        let first = Vec::from_iter((0..).zip(&values).map(|(id, value)| *firsts.entry(value).or_insert(id)));
        let mut contested = 0;
        for id in &mut self.ids {
            contested += u64::from(self.stacks[*id as usize].len() > 1);
            *id = first[*id as usize];
        }
        let mut mask = Mask::from_keys(self.size, &self.ids, encoding, |id: u32| values[id as usize].clone())?;
        mask.doubts.contested = contested;
        Ok(mask)
    }
}
