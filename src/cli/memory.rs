//! Running out of memory, as a diagnostic. Rust's own answer is to abort, and it has no stable hook.

use super::terminal::failure_document;
use crate::diagnostic::Diagnostics;
use crate::supervisor::out_of_memory;
use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Write, stderr, stdout};
use std::sync::{Once, OnceLock};

/// For stderr and for stdout. They are made in advance, since making them takes memory.
static LAST_WORDS: OnceLock<[String; 2]> = OnceLock::new();

/// The system's allocator. As a program's `#[global_allocator]`, it makes [`super::main_with`] report a lack of memory.
pub struct Allocator;

/// A worker doesn't call this: it aborts, and its parent tries again with less.
pub(super) fn report_failed_allocations(json: bool) {
    let failure = Diagnostics::from(out_of_memory());
    let document = failure_document(&failure);
    // Its buffer is made on first use.
    let _ = stdout().flush();
    LAST_WORDS.get_or_init(|| [format!("\n{failure}\n"), if json { format!("{document:#}\n") } else { String::new() }]);
}

#[inline]
fn checked(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        report();
    }
    memory
}

#[cold]
fn report() {
    static REPORTED: Once = Once::new();
    let Some([message, document]) = LAST_WORDS.get() else { return };
    REPORTED.call_once(|| {
        let _ = stderr().write_all(message.as_bytes());
        let _ = stdout().write_all(document.as_bytes());
        signal_hook::low_level::exit(4)
    });
}

// SAFETY: each call goes unchanged to the system's allocator, and nothing here unwinds.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        checked(unsafe { System.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(memory, layout) }
    }
}
