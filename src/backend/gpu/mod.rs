//! The fused layers on a GPU: each is a few launches, and one node in Burn's graph.

mod bridge;
mod flat;
mod layers;
mod loss;
mod plain;

pub use bridge::{FusedGpu, buffer};
pub use flat::device_update;
pub use layers::{Map, conv_norm_relu};

use super::Images;
use super::inputs::Pixels;
use surefoot_gpu::Buffer;

const _: () = assert!(crate::params::ALIGNMENT.is_multiple_of(surefoot_gpu::ALIGNMENT));

impl Images {
    fn bytes(&self) -> &[u8] {
        match &self.pixels {
            Pixels::Normalised(values) => bytemuck::cast_slice(values),
            Pixels::Bytes(bytes, _) => bytes,
        }
    }
}

impl FusedGpu {
    pub fn send_images<'a>(&self, images: &'a Images) -> &'a Buffer {
        images.sent.0.get_or_init(|| self.gpu.upload(images.bytes()))
    }

    /// Puts `next` where a recorded step reads `recorded`.
    pub fn replace_images(&self, recorded: &Images, next: &Images) {
        self.gpu.write(self.send_images(recorded), next.bytes());
    }
}
