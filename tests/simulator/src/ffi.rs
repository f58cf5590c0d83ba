//! What the stand-in driver calls when it is built with `-DEXECUTES`. A fault is printed, and comes back as `false` or null.

use crate::Result;
use crate::kernel::Kernel;
use crate::launch::{Argument, Launch};
use crate::memory::Memory;
use crate::planted::plant;
use crate::signature::Signature;
use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::slice;
use std::sync::{LazyLock, Mutex, MutexGuard};

pub struct Module {
    kernel: Kernel,
    signature: Signature,
}

fn memory() -> MutexGuard<'static, Memory> {
    static MEMORY: LazyLock<Mutex<Memory>> = LazyLock::new(Mutex::default);
    MEMORY.lock().expect("a panic here ends the process")
}

fn reported<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|fault| eprintln!("simulator: {fault}")).ok()
}

#[unsafe(no_mangle)]
extern "C" fn simulator_allocate(size: usize) -> u64 {
    memory().allocate(size)
}

/// Returns the size.
#[unsafe(no_mangle)]
extern "C" fn simulator_free(address: u64) -> usize {
    reported(memory().free(address)).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn simulator_write(to: u64, from: *const u8, len: usize) -> bool {
    // SAFETY: the driver's caller has so many bytes there.
    let bytes = unsafe { slice::from_raw_parts(from, len) };
    reported(memory().write(to, bytes)).is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn simulator_read(to: *mut u8, from: u64, len: usize) -> bool {
    // SAFETY: the driver's caller has room for so many bytes there.
    let copy = |bytes: &[u8]| unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), len) };
    reported(memory().read(from, len).map(copy)).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn simulator_copy(to: u64, from: u64, len: usize) -> bool {
    reported(memory().copy(to, from, len)).is_some()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn simulator_load(ptx: *const c_char) -> Option<Box<Module>> {
    // SAFETY: PTX is a C string.
    let ptx = unsafe { CStr::from_ptr(ptx) }.to_string_lossy();
    reported(load(&ptx)).map(Box::new)
}

fn load(ptx: &str) -> Result<Module> {
    let mut kernel = Kernel::new(ptx)?;
    let signature = Signature::new(ptx).ok_or(format!("{} has no readable C++ signature", kernel.name))?;
    let is_chosen = kernel.name.contains(&std::env::var("SIMULATOR_PLANT_IN").unwrap_or_default());
    if let Some(fault) = std::env::var("SIMULATOR_PLANT").ok().filter(|_| is_chosen) {
        plant(&fault, &mut kernel)?;
    }
    Ok(Module { kernel, signature })
}

/// 0 past the last.
#[unsafe(no_mangle)]
extern "C" fn simulator_parameter_size(module: &Module, nth: usize) -> usize {
    module.kernel.parameters.get(nth).map_or(0, |parameter| parameter.len())
}

/// # Safety
/// `parameters` must have a pointer to each of the kernel's.
unsafe fn arguments(Module { kernel, signature }: &Module, parameters: *const *const u8) -> Vec<Argument> {
    // SAFETY: the caller's promise.
    let value = |nth: usize| unsafe { slice::from_raw_parts(*parameters.add(nth), kernel.parameters[nth].len()) };
    signature.arguments(&Vec::from_iter((0..kernel.parameters.len()).map(value)))
}

/// Of a launch's buffers. One that also holds the place of an unused argument counts once.
#[unsafe(no_mangle)]
unsafe extern "C" fn simulator_bytes(module: &Module, parameters: *const *const u8) -> usize {
    let mut lengths = HashMap::new();
    // SAFETY: the driver's caller passes a pointer to each of the kernel's parameters.
    for argument in unsafe { arguments(module, parameters) } {
        if let Argument::Buffer { address, len: Some(len), .. } = argument {
            lengths.entry(address).or_insert(len);
        }
    }
    lengths.values().sum()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn simulator_launch(
    module @ Module { kernel, .. }: &Module,
    grid: &[u32; 3],
    block: &[u32; 3],
    dynamic_shared_size: u32,
    parameters: *const *const u8,
) -> bool {
    if std::env::var_os("SIMULATOR_IDLE").is_some() {
        return true;
    }
    let launch = Launch {
        kernel,
        grid: *grid,
        block: *block,
        dynamic_shared_size: dynamic_shared_size as usize,
        // SAFETY: the driver's caller passes a pointer to each of the kernel's parameters.
        arguments: unsafe { arguments(module, parameters) },
        is_lenient: std::env::var_os("SIMULATOR_LENIENT").is_some(),
    };
    reported(launch.run(&mut memory()).map_err(|fault| format!("{}, {fault}", kernel.name))).is_some()
}
