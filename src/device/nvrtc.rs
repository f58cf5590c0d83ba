//! Finds NVRTC, the compiler that Burn's CUDA kernels need at run time, wherever people have one.

use super::{Version, python};
use serde::Serialize;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, io};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Nvrtc {
    pub version: Version,
    pub library: PathBuf,
    /// The folder whose `include` has cuda_runtime.h.
    pub headers: Option<PathBuf>,
}

/// The paths that `pattern` matches under `folder`.
pub(super) fn matching(folder: &Path, pattern: &str) -> impl Iterator<Item = PathBuf> + use<> {
    glob::glob(&format!("{}/{pattern}", glob::Pattern::escape(&folder.to_string_lossy())))
        .into_iter()
        .flatten()
        .flatten()
}

pub(crate) fn library_path() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default())
        .filter(|folder| folder != Path::new(""))
        .collect()
}

/// Where [`install_command`] puts NVIDIA's wheels.
fn own_wheels() -> PathBuf {
    let folder = crate::data::default_cache().join("nvidia-wheels");
    std::path::absolute(&folder).unwrap_or(folder)
}

/// With CUDA_PATH set, only that toolkit is considered beside the user's environments.
pub fn installed() -> Vec<Nvrtc> {
    let chosen: Vec<_> = ["CUDA_PATH", "CUDA_HOME"].iter().filter_map(env::var_os).map(PathBuf::from).collect();
    let system = matching(Path::new("/usr/local"), "cuda*").chain(["/opt/cuda", "/usr"].map(PathBuf::from));
    let toolkits = if chosen.is_empty() { system.collect() } else { chosen };
    let prefixes = toolkits.into_iter().chain(python::prefixes());
    let of_prefix = |prefix: PathBuf| {
        ["lib64", "lib", "lib/*-linux-gnu", "targets/*/lib", "bin", "bin/x64"]
            .into_iter()
            .flat_map(move |lib| matching(&prefix, lib))
    };
    let sites = python::site_packages().into_iter().chain(python::other_site_packages()).chain([own_wheels()]);
    let wheels = sites.flat_map(|site| matching(&site, "nvidia/cu*/lib"));

    let mut found = Vec::<Nvrtc>::new();
    for nvrtc in
        prefixes.flat_map(of_prefix).chain(wheels).chain(library_path()).filter_map(|folder| in_folder(&folder))
    {
        if found.iter().all(|known| known.library != nvrtc.library) {
            found.push(nvrtc);
        }
    }
    found
}

/// The version is read from a file's name, so that nothing has to be loaded.
fn in_folder(folder: &Path) -> Option<Nvrtc> {
    let ending = |pattern: &str| {
        let names = matching(folder, pattern)
            .filter_map(|path| Some(path.file_name()?.to_str()?.strip_prefix(pattern.split('*').next()?)?.to_owned()));
        names.collect::<Vec<_>>()
    };
    let (version, library) = if cfg!(windows) {
        let digits: u32 = ending("nvrtc-builtins64_*.dll").first()?.trim_end_matches(".dll").parse().ok()?;
        (Version(digits / 10, digits % 10), matching(folder, "nvrtc64_*_0.dll").next()?)
    } else {
        let version = ending("libnvrtc-builtins.so.*").iter().filter_map(|ending| Version::parse(ending)).max()?;
        (version, matching(folder, &format!("libnvrtc.so.{}*", version.0)).next()?)
    };
    // A toolkit keeps its headers above the library, and a wheel in a package beside it.
    let places =
        folder.ancestors().skip(1).take(2).flat_map(|above| {
            [above.into(), above.join("cuda_runtime")].into_iter().chain(matching(above, "targets/*"))
        });
    let headers = places.into_iter().find(|place: &PathBuf| place.join("include/cuda_runtime.h").exists());
    Some(Nvrtc { version, library: library.canonicalize().ok()?, headers })
}

