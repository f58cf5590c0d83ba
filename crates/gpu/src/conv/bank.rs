//! All of a network's filters, packed for the convolutions in one launch, and their gradients, added up in one more.
//!
//! A cube has 16×16 weights of one tap, and finds its layer in a table.

use crate::buffers::{Buffer, GROUP, Gpu, Quad, THREADS, cube};
use crate::launch::cubecl;
use crate::reduce::cube_sum;
use cubecl::prelude::*;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// One layer's weights: `[small channels, large channels, taps]`.
#[derive(Clone, Copy, Debug)]
pub struct FilterShape {
    /// Among the flat weights.
    pub start: usize,
    pub small: usize,
    /// Of the first large map, and of any that is joined to it.
    pub large: [usize; 2],
    pub taps: usize,
}

impl FilterShape {
    /// Each map's channels are padded to whole groups.
    fn packed_len(self) -> usize {
        let padded = |channels: usize| channels.next_multiple_of(GROUP);
        self.taps * padded(self.small) * (padded(self.large[0]) + padded(self.large[1]))
    }
}

#[derive(Clone)]
pub struct FilterBank {
    pub(super) gpu: Gpu,
    shapes: Arc<[FilterShape]>,
    down: Buffer,
    up: Buffer,
    parts: Arc<Mutex<Parts>>,
}

impl std::fmt::Debug for FilterBank {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.shapes.fmt(f)
    }
}

/// The partial sums of the gradients.
struct Parts {
    /// Of each layer.
    counts: Vec<usize>,
    /// Made when the backward pass begins.
    values: Option<Buffer>,
}

const COLUMNS: usize = 8;

/// A row of the table.
#[derive(CubeType, Clone, Copy)]
struct Layer {
    first_packed: usize,
    first_weight: usize,
    small: usize,
    large: usize,
    joined: usize,
    taps: usize,
    first_part: usize,
    parts: usize,
}

#[cube]
fn own_layer(table: &[u32]) -> Layer {
    let mut low = 0usize.runtime();
    let mut high = table.len() / COLUMNS;
    while low + 1 < high {
        let middle = (low + high) / 2;
        if table[middle * COLUMNS] as usize <= CUBE_POS * THREADS {
            low = middle;
        } else {
            high = middle;
        }
    }
    let row = low * COLUMNS;
    Layer {
        first_packed: table[row] as usize,
        first_weight: table[row + 1] as usize,
        small: table[row + 2] as usize,
        large: table[row + 3] as usize,
        joined: table[row + 4] as usize,
        taps: table[row + 5] as usize,
        first_part: table[row + 6] as usize,
        parts: table[row + 7] as usize,
    }
}

#[cube]
fn padded(channels: usize) -> usize {
    (channels + GROUP - 1) / GROUP * GROUP
}

/// `large` counts the padding too. `missing` stands for a weight of the padding.
#[cube]
fn weight_index(of: &Layer, small: usize, large: usize, tap: usize, missing: usize) -> usize {
    let is_joined = large >= padded(of.large);
    let channel = select(is_joined, large + of.large - padded(of.large), large);
    let exists = small < of.small && tap < of.taps && channel < select(is_joined, of.large + of.joined, of.large);
    select(exists, of.first_weight + (small * (of.large + of.joined) + channel) * of.taps + tap, missing)
}

/// Both results are `[tap, group read, channel written, 16 channels read]`.
#[cube(launch)]
fn pack<E: Float>(weights: &[f32], table: &[u32], down: &mut [E], up: &mut [E], #[define(E)] _stored: ElemType) {
    if ABSOLUTE_POS < down.len() {
        let of = own_layer(table);
        let smalls = padded(of.small);
        let larges = padded(of.large) + padded(of.joined);
        let nth = ABSOLUTE_POS - of.first_packed;
        let large = nth % larges;
        let small = nth / larges % smalls;
        let tap = nth / larges / smalls;
        let index = weight_index(&of, small, large, tap, weights.len());
        let mut weight = 0.0f32;
        if index < weights.len() {
            weight = weights[index];
        }
        let stored = E::cast_from(weight);
        down[of.first_packed + ((tap * larges + large) / GROUP * smalls + small) * GROUP + large % GROUP] = stored;
        up[of.first_packed + ((tap * smalls + small) / GROUP * larges + large) * GROUP + small % GROUP] = stored;
    }
}

