use super::options::DeviceOptions;
use super::terminal::Terminal;
use serde_json::json;
use std::path::Path;
use surefoot::device::python::PyTorch;
use surefoot::device::{Request, host, nvrtc};
use surefoot::diagnostic::{Diagnostics, Result};
use surefoot::ops::Isa;
use surefoot_core::words::{bytes, count};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(Args { device }: Args, terminal: &Terminal) -> Result<()> {
    let supervisor = device.supervisor(terminal)?;
    let (driver, adapters, installed) =
        (supervisor.driver(), supervisor.adapters().unwrap_or_default(), nvrtc::installed());
    let (pytorch, visible, memory) = (PyTorch::find(), std::env::var("CUDA_VISIBLE_DEVICES").ok(), host::memory());
    let disks = [Path::new("."), &supervisor.cache].map(host::disk);
    let mut diagnostics =
        Diagnostics(pytorch.iter().zip(&driver).filter_map(|(pytorch, driver)| pytorch.misfit(driver)).collect());

    let mut lines = Vec::new();
    let mut fact = |label: &str, text: String| lines.push(format!("{label:<10}{text}"));
    fact("cpu", format!("{}, {}", Isa::best().name(), count(rayon::current_num_threads(), "thread")));
    memory.iter().for_each(|memory| {
        fact("memory", format!("{} free, limited by {}", bytes(memory.free_bytes), memory.limited_by))
    });
    let [here, cache] = disks.map(|free| free.map_or_else(|| "unknown".into(), bytes));
    fact("disk", format!("{here} free here, {cache} in {}", supervisor.cache.display()));
    fact(
        "driver",
        driver
            .as_ref()
            .map_or_else(|failure| failure.0[0].message.clone(), |driver| format!("runs CUDA up to {}", driver.cuda)),
    );
    visible.iter().for_each(|visible| fact("", format!("CUDA_VISIBLE_DEVICES=\"{visible}\"")));
    for (index, card) in driver.iter().flat_map(|driver| &driver.cards).enumerate() {
        fact(
            &format!("cuda:{index}"),
            format!("{}, compute capability {}, {}", card.name, card.capability, card.memory()),
        );
    }
    for nvrtc in &installed {
        fact(
            "nvrtc",
            format!(
                "{}, {} headers, {}",
                nvrtc.version,
                if nvrtc.headers.is_some() { "with" } else { "without" },
                nvrtc.library.display()
            ),
        );
    }
    adapters
        .iter()
        .enumerate()
        .for_each(|(index, adapter)| fact(&format!("wgpu:{index}"), format!("{}, {}", adapter.name, adapter.driver)));
    if let Some(pytorch) = &pytorch {
        let build = pytorch.cuda.map_or_else(|| "the CPU".into(), |cuda| format!("CUDA {cuda}"));
        fact(
            "pytorch",
            format!(
                "{}, built for {build}{}",
                pytorch.version,
                if driver.is_ok() && diagnostics.0.is_empty() { ", which fits" } else { "" }
            ),
        );
    }

    let chosen = match device.request {
        Request::Named(target) => Ok(target),
        Request::Auto => supervisor
            .choose(Request::Auto)
            .inspect(|chosen| diagnostics.extend(chosen.warnings.0.clone()))
            .map(|chosen| chosen.target),
    };
    let candidate = chosen.and_then(|target| supervisor.candidate(target));
    // Never from the record: whoever runs this doubts the machine.
    let verdict = candidate.as_ref().map_err(Clone::clone).and_then(|candidate| supervisor.self_test(candidate));
    match (&candidate, &verdict) {
        (Ok(candidate), Ok(passed)) => {
            fact("self-test", format!("{} passed, within {:.1e}", candidate.description, passed.error));
            fact("kernels", passed.kernels.to_string());
            diagnostics.extend(passed.warnings().0.into_iter().filter(|_| device.request != Request::Auto));
        }
        _ => diagnostics.extend(verdict.as_ref().err().into_iter().flat_map(|failure| failure.0.clone())),
    }
    let self_test = candidate.ok().map(|candidate| json!({ "device": candidate.target.to_string(), "passed": verdict.is_ok(), "kernels": verdict.as_ref().ok().map(|passed| passed.kernels), "error": verdict.as_ref().ok().map(|passed| passed.error), "record": candidate.record.to_string_lossy() }));
    let document = json!({
        "ok": verdict.is_ok(),
        "cpu": { "simd": Isa::best().name(), "threads": rayon::current_num_threads() },
        "memory": memory,
        "disk": { "free_bytes": disks[0], "cache_free_bytes": disks[1] },
        "driver": driver.ok(),
        "cuda_visible_devices": visible,
        "nvrtc": installed,
        "adapters": adapters,
        "pytorch": pytorch,
        "self_test": self_test,
        "diagnostics": diagnostics,
    });
    terminal.result(&lines, &document);
    diagnostics.clone().unless_error(()).map(|()| terminal.report(&diagnostics))
}
