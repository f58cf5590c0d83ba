//! Launches each kernel of the layers alone, on small whole numbers, and compares it with plain loops on the host.
//!
//! Such numbers are exact in bf16, and their sums in f32 in any order. So a result may be off by its last rounding alone.

mod conv;
mod host;
mod norm;
mod pointwise;

use crate::buffers::{Arithmetic, Buffer, Features, Gpu, Map};
use crate::norm::Moments;
use host::{HostFeatures, HostMap};

/// Of a value that is stored in bf16: one step of its 8 bits.
const BF16_ROUNDING: f32 = 1.0 / 128.0;
/// Of the largest expected value: what sums of squares, roots and quotients lose in f32.
const F32_ROUNDING: f32 = 2e-5;

pub enum Failure {
    /// The device's raw error.
    Device(String),
    /// `error` is a share of the largest expected value.
    Wrong { what: String, error: f32 },
}

type Result<T = ()> = std::result::Result<T, Failure>;

/// What is tested besides the UNet's kernels, and up to how many groups a tile has.
#[derive(Clone, Copy)]
pub struct Scope {
    pub widest_tile: usize,
    pub resnet: bool,
    pub convnext: bool,
    pub group_norm: bool,
    pub volumes: bool,
}

struct Tester<'a> {
    gpu: &'a Gpu,
    alive: &'a dyn Fn(),
    largest_error: f32,
}

impl Gpu {
    /// The largest error, as a share of the largest expected value. `alive` is called after each kernel.
    pub fn self_test(&self, scope: Scope, alive: &dyn Fn()) -> Result<f32> {
        let Scope { widest_tile, resnet, convnext, group_norm, volumes } = scope;
        let mut tester = Tester { gpu: self, alive, largest_error: 0.0 };
        tester.transfers()?;
        tester.max_pool()?;
        tester.sums()?;
        tester.norm(1, true)?;
        if group_norm {
            tester.norm(5, true)?;
        }
        if volumes {
            tester.planes()?;
        }
        if resnet {
            tester.norm(1, false)?;
            tester.add_relu()?;
            tester.overlapping_pool()?;
        }
        for tile in [1, 2, 4].into_iter().filter(|&tile| tile <= widest_tile) {
            tester.unet_convolutions(tile)?;
            if resnet {
                tester.resnet_convolutions(tile)?;
            }
            if convnext {
                tester.convnext_convolutions(tile)?;
            }
            if resnet || convnext || volumes {
                tester.convolution_beside_encoder(tile)?;
            }
        }
        Ok(tester.largest_error)
    }
}

impl Tester<'_> {
    fn stored_size(&self) -> usize {
        if self.gpu.arithmetic == Arithmetic::Bf16 { 2 } else { 4 }
    }

    fn upload_floats(&self, values: &[f32]) -> Buffer {
        self.gpu.upload(&Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes())))
    }

    /// A bf16 is the upper half of an f32.
    fn upload(&self, map: &HostMap) -> Map {
        let size = self.stored_size();
        let bytes = map.values.iter().flat_map(|value| value.to_le_bytes().into_iter().skip(4 - size));
        let words = self.gpu.upload(&Vec::from_iter(bytes));
        Map { values: Buffer::new(words.handle, map.values.len(), size), layout: map.layout }
    }

    fn upload_features(&self, features: &HostFeatures) -> Features {
        Features {
            raw: self.upload(&features.raw),
            norm: features.is_raw.then(|| self.upload_floats(&features.table())),
        }
    }

    /// With the rounding of the device's own values.
    fn download_map(&self, map: &Map) -> Result<HostMap> {
        Ok(HostMap { layout: map.layout, values: self.download(&map.values, self.stored_size())? })
    }

    fn expect_sums(&mut self, what: &str, found: Option<Moments>, expected: &[f32]) -> Result {
        let mut totals = vec![0.0; expected.len()];
        for (index, part) in self.download(&found.expect("they were asked for").0, 4)?.into_iter().enumerate() {
            totals[index % expected.len()] += part;
        }
        // Apart, because the sums of squares dwarf the sums.
        for nth in 0..2 {
            let half = |pairs: &[f32]| Vec::from_iter(pairs.chunks(4).skip(nth).step_by(2).flatten().copied());
            self.compare(what, &half(&totals), &half(expected), 0.0)?;
        }
        Ok(())
    }

    fn download(&self, buffer: &Buffer, size: usize) -> Result<Vec<f32>> {
        let bytes = self.gpu.client.read_one(buffer.handle.clone());
        let bytes = bytes.map_err(|error| Failure::Device(format!("{error}\n{error:?}")))?;
        let value = |stored: &[u8]| {
            let mut word = [0; 4];
            word[4 - size..].copy_from_slice(stored);
            f32::from_le_bytes(word)
        };
        Ok(bytes.chunks_exact(size).take(buffer.len()).map(value).collect())
    }

    /// The channels that pad it are compared too.
    fn expect_map(&mut self, what: &str, found: &Map, expected: &HostMap) -> Result {
        let rounding = if self.stored_size() == 2 { BF16_ROUNDING } else { 0.0 };
        let found = self.download(&found.values, self.stored_size())?;
        self.compare(what, &found, &expected.values, rounding)
    }

    fn expect_floats(&mut self, what: &str, found: &Buffer, expected: &[f32]) -> Result {
        let found = self.download(found, 4)?;
        self.compare(what, &found, expected, 0.0)
    }

    fn compare(&mut self, what: &str, found: &[f32], expected: &[f32], rounding: f32) -> Result {
        assert_eq!(found.len(), expected.len(), "{what}");
        (self.alive)();
        let scale = expected.iter().fold(0.0_f32, |largest, value| largest.max(value.abs()));
        let mut is_right = true;
        let mut error = 0.0;
        for (found, expected) in found.iter().zip(expected) {
            let apart = (found - expected).abs();
            is_right &= apart <= rounding * expected.abs() + F32_ROUNDING * scale;
            error = std::cmp::max_by(error, apart / scale, f32::total_cmp);
        }
        self.largest_error = self.largest_error.max(error);
        if is_right { Ok(()) } else { Err(Failure::Wrong { what: what.into(), error }) }
    }
}
