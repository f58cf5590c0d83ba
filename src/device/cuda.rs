//! Asks NVIDIA's driver what it has, before Burn does.

use super::{ReadyDevice, Unusable};

fn unusable(cause: impl Into<String>, fix: impl Into<String>) -> Unusable {
    Unusable { cause: cause.into(), fix: fix.into(), is_present: has_nvidia_card() }
}

/// From the PCI bus, so that it holds without a driver. Only Linux tells.
fn has_nvidia_card() -> bool {
    let read =
        |device: &std::fs::DirEntry, field| std::fs::read_to_string(device.path().join(field)).unwrap_or_default();
    let mut devices = std::fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten();
    devices.any(|device| read(&device, "vendor").starts_with("0x10de") && read(&device, "class").starts_with("0x03"))
}

#[cfg(not(feature = "cuda"))]
pub fn probe(_: usize) -> Result<ReadyDevice, Unusable> {
    Err(unusable("this build has no CUDA support", "build with the default features"))
}

#[cfg(feature = "cuda")]
pub fn probe(index: usize) -> Result<ReadyDevice, Unusable> {
    use cudarc::driver::result::{self as driver, device};
    use cudarc::driver::sys::CUresult;

    // SAFETY: these only try to load NVIDIA's libraries, as Burn would.
    let (has_driver, has_nvrtc) =
        unsafe { (cudarc::driver::sys::is_culib_present(), || cudarc::nvrtc::sys::is_culib_present()) };
    if !has_driver {
        return Err(unusable(
            "no NVIDIA driver was found",
            "install NVIDIA's driver; in a container, start it with `--gpus all`",
        ));
    }
    let failed = |error: driver::DriverError| match error.0 {
        CUresult::CUDA_ERROR_NO_DEVICE => {
            unusable("the NVIDIA driver sees no card", "check `nvidia-smi`, and CUDA_VISIBLE_DEVICES if it is set")
        }
        code => unusable(
            format!("the NVIDIA driver fails with {code:?}"),
            "check `nvidia-smi`; after a driver update, restart the machine",
        ),
    };
    let cards = driver::init().and_then(|()| device::get_count()).map_err(failed)?;
    let Some(ordinal) = i32::try_from(index).ok().filter(|&ordinal| ordinal < cards) else {
        return Err(unusable(format!("there is no cuda:{index}: the driver sees {cards}"), "cards are counted from 0"));
    };
    let name = device::get(ordinal).and_then(device::get_name).map_err(failed)?;
    if !has_nvrtc() {
        let fix =
            "install the CUDA 12 toolkit, or put the folder of libnvrtc.so.12 on LD_LIBRARY_PATH and set CUDA_PATH";
        return Err(Unusable { is_present: true, ..unusable("NVRTC, which compiles the kernels, was not found", fix) });
    }
    Ok(ReadyDevice::new(
        crate::ops::Engine::portable(burn::tensor::Device::cuda(index)),
        format!("cuda:{index}"),
        &name,
    ))
}
