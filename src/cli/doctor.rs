use super::options::DeviceOptions;
use super::terminal::Terminal;
use crate::api::{MachineReport, SelfTestReport, Session};
use crate::diagnostic::Result;
use serde_json::{Value, json};
use surefoot_core::words::{bytes, count};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    device: DeviceOptions,
}

pub fn run(Args { device }: Args, session: Session, terminal: &Terminal) -> Result<()> {
    let report = device.apply(session).doctor();
    terminal.result(&lines(&report), &document(&report));
    terminal.report_unless_error(report.diagnostics)
}

fn lines(report: &MachineReport) -> Vec<String> {
    let mut lines = Vec::new();
    let mut fact = |label: &str, text: String| lines.push(format!("{label:<10}{text}"));
    fact("cpu", format!("{}, {}", report.simd, count(report.threads, "thread")));
    if let Some(memory) = &report.memory {
        fact("memory", format!("{} free, limited by {}", bytes(memory.free_bytes), memory.limited_by));
    }
    let [here, cache] =
        [report.free_disk_bytes, report.free_cache_bytes].map(|free| free.map_or("unknown".into(), bytes));
    fact("disk", format!("{here} free here, {cache} in {}", report.cache.display()));
    match &report.driver {
        Ok(driver) => fact("driver", format!("runs CUDA up to {}", driver.cuda)),
        Err(failure) => fact("driver", failure.0[0].message.clone()),
    }
    if let Some(visible) = &report.cuda_visible_devices {
        fact("", format!("CUDA_VISIBLE_DEVICES=\"{visible}\""));
    }
    for (index, card) in report.driver.iter().flat_map(|driver| &driver.cards).enumerate() {
        fact(
            &format!("cuda:{index}"),
            format!("{}, compute capability {}, {}", card.name, card.capability, card.memory()),
        );
    }
    for nvrtc in &report.nvrtc {
        let headers = if nvrtc.headers.is_some() { "with" } else { "without" };
        fact("nvrtc", format!("{}, {headers} headers, {}", nvrtc.version, nvrtc.library.display()));
    }
    for (index, adapter) in report.adapters.iter().enumerate() {
        fact(&format!("wgpu:{index}"), format!("{}, {}", adapter.name, adapter.driver));
    }
    if let Some(pytorch) = &report.pytorch {
        let build = pytorch.cuda.map_or("the CPU".into(), |cuda| format!("CUDA {cuda}"));
        let verdict = if report.pytorch_fits { ", which fits" } else { "" };
        fact("pytorch", format!("{}, built for {build}{verdict}", pytorch.version));
    }
    if let Some(SelfTestReport { description, passed: Some((kernels, error)), .. }) = &report.self_test {
        fact("self-test", format!("{description} passed, within {error:.1e}"));
        fact("kernels", kernels.to_string());
    }
    lines
}

fn document(report: &MachineReport) -> Value {
    let self_test = report.self_test.as_ref().map(|test| {
        let (kernels, error) = test.passed.unzip();
        json!({
            "device": test.target.to_string(),
            "passed": test.passed.is_some(),
            "kernels": kernels,
            "error": error,
            "record": test.record.to_string_lossy(),
        })
    });
    json!({
        "ok": report.diagnostics.first_error().is_none(),
        "cpu": { "simd": report.simd, "threads": report.threads },
        "memory": report.memory,
        "disk": { "free_bytes": report.free_disk_bytes, "cache_free_bytes": report.free_cache_bytes },
        "driver": report.driver.as_ref().ok(),
        "cuda_visible_devices": report.cuda_visible_devices,
        "nvrtc": report.nvrtc,
        "adapters": report.adapters,
        "pytorch": report.pytorch,
        "self_test": self_test,
        "diagnostics": report.diagnostics,
    })
}
