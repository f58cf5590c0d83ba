//! Loads and stores, each checked against the one argument that its pointer came from.
//!
//! Most of a simulation's time goes here. The larger parts aren't inlined, so that each one's loops vectorise cleanly.

use crate::Result;
use crate::memory::Allocation;
use crate::regions::{AddressSpace, Region, pointer_to, region_of};
use crate::registers::{LANES, Mask, Register, Registers, lanes_of};
use std::array::from_fn;

/// A number for each lane. With 32 bits, a row takes half as many vector registers as with 64.
type Row = [u32; LANES];

/// The lanes of an access whose pointers have the same upper half.
struct Group {
    lanes: Mask,
    first_thread: usize,
    upper: u32,
    offsets: Row,
}

impl Group {
    fn pointer(&self, lane: usize) -> u64 {
        u64::from(self.upper) << 32 | u64::from(self.offsets[lane])
    }

    fn region(&self) -> usize {
        region_of(self.pointer(0))
    }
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
        let (upper, offsets) = self.pointers(registers);
        // Lanes almost always share a region, and are then done together.
        let mut left = mask;
        while let Some(leader) = lanes_of(left).next() {
            let leading = upper[leader];
            let lanes = if is_uniform(&upper) { left } else { left & lanes_with(&upper, leading) };
            // The other lanes repeat the leader, so that loops over all lanes need no mask.
            let offsets = match lanes {
                Mask::MAX => offsets,
                _ => from_fn(|lane| if lanes >> lane & 1 == 1 { offsets[lane] } else { offsets[leader] }),
            };
            let group = Group { lanes, first_thread, upper: leading, offsets };
            let places = self.places(&group, &space.regions)?;
            let is_one_place = is_uniform(&places);
            if !space.is_lenient {
                // Two threads at a place find every race that more would.
                let lanes = if is_one_place { first_two(lanes) } else { lanes };
                self.check_history(&group, lanes, &places, space)?;
            }
            let allocation = &mut space.allocations[space.regions[group.region()].allocation];
            match (self.stores, self.size) {
                (false, _) if is_one_place => self.broadcast(registers, lanes, places[0], allocation),
                (false, 1) => self.load::<1>(registers, lanes, &places, allocation),
                (false, 2) => self.load::<2>(registers, lanes, &places, allocation),
                (false, 4) => self.load::<4>(registers, lanes, &places, allocation),
                (false, _) => self.load::<8>(registers, lanes, &places, allocation),
                (true, 1) => self.store::<1>(registers, lanes, &places, allocation),
                (true, 2) => self.store::<2>(registers, lanes, &places, allocation),
                (true, 4) => self.store::<4>(registers, lanes, &places, allocation),
                (true, _) => self.store::<8>(registers, lanes, &places, allocation),
            }
            left &= !lanes;
        }
        Ok(())
    }

    /// Each lane's pointer, as its upper and lower halves.
    #[inline(never)]
    fn pointers(&self, registers: &Registers) -> (Row, Row) {
        if let Register::Narrow(_) = self.address {
            // A 32-bit address wraps round.
            let addresses = registers.get::<u32>(self.address);
            let upper = (self.offset.wrapping_add(1 << 31) >> 32) as u32;
            return ([upper; LANES], from_fn(|lane| addresses[lane].wrapping_add(self.offset as u32)));
        }
        let addresses = registers.get::<u64>(self.address);
        let pointer = |lane: usize| addresses[lane].wrapping_add(self.offset);
        (from_fn(|lane| (pointer(lane) >> 32) as u32), from_fn(|lane| pointer(lane) as u32))
    }

    /// Each lane's place in the region's allocation.
    #[inline(always)]
    fn places(&self, group: &Group, regions: &[Region]) -> Result<Row> {
        let Group { lanes, first_thread, ref offsets, .. } = *group;
        let number = group.region();
        let region = regions.get(number).filter(|_| number != 0).ok_or("out of bounds: a wild pointer")?;
        let [start, end, len] = [region.range.start, region.range.end, self.len()].map(clamped);
        let blame = |fault: &str, is_right: &dyn Fn(usize) -> bool| {
            let lane = lanes_of(lanes).find(|&lane| !is_right(lane)).unwrap_or(0);
            self.blame(fault, group, lane, region)
        };

        let is_near = u64::from(group.upper) << 32 == pointer_to(number);
        let room = if is_near { (end - start).saturating_sub(len - 1) } else { 0 };
        if offsets.iter().fold(0, |most, &offset| most.max(offset)) >= room {
            return Err(blame("out of bounds", &|lane| offsets[lane] < room));
        }
        let stride = region.thread_stride as u32;
        let places: Row = from_fn(|lane| start + offsets[lane] + stride * (first_thread + lane) as u32);
        if bits_of_any(&places) & (len - 1) != 0 {
            return Err(blame("misaligned", &move |lane| places[lane] & (len - 1) == 0));
        }
        if self.stores && !region.is_writable {
            return Err(blame("a write to a constant", &|_| false));
        }
        Ok(places)
    }

    /// Looks for a race, and for a read of what nothing wrote.
    #[inline(never)]
    fn check_history(&self, group: &Group, lanes: Mask, places: &Row, space: &mut AddressSpace) -> Result<()> {
        let region = &space.regions[group.region()];
        let len = self.len();
        if let Some(shadow) = region.shadow {
            let shadow = &mut space.shadows[shadow];
            for lane in lanes_of(lanes) {
                let thread = (group.first_thread + lane) as u32;
                let touched = match self.stores {
                    true => shadow.write(places[lane] as usize, len, thread, space.clock),
                    false => shadow.read(places[lane] as usize, len, thread, space.clock),
                };
                touched.map_err(|race| self.blame(race, group, lane, region))?;
            }
        }
        if !self.stores && !region.is_written {
            let allocation = &space.allocations[region.allocation];
            if let Some(lane) = lanes_of(lanes).find(|&lane| !allocation.is_written_at(places[lane] as usize, len)) {
                return Err(self.blame("a read of unwritten memory", group, lane, region));
            }
        }
        Ok(())
    }

    #[cold]
    fn blame(&self, fault: &str, group: &Group, lane: usize, Region { name, range, .. }: &Region) -> String {
        let thread = group.first_thread + lane;
        let offset = group.pointer(lane).wrapping_sub(pointer_to(group.region())) as i64;
        format!("{fault}: thread {thread}, {} bytes at {offset} of {name}, which has {}", self.len(), range.len())
    }

    /// A value as a register holds it.
    #[inline(always)]
    fn widened(bytes: &[u8], is_signed: bool) -> u64 {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        let value = u64::from_le_bytes(word);
        let spare_bits = 64 - 8 * bytes.len();
        if is_signed { ((value << spare_bits) as i64 >> spare_bits) as u64 } else { value }
    }

    #[inline(never)]
    fn broadcast(&self, registers: &mut Registers, mask: Mask, place: u32, from: &Allocation) {
        for (&register, bytes) in self.values.iter().zip(from.bytes[place as usize..].chunks(self.size)) {
            registers.set(register, mask, [Self::widened(bytes, self.is_signed); LANES]);
        }
    }

    #[inline(never)]
    fn load<const SIZE: usize>(&self, registers: &mut Registers, mask: Mask, places: &Row, from: &Allocation) {
        for (nth, &register) in self.values.iter().enumerate() {
            let words = from.bytes[nth * SIZE..].as_chunks::<SIZE>().0;
            // The places are checked, so the clamp changes none. It spares each lane a branch.
            let last = words.len().checked_sub(1).expect("the places are inside");
            let word = |lane: usize| &words[(places[lane] as usize / SIZE).min(last)];
            match register {
                Register::Narrow(_) if SIZE == 4 => {
                    registers.set(register, mask, from_fn(|lane| Self::widened(word(lane), false) as u32));
                }
                _ => registers.set(register, mask, from_fn(|lane| Self::widened(word(lane), self.is_signed))),
            }
        }
    }

    #[inline(never)]
    fn store<const SIZE: usize>(&self, registers: &Registers, mask: Mask, places: &Row, to: &mut Allocation) {
        for (nth, &register) in self.values.iter().enumerate() {
            let values = registers.get::<u64>(register);
            for lane in lanes_of(mask) {
                to.write(places[lane] as usize + nth * SIZE, &values[lane].to_le_bytes()[..SIZE]);
            }
        }
    }
}

fn clamped(place: usize) -> u32 {
    u32::try_from(place).unwrap_or(u32::MAX)
}

fn first_two(lanes: Mask) -> Mask {
    lanes_of(lanes).take(2).fold(0, |mask, lane| mask | 1 << lane)
}

#[cold]
fn lanes_with(row: &Row, value: u32) -> Mask {
    (0..LANES).fold(0, |mask, lane| mask | Mask::from(row[lane] == value) << lane)
}

fn bits_of_any(row: &Row) -> u32 {
    row.iter().fold(0, |bits, value| bits | value)
}

/// It treats every lane alike and never stops early, so that it vectorises.
fn is_uniform(row: &Row) -> bool {
    bits_of_any(row) == row.iter().fold(u32::MAX, |bits, value| bits & value)
}
