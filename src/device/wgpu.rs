//! The adapters of Vulkan or Metal.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Adapter {
    pub name: String,
    pub driver: String,
    /// It runs on the CPU, far slower than Surefoot's own kernels do.
    pub software: bool,
    /// It has memory of its own.
    #[serde(default)]
    pub discrete: bool,
}

/// An adapter, with what tells whose card it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Located {
    #[serde(flatten)]
    pub adapter: Adapter,
    #[serde(default)]
    pub is_nvidia: bool,
    pub pci_address: Option<String>,
}

/// The fastest kind first: discrete, integrated, virtual, software.
pub fn probe() -> Vec<Adapter> {
    survey().into_iter().map(|located| located.adapter).collect()
}

pub(crate) fn survey() -> Vec<Located> {
    adapters().into_iter().map(|(located, _)| located).collect()
}

pub(super) fn open(index: usize) -> Option<burn::tensor::Device> {
    adapters().into_iter().nth(index).map(|(_, open)| open())
}

type Opener = Box<dyn FnOnce() -> burn::tensor::Device>;

#[cfg(not(feature = "wgpu"))]
fn adapters() -> Vec<(Located, Opener)> {
    vec![]
}

#[cfg(feature = "wgpu")]
fn adapters() -> Vec<(Located, Opener)> {
    use burn::tensor::{Device, DeviceKind};
    use wgpu::{AdapterInfo, Backends, DeviceType, Instance, InstanceDescriptor};

    const NVIDIA: u32 = 0x10de;
    let backends = if cfg!(target_os = "macos") { Backends::METAL } else { Backends::VULKAN };
    let instance = Instance::new(InstanceDescriptor { backends, ..InstanceDescriptor::new_without_display_handle() });
    let all: Vec<_> =
        pollster::block_on(instance.enumerate_adapters(backends)).iter().map(wgpu::Adapter::get_info).collect();
    let of_type = |wanted, kind: fn(usize) -> DeviceKind| {
        all.iter().filter(move |info| info.device_type == wanted).enumerate().map(move |(nth, info)| (info, kind(nth)))
    };
    let entry = |(info, kind): (&AdapterInfo, DeviceKind)| {
        let adapter = Adapter {
            name: info.name.clone(),
            driver: format!("{} {}", info.driver, info.driver_info),
            software: info.device_type == DeviceType::Cpu,
            discrete: info.device_type == DeviceType::DiscreteGpu,
        };
        let pci_address = Some(info.device_pci_bus_id.clone()).filter(|address| !address.is_empty());
        (
            Located { adapter, is_nvidia: info.vendor == NVIDIA, pci_address },
            Box::new(move || Device::wgpu(kind)) as Opener,
        )
    };
    of_type(DeviceType::DiscreteGpu, DeviceKind::DiscreteGpu)
        .chain(of_type(DeviceType::IntegratedGpu, DeviceKind::IntegratedGpu))
        .chain(of_type(DeviceType::VirtualGpu, DeviceKind::VirtualGpu))
        .chain(of_type(DeviceType::Cpu, |_| DeviceKind::Cpu).take(1))
        .map(entry)
        .collect()
}
