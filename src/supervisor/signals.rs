//! Ctrl-C, SIGTERM and SIGHUP ask for a checkpoint and a stop.

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Once};

/// However often it comes: a terminal signals the worker as well as the parent, and only the parent counts.
pub(super) fn set_on_termination(stop: &Arc<AtomicBool>) {
    // A signal that can't be caught ends the process, and the last checkpoint stands.
    for signal in [SIGINT, SIGTERM] {
        let _ = flag::register(signal, stop.clone());
    }
    #[cfg(unix)]
    {
        use signal_hook::consts::SIGHUP;
        let _ = (!is_ignored(SIGHUP)).then(|| flag::register(SIGHUP, stop.clone()));
    }
    survive_file_size_limit();
}

/// A file past `ulimit -f` then fails to be written, like one on a full disk, instead of ending the process.
pub fn survive_file_size_limit() {
    #[cfg(unix)]
    let _ = flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
}

/// Under `nohup`, a hang-up must go on meaning nothing.
#[cfg(unix)]
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|ignored| ignored >> (signal - 1) & 1 == 1)
}

/// For the parent: the first signal sets `stop`, and a Ctrl-C after that exits at once with 130.
pub fn stop_on_signals(stop: &Arc<AtomicBool>) {
    // Handlers run in turn, so a second pair would take the first Ctrl-C for the second.
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let _ = flag::register_conditional_shutdown(SIGINT, 130, stop.clone());
        set_on_termination(stop);
    });
}

/// Has a `train` save and exit. Without signals it is ended, and its last checkpoint stands.
pub(crate) fn ask_to_stop(child: &mut std::process::Child) {
    if matches!(child.try_wait(), Ok(None)) {
        #[cfg(unix)]
        // SAFETY: `kill` takes no pointers, and a child that hasn't been waited for still owns its id.
        unsafe {
            libc::kill(child.id() as i32, SIGTERM)
        };
        #[cfg(not(unix))]
        let _ = child.kill();
    }
}
