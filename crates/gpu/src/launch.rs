//! The launcher that `#[cube(launch)]` uses in this crate, so that every kernel can take its source from the cache.

use cubecl_upstream::prelude::{self as upstream, Client, CubeCount, CubeKernel, KernelSettings};

/// CubeCL, but for its launcher. Its macros find it by this name.
pub mod cubecl {
    pub use cubecl_upstream::*;

    pub mod prelude {
        pub use crate::launch::KernelLauncher;
        pub use cubecl_upstream::prelude::*;
    }
}

pub struct KernelLauncher(upstream::KernelLauncher);

impl KernelLauncher {
    pub fn new(settings: KernelSettings) -> Self {
        Self(upstream::KernelLauncher::new(settings))
    }

    pub fn launch<K: CubeKernel>(self, count: CubeCount, kernel: K, client: &Client) {
        #[cfg(feature = "cuda")]
        if let Some(folder) = crate::sources::folder(client) {
            let kernel = crate::sources::Cached::new(kernel, self.0.settings.clone(), folder);
            return self.0.launch(count, kernel, client);
        }
        self.0.launch(count, kernel, client);
    }
}

impl std::ops::Deref for KernelLauncher {
    type Target = upstream::KernelLauncher;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl std::ops::DerefMut for KernelLauncher {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
