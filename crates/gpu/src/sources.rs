//! Keeps each kernel's CUDA C++ on disk, because CubeCL takes seconds to write it all again at every start.
//!
//! `SUREFOOT_KERNEL_SOURCES` is a folder for this build's sources. crates/nvrtc-cache keeps what they compile to.

use cubecl_cpp::shared::{CompilationOptions, CppCompiler, CppSupportedFeatures};
use cubecl_cpp::target::Cuda;
use cubecl_upstream::Compiler;
use cubecl_upstream::features::Plane;
use cubecl_upstream::hash::StableHasher;
use cubecl_upstream::ir::ElemType;
use cubecl_upstream::prelude::*;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

/// `None` unless the client is a CUDA card's, of compute capability 7.0 or more: older ones pass arguments otherwise.
pub fn folder(client: &Client) -> Option<&'static Path> {
    static FOLDER: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("SUREFOOT_KERNEL_SOURCES").map(Into::into));
    FOLDER.as_deref().filter(|_| client.name() == "cuda" && client.features().plane.contains(Plane::Sync))
}

struct Source {
    entry_point: String,
    code: String,
}

impl Source {
    /// The first line has a digest of the rest, so a damaged or half-written file is written again.
    fn to_file(&self) -> String {
        let rest = format!("{}\n{}", self.entry_point, self.code);
        format!("// {:x} {rest}", StableHasher::hash_one(&rest))
    }

    fn from_file(text: &str) -> Option<Self> {
        let (first_line, code) = text.split_once('\n')?;
        let source = Self { entry_point: first_line.rsplit_once(' ')?.1.into(), code: code.into() };
        (source.to_file() == text).then_some(source)
    }

    /// With the options that cubecl-cuda would use, as far as these kernels depend on them.
    fn generate(definition: KernelDefinition) -> Option<Self> {
        let supports_features = CppSupportedFeatures { grid_constants: true, fast_math: true, ..Default::default() };
        let options = CompilationOptions { supports_features, ..Default::default() };
        let entry_point = definition.settings.kernel_name.clone();
        let kernel = CppCompiler::<Cuda>::default().compile(definition, &options).ok()?;
        let mut code = kernel.to_string();
        // CubeCL reserves no shared memory for a finished source, so that has to declare its own.
        if let Some((before, rest)) = code.split_once("extern __shared__") {
            let (declaration, after) = rest.split_once("[]")?;
            code = format!("{before}__shared__{declaration}[{}]{after}", kernel.shared_memory_size);
        }
        Some(Self { entry_point, code })
    }
}

/// A kernel that brings its source. If that can't be written, CubeCL tries for itself and reports why.
pub struct Cached<K> {
    kernel: K,
    settings: KernelSettings,
    folder: &'static Path,
    source: OnceLock<Option<Source>>,
}

impl<K: CubeKernel> Cached<K> {
    pub fn new(kernel: K, settings: KernelSettings, folder: &'static Path) -> Self {
        Self { kernel, settings, folder, source: OnceLock::new() }
    }

    fn read_or_generate(&self) -> Option<&Source> {
        let load = || {
            let path = self.folder.join(format!("{:032x}.cu", self.kernel.id().stable_hash()));
            if let Some(source) = std::fs::read_to_string(&path).ok().and_then(|text| Source::from_file(&text)) {
                return Some(source);
            }
            let source = Source::generate(self.kernel.define())?;
            // Without the file, the next start only writes the source again.
            let _ = std::fs::create_dir_all(self.folder).and_then(|()| std::fs::write(path, source.to_file()));
            Some(source)
        };
        self.source.get_or_init(load).as_ref()
    }
}

impl<K: CubeKernel> KernelMetadata for Cached<K> {
    fn name(&self) -> &'static str {
        self.kernel.name()
    }

    fn id(&self) -> KernelId {
        self.kernel.id()
    }

    fn address_type(&self) -> ElemType {
        self.kernel.address_type()
    }
}

impl<K: CubeKernel> CubeKernel for Cached<K> {
    /// Beside a source, CubeCL reads only the settings of this.
    fn define(&self) -> KernelDefinition {
        match self.read_or_generate() {
            Some(_) => KernelBuilder::new(self.settings.clone()).build(),
            None => self.kernel.define(),
        }
    }

    fn source(&self) -> Option<PrecompiledSource> {
        let Source { entry_point, code } = self.read_or_generate()?;
        let lang = CppCompiler::<Cuda>::default().lang_tag();
        Some(PrecompiledSource { source: code.clone(), entrypoint_name: entry_point.clone(), lang })
    }
}
