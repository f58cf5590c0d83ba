//! A cache file of records, each with its key and its checksum. A pack is never changed: new samples get a new one.

use crate::cache;
use crate::data::stamp;
use bytemuck::{Pod, Zeroable};
use memmap2::Mmap;
use rayon::prelude::*;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use xxhash_rust::xxh3::xxh3_64;

/// The digests of an image and of its mask.
pub type Key = [u64; 2];

/// Where a record is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Slot {
    pub key: Key,
    start: u64,
    len: u64,
    checksum: u64,
}

/// The records, then their slots, then the number of slots and the checksum of those.
pub struct Pack {
    pub path: PathBuf,
    pub slots: Vec<Slot>,
    bytes: Mmap,
    /// Keeps it in the cache.
    file: File,
    last_write: Option<(u64, SystemTime)>,
}

impl Pack {
    /// Fails if the slots are damaged. The records are yet to be checked.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = cache::take_into_use(path)?;
        let last_write = stamp::last_write(&file);
        // SAFETY: Surefoot never changes a pack once it has its name. Whoever else does is found out by `is_untouched`.
        let bytes = unsafe { Mmap::map(&file)? };
        let slots = read_slots(&bytes).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { path: path.into(), slots, bytes, file, last_write })
    }

    pub fn record(&self, slot: &Slot) -> &[u8] {
        &self.bytes[slot.start as usize..][..slot.len as usize]
    }

    pub fn are_sound(&self, slots: &[Slot]) -> bool {
        slots.par_iter().all(|slot| xxh3_64(self.record(slot)) == slot.checksum)
    }

    /// Whether nothing has written to it since it was opened.
    pub fn is_untouched(&self) -> bool {
        stamp::last_write(&self.file) == self.last_write
    }
}

fn read_slots(bytes: &[u8]) -> Option<Vec<Slot>> {
    let (rest, end) = bytes.split_last_chunk::<16>()?;
    let [count, checksum]: [u64; 2] = bytemuck::pod_read_unaligned(end);
    let records_len = rest.len().checked_sub(usize::try_from(count).ok()?.checked_mul(size_of::<Slot>())?)?;
    let table = Some(&rest[records_len..]).filter(|table| xxh3_64(table) == checksum)?;
    let slots: Vec<Slot> = bytemuck::pod_collect_to_vec(table);
    (slots.last().map(|last| last.start + last.len) == Some(records_len as u64)).then_some(slots)
}

pub struct PackWriter<'a> {
    file: &'a mut File,
    slots: Vec<Slot>,
}

impl<'a> PackWriter<'a> {
    pub fn new(file: &'a mut File) -> Self {
        Self { file, slots: Vec::new() }
    }

    pub fn add(&mut self, key: Key, record: &[u8]) -> io::Result<()> {
        let start = self.slots.last().map_or(0, |last| last.start + last.len);
        self.slots.push(Slot { key, start, len: record.len() as u64, checksum: xxh3_64(record) });
        self.file.write_all(record)
    }

    pub fn finish(self) -> io::Result<()> {
        let table = bytemuck::cast_slice(&self.slots);
        self.file.write_all(table)?;
        self.file.write_all(bytemuck::bytes_of(&[self.slots.len() as u64, xxh3_64(table)]))
    }
}
