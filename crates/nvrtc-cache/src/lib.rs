//! A `libnvrtc.so` that stands in front of the real one, and keeps its output on disk. CubeCL's own cache would bring a whole
//! database into the build. It also asks for C++17, which Burn's kernels need and NVRTC 11 doesn't assume.
//!
//! `SUREFOOT_NVRTC` is the real library, and `SUREFOOT_NVRTC_CACHE` a folder for that library's results. With
//! `SUREFOOT_NVRTC_OUTPUT=cubin` it hands over the cubin in place of the PTX, which a driver older than NVRTC refuses.

#![cfg(target_os = "linux")]
#![expect(clippy::missing_safety_doc, reason = "each function has the contract of its namesake in NVRTC")]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::{env, fs};

const SUCCESS: c_int = 0;
const COMPILATION_FAILED: c_int = 6;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

pub struct Program {
    source: CString,
    /// The output or, after a failure, the log. It ends in a NUL.
    result: Vec<u8>,
}

/// Calls a function of the real NVRTC, if it has it.
macro_rules! real {
    ($library:expr, $name:literal, $($argument:expr => $type:ty),*) => {
        std::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($type),*) -> c_int>>(dlsym($library, $name.as_ptr()))
            .map(|function| function($($argument),*))
    };
}

/// The PTX or the cubin, or else the compiler's log.
fn compile(source: &CStr, options: &[&CStr], as_cubin: bool) -> Option<Result<Vec<u8>, Vec<u8>>> {
    const NOW: c_int = 2;
    let path = CString::new(env::var_os("SUREFOOT_NVRTC")?.into_vec()).ok()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let mut program = null_mut::<c_void>();
    let mut len = 1_usize;
    type Text = *const c_char;
    // SAFETY: the signatures are those of nvrtc.h, all strings end in a NUL, and the buffer has the size that NVRTC gave.
    unsafe {
        let nvrtc = Some(dlopen(path.as_ptr(), NOW)).filter(|library| !library.is_null())?;
        real!(nvrtc, c"nvrtcCreateProgram", &mut program => *mut *mut c_void, source.as_ptr() => Text, null() => Text, 0 => c_int, null() => *const Text, null() => *const Text)
            .filter(|&status| status == SUCCESS)?;
        let status = real!(nvrtc, c"nvrtcCompileProgram", program => *mut c_void, options.len() as c_int => c_int, options.as_ptr() => *const Text)?;
        let result = if status == SUCCESS && as_cubin {
            real!(nvrtc, c"nvrtcGetCUBINSize", program => *mut c_void, &mut len => *mut usize)?;
            let mut cubin = vec![0; len + 1];
            real!(nvrtc, c"nvrtcGetCUBIN", program => *mut c_void, cubin.as_mut_ptr() => *mut u8)?;
            Ok(cubin)
        } else if status == SUCCESS {
            real!(nvrtc, c"nvrtcGetPTXSize", program => *mut c_void, &mut len => *mut usize)?;
            let mut ptx = vec![0; len];
            real!(nvrtc, c"nvrtcGetPTX", program => *mut c_void, ptx.as_mut_ptr() => *mut u8)?;
            Ok(ptx)
        } else {
            real!(nvrtc, c"nvrtcGetProgramLogSize", program => *mut c_void, &mut len => *mut usize)?;
            let mut log = vec![0; len];
            real!(nvrtc, c"nvrtcGetProgramLog", program => *mut c_void, log.as_mut_ptr() => *mut u8)?;
            Err(log)
        };
        real!(nvrtc, c"nvrtcDestroyProgram", &mut program => *mut *mut c_void);
        Some(result)
    }
}

fn digest(parts: &[&[u8]]) -> String {
    let mut hasher = DefaultHasher::new();
    for part in parts {
        hasher.write(part);
    }
    format!("{:016x}", hasher.finish())
}

/// A file holds a digest of the request and the output, then the output, so a damaged or half-written one is compiled again.
fn cached(source: &CStr, options: &[&CStr]) -> Result<Vec<u8>, Vec<u8>> {
    let request: Vec<u8> = options.iter().chain([&source]).flat_map(|text| text.to_bytes_with_nul()).copied().collect();
    let as_cubin = env::var_os("SUREFOOT_NVRTC_OUTPUT").is_some_and(|kind| kind == "cubin");
    let name = digest(&[&request]) + if as_cubin { ".cubin" } else { ".ptx" };
    let path = env::var_os("SUREFOOT_NVRTC_CACHE").map(|folder| PathBuf::from(folder).join(name));
    let kept = path.as_ref().and_then(|path| fs::read(path).ok()).unwrap_or_default();
    if let Some((_, ptx)) = kept.split_at_checked(16).filter(|(sum, ptx)| *sum == digest(&[&request, ptx]).as_bytes()) {
        return Ok(ptx.into());
    }
    let ptx = compile(source, options, as_cubin).unwrap_or_else(|| Err(b"NVRTC can't be loaded\0".into()))?;
    // Without the file, the next start only compiles again.
    let _ = path.map(|path| fs::write(path, [digest(&[&request, &ptx]).as_bytes(), &ptx].concat()));
    Ok(ptx)
}

/// Headers are never passed this way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvrtcCreateProgram(program: &mut *mut Program, source: *const c_char) -> c_int {
    // SAFETY: the caller passes a C string.
    *program = Box::into_raw(Box::new(Program { source: unsafe { CStr::from_ptr(source) }.into(), result: vec![0] }));
    SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvrtcCompileProgram(
    program: &mut Program,
    count: c_int,
    options: *const *const c_char,
) -> c_int {
    // SAFETY: the caller passes so many C strings.
    let given = (0..count as usize).map(|index| unsafe { CStr::from_ptr(*options.add(index)) });
    let result = cached(&program.source, &Vec::from_iter(given.chain([c"--std=c++17"])));
    let status = if result.is_ok() { SUCCESS } else { COMPILATION_FAILED };
    let (Ok(text) | Err(text)) = result;
    program.result = text;
    status
}

#[unsafe(no_mangle)]
pub extern "C" fn nvrtcGetPTXSize(program: &Program, len: &mut usize) -> c_int {
    *len = program.result.len();
    SUCCESS
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvrtcGetPTX(program: &Program, to: *mut u8) -> c_int {
    // SAFETY: the caller asked for the size, and made room.
    unsafe { to.copy_from_nonoverlapping(program.result.as_ptr(), program.result.len()) };
    SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn nvrtcGetProgramLogSize(program: &Program, len: &mut usize) -> c_int {
    nvrtcGetPTXSize(program, len)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvrtcGetProgramLog(program: &Program, to: *mut u8) -> c_int {
    // SAFETY: the same contract.
    unsafe { nvrtcGetPTX(program, to) }
}
