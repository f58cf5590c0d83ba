//! Loads and stores, each checked against the one argument that its pointer came from.
//!
//! Inside a kernel, a pointer is a region's number in the top byte and an offset below it. Arithmetic keeps that byte.

use crate::Result;
use crate::memory::Allocation;
use crate::races::{Clock, Shadow};
use crate::registers::{LANES, Mask, Register, Registers, lanes_of};
use std::array::from_fn;
use std::ops::Range;

const REGION_SHIFT: u32 = 56;
/// Region 0 is that of a null pointer. The kernel's buffers follow these.
pub const PARAMETERS: usize = 1;
pub const SHARED: usize = 2;
pub const LOCAL: usize = 3;

pub fn pointer_to(region: usize) -> u64 {
    (region as u64) << REGION_SHIFT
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

/// Memory as one launch sees it.
pub struct AddressSpace<'a> {
    pub allocations: &'a mut Vec<Allocation>,
    pub regions: Vec<Region>,
    pub shadows: Vec<Shadow>,
    pub clock: Clock,
    pub is_lenient: bool,
}

pub struct Access {
    pub stores: bool,
    pub address: Register,
    /// Includes the region of the instruction's state space, if it names one.
    pub offset: u64,
    /// The bytes of each of `values`.
    pub size: usize,
    pub is_signed: bool,
    pub values: Vec<Register>,
}

impl Access {
    pub fn len(&self) -> usize {
        self.size * self.values.len()
    }

    /// `first_thread` is lane 0's number in the block.
    pub fn execute(
        &self,
        registers: &mut Registers,
        mask: Mask,
        first_thread: usize,
        space: &mut AddressSpace,
    ) -> Result<()> {
        let mut pointers = registers.get::<u64>(self.address);
        if let Register::Narrow(_) = self.address {
            // A 32-bit address wraps round.
            let region = self.offset.wrapping_add(1 << 31) >> 32 << 32;
            pointers = pointers.map(|pointer| region | u64::from((pointer as u32).wrapping_add(self.offset as u32)));
        } else {
            pointers = from_fn(|lane| pointers[lane].wrapping_add(self.offset));
        }

        // Lanes almost always share a region, and are then done together.
        let mut left = mask;
        while let Some(leader) = lanes_of(left).next() {
            let region = region_of(pointers[leader]);
            let is_shared_by_all = left == Mask::MAX && all(|lane| region_of(pointers[lane]) == region);
            let group =
                if is_shared_by_all { left } else { left & mask_where(|lane| region_of(pointers[lane]) == region) };
            // The other lanes repeat the leader, so that nothing below needs the mask.
            let pointers = match group {
                Mask::MAX => pointers,
                _ => from_fn(|lane| if group >> lane & 1 == 1 { pointers[lane] } else { pointers[leader] }),
            };
            let places = self.check(region, &pointers, group, first_thread, space)?;
            let allocation = &mut space.allocations[space.regions[region].allocation];
            match (self.stores, self.size) {
                (false, 1) => self.load::<1>(registers, group, &places, allocation),
                (false, 2) => self.load::<2>(registers, group, &places, allocation),
                (false, 4) => self.load::<4>(registers, group, &places, allocation),
                (false, _) => self.load::<8>(registers, group, &places, allocation),
                (true, 1) => self.store::<1>(registers, group, &places, allocation),
                (true, 2) => self.store::<2>(registers, group, &places, allocation),
                (true, 4) => self.store::<4>(registers, group, &places, allocation),
                (true, _) => self.store::<8>(registers, group, &places, allocation),
            }
            left &= !group;
        }
        Ok(())
    }

