//! Aligned buffers that are reused, because a fresh page costs more than the arithmetic done on it.

use memmap2::MmapMut;
use std::alloc::{Layout, handle_alloc_error};
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Bounds what is kept when shapes keep changing. A training step needs far fewer.
const MOST_IDLE: usize = 256;
const PAGE: usize = 4096;

/// Oldest first.
static IDLE: Mutex<Vec<MmapMut>> = Mutex::new(Vec::new());

fn idle() -> MutexGuard<'static, Vec<MmapMut>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Page-aligned `f32`s that return to a pool when dropped.
#[derive(Debug)]
pub struct Buffer {
    pages: Option<MmapMut>,
    len: usize,
}

impl Buffer {
    /// Holds whatever its last user left.
    pub fn dirty(len: usize) -> Self {
        let bytes = (len * size_of::<f32>()).max(1).next_multiple_of(PAGE);
        let mut buffer = Self { pages: Some(reuse(bytes).unwrap_or_else(|| map(bytes))), len };
        if cfg!(test) {
            buffer.fill(f32::NAN);
        }
        buffer
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    pub fn zeroed(len: usize) -> Self {
        let mut buffer = Self::dirty(len);
        buffer.fill(0.0);
        buffer
    }
}

/// The tightest fit, and of those the last used, which is the likeliest to be in a cache.
fn reuse(bytes: usize) -> Option<MmapMut> {
    let mut idle = idle();
    let fitting = idle.iter().enumerate().rev().filter(|(_, pages)| (bytes..=4 * bytes).contains(&pages.len()));
    let (index, _) = fitting.min_by_key(|(_, pages)| pages.len())?;
    Some(idle.remove(index))
}

fn map(bytes: usize) -> MmapMut {
    let pages = MmapMut::map_anon(bytes)
        .unwrap_or_else(|_| handle_alloc_error(Layout::from_size_align(bytes, PAGE).unwrap_or(Layout::new::<u8>())));
    // Only a hint: without huge pages the kernels are a little slower.
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    pages
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut idle = idle();
        if idle.len() == MOST_IDLE {
            idle.remove(0);
        }
        idle.extend(self.pages.take());
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        self.pages.as_deref().map_or(&[], |bytes| &bytemuck::cast_slice(bytes)[..self.len])
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        self.pages.as_deref_mut().map_or(&mut [], |bytes| &mut bytemuck::cast_slice_mut(bytes)[..self.len])
    }
}
