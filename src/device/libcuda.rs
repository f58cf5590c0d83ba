//! The calls into NVIDIA's driver that a probe makes.

use super::Version;
use super::cuda::{Driver, Gpu, ONLY_A_STUB, Survey};
use crate::diagnostic::{Code, Diagnostic, Result};
use cudarc::driver::result::{self as driver, DriverError, device, primary_ctx};
use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute as Attribute, CUresult};

type Answer<T> = std::result::Result<T, DriverError>;

pub fn open(index: usize) -> Option<burn::tensor::Device> {
    Some(burn::tensor::Device::cuda(index))
}

pub fn survey() -> Result<Survey> {
    // SAFETY: this only tries to load NVIDIA's library, as Burn would.
    if !unsafe { sys::is_culib_present() } {
        let error = Diagnostic::error(Code::NoDriver, "no NVIDIA driver was found");
        return Err(error.help("install NVIDIA's driver; in a container, start it with `--gpus all`").into());
    }
    let mut version = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().and_then(|()| driver::init()).map_err(explain)?;
    let cuda = Version(version as u32 / 1000, version as u32 % 1000 / 10);

    let mut survey = Survey { driver: Driver { cuda, cards: vec![] }, addresses: vec![], faults: vec![] };
    for ordinal in 0..device::get_count().map_err(explain)? {
        let address = device::get(ordinal).and_then(pci_address).ok();
        let card = device::get(ordinal).and_then(|handle| card(handle, address.as_deref()));
        survey.addresses.push(address);
        survey.faults.push(card.as_ref().err().map(|error| format!("{:?}", error.0)));
        survey.driver.cards.push(card.unwrap_or_else(|_| Gpu {
            name: "card that doesn't answer".into(),
            capability: Version(0, 0),
            total_bytes: 0,
            free_bytes: 0,
            holders: vec![],
        }));
    }
    Ok(survey)
}

fn explain(error: DriverError) -> Diagnostic {
    match (error.0, std::env::var("CUDA_VISIBLE_DEVICES")) {
        (CUresult::CUDA_ERROR_STUB_LIBRARY, _) => Diagnostic::error(Code::NoDriver, ONLY_A_STUB)
            .note("that libcuda.so is only for linking, and usually lies in a folder named `stubs`")
            .help("install NVIDIA's driver; in a container, start it with `--gpus all`")
            .help("if it is installed, take the stub's folder out of /etc/ld.so.conf.d"),
        (CUresult::CUDA_ERROR_NO_DEVICE, Ok(visible)) => {
            Diagnostic::error(Code::HiddenCard, format!("CUDA_VISIBLE_DEVICES=\"{visible}\" hides every card"))
                .help("run `unset CUDA_VISIBLE_DEVICES`; under Slurm, ask for a card with `--gres=gpu:1`")
        }
        (CUresult::CUDA_ERROR_NO_DEVICE, _) => Diagnostic::error(Code::HiddenCard, "the NVIDIA driver sees no card")
            .help("check `nvidia-smi`; a container needs `--gpus all`, and a Slurm job `--gres=gpu:1`"),
        (code, _) => Diagnostic::error(Code::DeviceFault, format!("the NVIDIA driver fails with {code:?}"))
            .help("check `nvidia-smi`; after a driver update, restart the machine"),
    }
}

fn pci_address(card: CUdevice) -> Answer<String> {
    let mut address = [0_u8; 32];
    // SAFETY: `card` came from the driver, and `address` is that long.
    unsafe { sys::cuDeviceGetPCIBusId(address.as_mut_ptr().cast(), 32, card) }.result()?;
    Ok(String::from_utf8_lossy(&address).trim_end_matches('\0').into())
}

fn free_bytes(card: CUdevice) -> Answer<usize> {
    // SAFETY: `card` came from the driver, and the context is released after its one use.
    let memory = unsafe {
        primary_ctx::retain(card).and_then(|context| {
            let memory = driver::ctx::set_current(context).and_then(|()| driver::mem_get_info());
            primary_ctx::release(card).and(memory)
        })
    };
    match memory {
        Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY | CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE)) => Ok(0),
        memory => Ok(memory?.0),
    }
}

fn card(card: CUdevice, address: Option<&str>) -> Answer<Gpu> {
    // SAFETY: `card` came from the driver.
    let attribute = |attribute| unsafe { device::get_attribute(card, attribute) };
    let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    Ok(Gpu {
        name: device::get_name(card)?,
        capability: Version(major as u32, minor as u32),
        // SAFETY: `card` came from the driver.
        total_bytes: unsafe { device::total_mem(card) }? as u64,
        free_bytes: free_bytes(card)? as u64,
        holders: address.map(holders).unwrap_or_default(),
    })
}

fn holders(address: &str) -> Vec<String> {
    let query = ["--query-compute-apps=pid,used_memory,process_name", "--format=csv,noheader", "-i", address];
    let output =
        std::process::Command::new("nvidia-smi").args(query).output().map(|output| output.stdout).unwrap_or_default();
    let describe = |line: &str| match line.splitn(3, ", ").collect::<Vec<_>>()[..] {
        [pid, memory, name] if pid != std::process::id().to_string() => {
            Some(format!("{name} (process {pid}, {memory})"))
        }
        _ => None,
    };
    String::from_utf8_lossy(&output).lines().filter_map(describe).collect()
}
