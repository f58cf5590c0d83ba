//! The card's memory, which knows of each byte whether anything has written it.

use crate::Result;
use crate::races::Shadow;
use std::collections::HashMap;
use std::ops::Range;

/// An address is its allocation's number, above an offset of so many bits.
const OFFSET_BITS: u32 = 36;

#[derive(Default)]
pub struct Allocation {
    pub bytes: Vec<u8>,
    pub written: Vec<bool>,
}

impl Allocation {
    /// The host gives it pages only as they are touched.
    pub fn new(size: usize) -> Self {
        Self { bytes: vec![0; size], written: vec![false; size] }
    }

    #[inline(always)]
    pub fn write(&mut self, start: usize, bytes: &[u8]) {
        self.bytes[start..][..bytes.len()].copy_from_slice(bytes);
        self.written[start..][..bytes.len()].fill(true);
    }

    /// For the few bytes of one access.
    #[inline(always)]
    pub fn is_written_at(&self, start: usize, len: usize) -> bool {
        let written = &self.written[start..][..len];
        match written.as_chunks::<4>() {
            (words, []) => words.iter().all(|word| *word == [true; 4]),
            _ => !written.contains(&false),
        }
    }

    pub fn is_written(&self, range: Range<usize>) -> bool {
        self.written[range].chunks(256).all(|chunk| chunk.iter().fold(true, |all, &one| all & one))
    }
}

#[derive(Default)]
pub struct Memory {
    pub allocations: Vec<Allocation>,
    /// Kept between launches, because fresh pages from the host cost more than many a kernel.
    pub shadows: Vec<Shadow>,
    /// Places in `allocations`, by the allocations' numbers.
    live: HashMap<u64, usize>,
}

impl Memory {
    pub fn allocate(&mut self, size: usize) -> u64 {
        self.allocations.push(Allocation::new(size));
        let number = self.allocations.len() as u64;
        self.live.insert(number, self.allocations.len() - 1);
        number << OFFSET_BITS
    }

    /// Returns its size.
    pub fn free(&mut self, address: u64) -> Result<usize> {
        let index = self.live.remove(&(address >> OFFSET_BITS)).ok_or("a free of what isn't allocated")?;
        Ok(std::mem::take(&mut self.allocations[index]).bytes.len())
    }

    /// The allocation's index, and `len` bytes from `address` on, or without a length all that follow.
    pub fn find(&self, address: u64, len: Option<usize>) -> Result<(usize, Range<usize>)> {
        let &index = self.live.get(&(address >> OFFSET_BITS)).ok_or(format!("{address:#x} isn't allocated"))?;
        let size = self.allocations[index].bytes.len();
        let start = (address % (1 << OFFSET_BITS)) as usize;
        let end = len.map_or(size, |len| start + len);
        if start > end || end > size {
            return Err(format!("out of bounds: bytes {start} to {end} of an allocation of {size}"));
        }
        Ok((index, start..end))
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let (index, range) = self.find(address, Some(bytes.len()))?;
        self.allocations[index].write(range.start, bytes);
        Ok(())
    }

    /// What was unwritten stays so.
    pub fn copy(&mut self, to: u64, from: u64, len: usize) -> Result<()> {
        let (source, from) = self.find(from, Some(len))?;
        let (target, to) = self.find(to, Some(len))?;
        let bytes = self.allocations[source].bytes[from.clone()].to_vec();
        let written = self.allocations[source].written[from].to_vec();
        self.allocations[target].bytes[to.clone()].copy_from_slice(&bytes);
        self.allocations[target].written[to].copy_from_slice(&written);
        Ok(())
    }

    /// The host may read what nothing wrote, as it does a row's padding.
    pub fn read(&self, address: u64, len: usize) -> Result<&[u8]> {
        let (index, range) = self.find(address, Some(len))?;
        Ok(&self.allocations[index].bytes[range])
    }
}
