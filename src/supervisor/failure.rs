//! A worker's end, in plain words.

use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use std::process::ExitStatus;

const KILLED: &str = "the worker was killed";

/// A phrase of a raw error, with what it means and what helps.
const KNOWN: [(&[&str], Code, &str, &str); 5] = [
    (
        &[
            "out of device memory",
            "can't allocate buffer",
            "out of memory",
            "out_of_memory",
            "memory allocation of",
            // All that is left of a failed allocation, once enough kernels have been skipped for it.
            "memory location was never initialized",
        ],
        Code::Memory,
        "the device ran out of memory",
        "lower `train.batch_size` or `data.size`",
    ),
    (
        &["illegal memory access", "illegal_address", "launch_failed", "poisoned"],
        Code::DeviceFault,
        "a kernel failed on the GPU",
        "if it keeps happening, look for Xid errors in `dmesg`, and for heat or a weak power supply",
    ),
    (
        &["unsupported_ptx", "unsupported toolchain"],
        Code::NvrtcMismatch,
        "the driver refuses NVRTC's code as too new",
        "install an NVRTC that is no newer than the driver",
    ),
    (
        &["compilation error", "caused the compilation to fail"],
        Code::NvrtcMismatch,
        "a kernel doesn't compile for this device",
        "for CUDA, install another NVRTC, with its headers",
    ),
    (
        &["device lost", "devicelost", "device is lost"],
        Code::DeviceFault,
        "the driver lost the GPU",
        "close what else uses it, or update its driver",
    ),
];

pub(super) fn of_device(raw: &str) -> Diagnostic {
    known(raw).unwrap_or_else(|| {
        Diagnostic::error(Code::DeviceFault, "the device failed").note(first_line(raw)).help("run `surefoot doctor`")
    })
}

fn known(raw: &str) -> Option<Diagnostic> {
    let raw = raw.to_lowercase();
    let &(_, code, message, help) =
        KNOWN.iter().find(|(phrases, ..)| phrases.iter().any(|phrase| raw.contains(phrase)))?;
    Some(Diagnostic::error(code, message).help(help))
}

fn first_line(text: &str) -> String {
    text.lines().find(|line| !line.trim().is_empty()).unwrap_or("").chars().take(200).collect()
}

pub(crate) fn out_of_memory() -> Diagnostic {
    Diagnostic::error(Code::Memory, "Surefoot ran out of memory")
        .help("free some memory, or raise the limit that it runs under")
        .help("each thread holds one image at full size, so a lower `--threads` needs less")
}

/// Where memory is short, the system may kill a process instead of refusing it.
pub(super) fn may_be_memory(failure: &Diagnostics) -> bool {
    failure.first_error().is_some_and(|error| error.code == Code::Memory || error.message == KILLED)
}

/// Outside the GPU libraries. Burn may still be passing on a device's error.
pub fn of_panic(cause: &str) -> Diagnostic {
    if ["failed to spawn thread", "Cannot allocate memory"].iter().any(|phrase| cause.contains(phrase)) {
        return out_of_memory();
    } else if known(cause).is_some() {
        return Diagnostic::error(Code::DeviceFault, "the device failed").note(cause);
    }
    Diagnostic::error(Code::Bug, "Surefoot met a case that it doesn't handle")
        .note(first_line(cause))
        .help("please report this, with the command")
}

/// For a worker that ended without a word. `stderr` is the last of what it printed.
pub(super) fn of_exit(status: Option<ExitStatus>, stderr: &str) -> Diagnostic {
    let diagnosis = of_device(stderr);
    if diagnosis.code == Code::Memory {
        return diagnosis;
    }
    let status = status.map_or_else(String::new, |status| status.to_string());
    let (message, help) = match status.contains("SIGKILL") {
        true => {
            (KILLED, "unless someone did that, the system ran out of memory: see `dmesg`, and lower `train.batch_size`")
        }
        false => ("the worker crashed", "run `surefoot doctor`"),
    };
    Diagnostic::error(Code::Killed, message).note(status).help(help)
}