/// The compute capabilities that an NVRTC says it compiles for. This loads it, so it is for a worker.
#[cfg(feature = "cuda")]
pub(crate) fn supported_capabilities(library: &Path) -> Option<Vec<Version>> {
    type Query = unsafe extern "C" fn(*mut std::ffi::c_int) -> std::ffi::c_int;
    // SAFETY: it is NVIDIA's library, both signatures are those of nvrtc.h, and the list has the length that it gave.
    unsafe {
        let nvrtc = libloading::Library::new(library).ok()?;
        let mut count = 0;
        let counted = nvrtc.get::<Query>(b"nvrtcGetNumSupportedArchs").ok()?(&mut count);
        let mut numbers = vec![0; usize::try_from(count).ok().filter(|_| counted == 0)?];
        let listed = nvrtc.get::<Query>(b"nvrtcGetSupportedArchs").ok()?(numbers.as_mut_ptr());
        (listed == 0).then(|| numbers.iter().map(|&number| Version(number as u32 / 10, number as u32 % 10)).collect())
    }
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn supported_capabilities(_: &Path) -> Option<Vec<Version>> {
    None
}

impl Nvrtc {
    /// The variables under which Burn uses this NVRTC. On Linux it does so through crates/nvrtc-cache, which is laid out
    /// in `cache` under the name that Burn asks for.
    pub fn environment(&self, cache: &Path) -> io::Result<Vec<(&'static str, OsString)>> {
        self.environment_for(self.version, library_path(), cache)
    }

    /// As [`Self::environment`], for a driver of this version that is found with `search_path`.
    #[cfg(target_os = "linux")]
    pub(crate) fn environment_for(
        &self,
        driver: Version,
        search_path: Vec<PathBuf>,
        cache: &Path,
    ) -> io::Result<Vec<(&'static str, OsString)>> {
        const FRONT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libnvrtc.so"));
        let identity = format!("{self:?} {:?}", self.library.metadata()?.modified().ok());
        let name = format!("nvrtc-{:016x}", xxhash_rust::xxh3::xxh3_64(&[identity.as_bytes(), FRONT].concat()));
        let folder = std::path::absolute(cache)?.join(name);
        if !std::fs::read(folder.join("libnvrtc.so")).is_ok_and(|found| found == FRONT) {
            surefoot_core::files::write(&folder.join("libnvrtc.so"), FRONT)?;
        }
        // Its own folder goes last: a conda environment's other libraries must not shadow the system's.
        let folders = [folder.clone()].into_iter().chain(search_path).chain(self.library.parent().map(Into::into));
        Ok(vec![
            ("LD_LIBRARY_PATH", env::join_paths(folders).map_err(io::Error::other)?),
            ("CUDA_PATH", self.headers.clone().unwrap_or_default().into()),
            ("SUREFOOT_NVRTC", self.library.clone().into()),
            ("SUREFOOT_NVRTC_CACHE", folder.into()),
            ("SUREFOOT_NVRTC_OUTPUT", if self.version > driver { "cubin" } else { "ptx" }.into()),
        ])
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn environment_for(
        &self,
        _: Version,
        _: Vec<PathBuf>,
        _: &Path,
    ) -> io::Result<Vec<(&'static str, OsString)>> {
        let others = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&others).chain(self.library.parent().map(Into::into));
        Ok(vec![
            ("PATH", env::join_paths(folders).map_err(io::Error::other)?),
            ("CUDA_PATH", self.headers.clone().unwrap_or_default().into()),
        ])
    }
}

/// Installs NVIDIA's wheels of the driver's own NVRTC, into a folder of Surefoot's. In a Python environment they would
/// replace the CUDA runtime that its PyTorch needs.
pub fn install_command(driver: Version) -> String {
    // The wheels of CUDA 12 serve later drivers too.
    let wheels = if driver.0 > 12 { "cu12".into() } else { format!("cu{0}<{0}.{1}", driver.0, driver.1 + 1) };
    let folder = surefoot_core::words::shell_word(own_wheels());
    format!("pip install 'nvidia-cuda-nvrtc-{wheels}' 'nvidia-cuda-runtime-{wheels}' --upgrade --target {folder}")
}
