//! Builds crates/nvrtc-cache as a shared library, which the binary carries and lays out for its CUDA workers.

use std::env;
use std::path::Path;
use std::process::Command;

const SOURCE: &str = "crates/nvrtc-cache/src/lib.rs";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    if env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args([SOURCE, "--edition=2024", "--crate-type=cdylib", "--crate-name=nvrtc", "-O", "-Cstrip=symbols"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg("--target").arg(env::var("TARGET")?).arg("-o").arg(Path::new(&env::var("OUT_DIR")?).join("libnvrtc.so"));
    if rustc.status()?.success() { Ok(()) } else { Err(format!("rustc failed on {SOURCE}").into()) }
}