/// Adds up each layer's `[parts, tap, large, small]`, into the weights' own order. Four threads share a quad.
#[cube(launch)]
fn unpack(parts: &[Quad<f32>], table: &[u32], weights: &mut [f32]) {
    let quads = comptime![THREADS / 4];
    let of = own_layer(table);
    let smalls = padded(of.small);
    let larges = padded(of.large) + padded(of.joined);
    let len = of.taps * larges * smalls / 4;
    let quad = CUBE_POS * quads + UNIT_POS as usize % quads - of.first_packed / 4;
    let mut own = Quad::<f32>::new(0.0f32);
    for part in range_stepped(UNIT_POS as usize / quads, select(quad < len, of.parts, 0usize), 4usize) {
        own += parts[of.first_part / 4 + part * len + quad];
    }
    let total = cube_sum(own, quads);
    if (UNIT_POS as usize) < quads {
        #[unroll]
        for lane in 0..4usize {
            let small = 4 * quad % smalls + lane;
            let index = weight_index(&of, small, 4 * quad / smalls % larges, 4 * quad / smalls / larges, weights.len());
            if index < weights.len() {
                weights[index] = total.extract(lane);
            }
        }
    }
}

fn table(shapes: &[FilterShape], counts: &[usize]) -> Vec<u32> {
    let mut table = Vec::new();
    let mut first_packed = 0;
    let mut first_part = 0;
    for (shape @ &FilterShape { start, small, large: [large, joined], taps }, &parts) in shapes.iter().zip(counts) {
        table.extend([first_packed, start, small, large, joined, taps, first_part, parts].map(|number| number as u32));
        first_packed += shape.packed_len();
        first_part += parts * shape.packed_len();
    }
    table
}

impl FilterBank {
    pub fn pack(gpu: &Gpu, weights: &Buffer, shapes: Vec<FilterShape>) -> Self {
        let len = shapes.iter().map(|shape| shape.packed_len()).sum();
        let counts = vec![0; shapes.len()];
        let table = gpu.upload(u32::as_bytes(&table(&shapes, &counts)));
        let [down, up] = [(); 2].map(|()| gpu.stored_values(len));
        let [a, b, c, d] = [weights, &table, &down, &up].map(Buffer::arg);
        pack::launch(&gpu.client, gpu.cubes_for(len), cube(), a, b, c, d, gpu.stored());
        let parts = Arc::new(Mutex::new(Parts { counts, values: None }));
        Self { gpu: gpu.clone(), shapes: shapes.into(), down, up, parts }
    }

    /// The layer whose weights start there.
    pub fn layer_at(&self, start: usize) -> Option<usize> {
        self.shapes.iter().position(|shape| shape.start == start)
    }

    fn parts(&self) -> MutexGuard<'_, Parts> {
        self.parts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One layer's filters, for going down and up. Its gradient will come in so many `parts`.
    pub(super) fn take(&self, layer: usize, parts: impl FnOnce(usize) -> usize) -> [Buffer; 2] {
        let start = self.shapes[..layer].iter().map(|shape| shape.packed_len()).sum();
        let len = self.shapes[layer].packed_len();
        self.parts().counts[layer] = parts(len);
        [&self.down, &self.up].map(|all| all.view(start..start + len))
    }

    /// Where the parts of a layer's gradient go.
    pub(super) fn parts_of(&self, layer: usize) -> Buffer {
        let Parts { counts, values } = &mut *self.parts();
        let before =
            |end: usize| self.shapes[..end].iter().zip(&*counts).map(|(own, parts)| parts * own.packed_len()).sum();
        let values = values.get_or_insert_with(|| self.gpu.floats(before(self.shapes.len())));
        values.view(before(layer)..before(layer + 1))
    }

    /// Once each layer has given its gradient. `gradient` is laid out as the weights are.
    pub fn unpack(&self, gradient: &Buffer) {
        let Parts { counts, values } = &mut *self.parts();
        let Some(parts) = values.take() else { return };
        let table = self.gpu.upload(u32::as_bytes(&table(&self.shapes, counts)));
        let cubes = self.gpu.cubes_for(self.down.len());
        unpack::launch(&self.gpu.client, cubes, cube(), parts.arg(), table.arg(), gradient.arg());
    }
}
