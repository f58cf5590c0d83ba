//! Finds the adapters of Vulkan, Metal or DirectX 12.

use super::{ReadyDevice, Unusable};

#[cfg(not(feature = "wgpu"))]
pub fn probe(_: usize, _: bool) -> Result<ReadyDevice, Unusable> {
    Err(Unusable {
        cause: "this build has no wgpu support".into(),
        fix: "build with the default features".into(),
        is_present: false,
    })
}

/// Adapters are numbered from the fastest kind: discrete, integrated, virtual, and then software if that is allowed.
#[cfg(feature = "wgpu")]
pub fn probe(index: usize, allow_software: bool) -> Result<ReadyDevice, Unusable> {
    use burn::tensor::{Device, DeviceKind};
    use wgpu::{Backends, DeviceType, Instance, InstanceDescriptor};

    let backends = if cfg!(target_os = "macos") { Backends::METAL } else { Backends::VULKAN };
    let instance = Instance::new(InstanceDescriptor { backends, ..InstanceDescriptor::new_without_display_handle() });
    let adapters: Vec<_> =
        pollster::block_on(instance.enumerate_adapters(backends)).iter().map(wgpu::Adapter::get_info).collect();
    let of_type = |wanted, kind: fn(usize) -> DeviceKind| {
        adapters
            .iter()
            .filter(move |adapter| adapter.device_type == wanted)
            .enumerate()
            .map(move |(nth, adapter)| (kind(nth), adapter))
    };
    let usable: Vec<_> = of_type(DeviceType::DiscreteGpu, DeviceKind::DiscreteGpu)
        .chain(of_type(DeviceType::IntegratedGpu, DeviceKind::IntegratedGpu))
        .chain(of_type(DeviceType::VirtualGpu, DeviceKind::VirtualGpu))
        .chain(of_type(DeviceType::Cpu, |_| DeviceKind::Cpu).take(allow_software.into()))
        .collect();
    let (kind, adapter) = usable.get(index).ok_or_else(|| {
        let names = usable.iter().enumerate().map(|(index, (_, adapter))| format!("wgpu:{index} ({})", adapter.name));
        let (cause, fix) = match usable.len() {
            0 => ("no Vulkan or Metal adapter was found".into(), "install the graphics card's Vulkan driver".into()),
            _ => (format!("there is no wgpu:{index}"), format!("there is {}", surefoot_core::words::list(names))),
        };
        Unusable { cause, fix, is_present: false }
    })?;
    Ok(ReadyDevice::new(
        crate::ops::Engine::portable(Device::wgpu(kind.clone())),
        format!("wgpu:{index}"),
        &adapter.name,
    ))
}