    /// Each lane's place in the region's allocation.
    fn check(
        &self,
        number: usize,
        pointers: &[u64; LANES],
        mask: Mask,
        first_thread: usize,
        space: &mut AddressSpace,
    ) -> Result<[usize; LANES]> {
        let region = space.regions.get(number).filter(|_| number != 0).ok_or("out of bounds: a wild pointer")?;
        let len = self.len();
        let offsets = from_fn::<_, LANES, _>(|lane| pointers[lane].wrapping_sub(pointer_to(number)) as i64);
        let blame = |fault: &str, lane: usize| {
            let Region { name, range, .. } = region;
            let thread = first_thread + lane;
            format!("{fault}: thread {thread}, {len} bytes at {} of {name}, which has {}", offsets[lane], range.len())
        };
        let first_where = |is_wrong: &dyn Fn(usize) -> bool| lanes_of(mask).find(|&lane| is_wrong(lane)).unwrap_or(0);

        let last_offset = region.range.len() as i64 - len as i64;
        let is_inside = |lane: usize| (offsets[lane] | (last_offset - offsets[lane])) >= 0;
        if !all(is_inside) {
            return Err(blame("out of bounds", first_where(&|lane| !is_inside(lane))));
        }
        let mut places: [usize; LANES] = from_fn(|lane| region.range.start + offsets[lane] as usize);
        if region.thread_stride > 0 {
            places = from_fn(|lane| places[lane] + region.thread_stride * (first_thread + lane));
        }
        let is_aligned = |lane: usize| places[lane] & (len - 1) == 0;
        if !all(is_aligned) {
            return Err(blame("misaligned", first_where(&|lane| !is_aligned(lane))));
        }
        if self.stores && !region.is_writable {
            return Err(blame("a write to a constant", mask.trailing_zeros() as usize));
        }
        if space.is_lenient {
            return Ok(places);
        }
        if let Some(shadow) = region.shadow {
            let shadow = &mut space.shadows[shadow];
            for lane in lanes_of(mask) {
                let thread = (first_thread + lane) as u32;
                let touched = match self.stores {
                    true => shadow.write(places[lane], len, thread, space.clock),
                    false => shadow.read(places[lane], len, thread, space.clock),
                };
                touched.map_err(|race| blame(race, lane))?;
            }
        }
        if !self.stores && !region.is_written {
            let written = &space.allocations[region.allocation].written;
            if let Some(lane) = lanes_of(mask).find(|&lane| written[places[lane]..][..len].contains(&false)) {
                return Err(blame("a read of unwritten memory", lane));
            }
        }
        Ok(places)
    }

    fn load<const SIZE: usize>(
        &self,
        registers: &mut Registers,
        mask: Mask,
        places: &[usize; LANES],
        from: &Allocation,
    ) {
        let spare_bits = 64 - 8 * SIZE;
        for (nth, &register) in self.values.iter().enumerate() {
            let bytes = &from.bytes[nth * SIZE..];
            let mut values = [0_u64; LANES];
            for lane in 0..LANES {
                let mut word = [0; 8];
                word[..SIZE].copy_from_slice(&bytes[places[lane]..places[lane] + SIZE]);
                values[lane] = u64::from_le_bytes(word);
            }
            if self.is_signed {
                values = values.map(|value| ((value << spare_bits) as i64 >> spare_bits) as u64);
            }
            registers.set(register, mask, values);
        }
    }

    fn store<const SIZE: usize>(
        &self,
        registers: &Registers,
        mask: Mask,
        places: &[usize; LANES],
        to: &mut Allocation,
    ) {
        for (nth, &register) in self.values.iter().enumerate() {
            let values = registers.get::<u64>(register);
            for lane in lanes_of(mask) {
                to.write(places[lane] + nth * SIZE, &values[lane].to_le_bytes()[..SIZE]);
            }
        }
    }
}

/// A pointer a little before its region still belongs to it.
fn region_of(pointer: u64) -> usize {
    (pointer.wrapping_add(1 << (REGION_SHIFT - 1)) >> REGION_SHIFT) as usize
}

#[inline(always)]
fn mask_where(holds: impl Fn(usize) -> bool) -> Mask {
    (0..LANES).fold(0, |mask, lane| mask | Mask::from(holds(lane)) << lane)
}

/// Without stopping early, so that it vectorises.
#[inline(always)]
fn all(holds: impl Fn(usize) -> bool) -> bool {
    (0..LANES).fold(true, |all, lane| all & holds(lane))
}
