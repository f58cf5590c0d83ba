//! Memory as one launch sees it: a region for each of its buffers.
//!
//! Inside a kernel, a pointer is a region's number in the top byte and an offset below it. Arithmetic keeps that byte.

use crate::memory::Allocation;
use crate::races::{Clock, Shadow};
use std::ops::Range;

const REGION_SHIFT: u32 = 56;
/// Region 0 is that of a null pointer. The kernel's buffers follow these.
pub const PARAMETERS: usize = 1;
pub const SHARED: usize = 2;
pub const LOCAL: usize = 3;

pub fn pointer_to(region: usize) -> u64 {
    (region as u64) << REGION_SHIFT
}

/// A pointer a little before its region still belongs to it.
pub fn region_of(pointer: u64) -> usize {
    (pointer.wrapping_add(1 << (REGION_SHIFT - 1)) >> REGION_SHIFT) as usize
}

/// What one pointer may reach.
#[derive(Default)]
pub struct Region {
    pub name: String,
    pub allocation: usize,
    pub range: Range<usize>,
    /// Each thread has its own copy, so many bytes after the last one's.
    pub thread_stride: usize,
    pub is_writable: bool,
    /// Whether all of it was written before the launch, so that no load needs that check.
    pub is_written: bool,
    /// Set if it overlaps a region that is writable.
    pub shadow: Option<usize>,
}

pub struct AddressSpace<'a> {
    pub allocations: &'a mut Vec<Allocation>,
    pub regions: Vec<Region>,
    pub shadows: &'a mut [Shadow],
    pub clock: Clock,
    pub is_lenient: bool,
}
