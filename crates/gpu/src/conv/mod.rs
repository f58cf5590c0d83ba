//! Convolutions of any window, and their gradients.
//!
//! Filters link a large map to a small one, which is the same size if the stride is 1. Weights are
//! `[small channels, large channels, side, side]`. A convolution goes down, and its input's gradient goes up; a transposed
//! convolution does the reverse.

mod backward_weight;
mod forward;

use crate::arguments::{Selection, SelectionLaunch};
use crate::buffers::{Buffer, GROUP, Gpu, Layout, Map, Quad, THREADS, cube};
use crate::launch::cubecl;
use crate::norm::Moments;
use crate::reduce::cube_sum;
use crate::tensor_core::{WARP, WARPS};
use cubecl::calculate_cube_count_elemwise;
use cubecl::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub side: usize,
    pub stride: usize,
    pub padding: usize,
}

/// Weights in the stored number type, in the order in which each direction reads them.
#[derive(Clone)]
pub struct Filters {
    gpu: Gpu,
    window: Window,
    /// The small map, then the large one.
    layouts: [Layout; 2],
    /// This large map's first channel among the weights', and how many they have.
    place: [usize; 2],
    down: Buffer,
    up: Buffer,
    /// How many cubes fill the card.
    cubes: usize,
}

#[cube]
fn weight_index(of: &Selection, small: usize, large: usize, tap: usize) -> usize {
    (small * of.all_large + of.first + large) * of.taps + tap
}

/// Both results are `[tap, group read, channel written, 16 channels read]`.
#[cube(launch)]
fn pack<E: Float>(weights: &[f32], down: &mut [E], up: &mut [E], of: Selection, #[define(E)] _stored: ElemType) {
    if ABSOLUTE_POS < down.len() {
        let smalls = (of.small + GROUP - 1) / GROUP * GROUP;
        let larges = (of.large + GROUP - 1) / GROUP * GROUP;
        let large = ABSOLUTE_POS % larges;
        let small = ABSOLUTE_POS / larges % smalls;
        let tap = ABSOLUTE_POS / larges / smalls;
        let mut weight = 0.0f32;
        if small < of.small && large < of.large {
            weight = weights[weight_index(&of, small, large, tap)];
        }
        down[((tap * larges + large) / GROUP * smalls + small) * GROUP + large % GROUP] = E::cast_from(weight);
        up[((tap * smalls + small) / GROUP * larges + large) * GROUP + small % GROUP] = E::cast_from(weight);
    }
}

/// Adds up `[parts, tap, large, small]`, into the weights' own order. A cube has `quads` of them.
#[cube(launch)]
fn unpack(parts: &[Quad<f32>], weights: &mut [f32], of: Selection, #[comptime] quads: usize) {
    let smalls = (of.small + GROUP - 1) / GROUP * GROUP;
    let larges = (of.large + GROUP - 1) / GROUP * GROUP;
    let len = of.taps * larges * smalls / 4;
    let quad = CUBE_POS * quads + UNIT_POS as usize % quads;
    let mut own = Quad::<f32>::new(0.0f32);
    for at in range_stepped(UNIT_POS as usize / quads * len + quad, parts.len(), comptime![THREADS / quads] * len) {
        own += parts[at];
    }
    let total = cube_sum(own, quads);
    let large = 4 * quad / smalls % larges;
    if (UNIT_POS as usize) < quads && quad < len && large < of.large {
        #[unroll]
        for lane in 0..4usize {
            let small = 4 * quad % smalls + lane;
            if small < of.small {
                weights[weight_index(&of, small, large, 4 * quad / smalls / larges)] = total.extract(lane);
            }
        }
    }
}

/// Enough to fill any card. It is a constant so that rounding is the same on all of them.
const CUBES: usize = 512;

/// How many groups of channels one warp takes: as many as `suits` allows.
fn groups_at_once(layout: Layout, suits: impl Fn(usize) -> bool) -> usize {
    [4, 2].into_iter().find(|&groups| layout.groups().is_multiple_of(groups) && suits(groups)).unwrap_or(1)
}

/// The most groups that a warp takes of a map with so many channels: 1, 2 or 4.
pub fn widest_tile(channels: usize) -> usize {
    groups_at_once(Layout { batch: 1, height: 1, width: 1, channels }, |_| true)
}

fn warps() -> CubeDim {
    CubeDim::new_1d((WARPS * WARP) as u32)
}

impl Filters {
    /// `first` is the large map's first channel in the weights, which may cover a second map joined to it.
    pub fn new(gpu: &Gpu, weights: &Buffer, window: Window, [small, large]: [Layout; 2], first: usize) -> Self {
        let taps = window.side * window.side;
        let len = taps * small.groups() * large.groups() * GROUP * GROUP;
        let place = [first, weights.len() / (small.channels * taps)];
        let (down, up) = (gpu.stored_values(len), gpu.stored_values(len));
        let filters = Self { gpu: gpu.clone(), window, layouts: [small, large], place, down, up, cubes: CUBES };
        let (down, up, of) = (filters.down.arg(), filters.up.arg(), filters.selection());
        pack::launch(&gpu.client, gpu.cubes_for(len), cube(), weights.arg(), down, up, of, gpu.stored());
        filters
    }

    /// For a card that so many cubes fill. With few, a small map gets the tiles and loops of a large one.
    pub(crate) fn spread_over(self, cubes: usize) -> Self {
        Self { cubes, ..self }
    }

    fn selection(&self) -> SelectionLaunch {
        let ([small, large], [first, all_large]) = (self.layouts, self.place);
        SelectionLaunch::new(small.channels, large.channels, first, all_large, self.window.side * self.window.side)
    }

    fn grid(&self, count: usize) -> CubeCount {
        calculate_cube_count_elemwise(&self.gpu.client, count * WARPS * WARP, warps())
    }

    /// Adds the result to `onto`, if there is one.
    pub fn down(&self, large: &Map, bias: Option<&Buffer>, onto: Option<Map>) -> Map {
        self.conv_forward(large, bias, onto, false, false).0
    }

    /// As [`Self::down`], with what batch norm needs of the result.
    pub fn down_measured(&self, large: &Map, onto: Option<Map>) -> (Map, Moments) {
        self.conv_forward(large, None, onto, false, true)
    }

    pub fn up(&self, small: &Map, bias: Option<&Buffer>) -> Map {
        self.conv_forward(small, bias, None, true, false).0
    }

    fn conv_forward(
        &self,
        source: &Map,
        bias: Option<&Buffer>,
        onto: Option<Map>,
        upwards: bool,
        measures: bool,
    ) -> (Map, Moments) {
        let (gpu, layout) = (&self.gpu, self.layouts[usize::from(upwards)]);
        assert_eq!(source.layout, self.layouts[usize::from(!upwards)]);
        let (adds, runs) = (onto.is_some(), layout.pixels().div_ceil(WARPS * WARP));
        // A small map needs more cubes, with fewer channels each.
        let groups = groups_at_once(layout, |groups| runs * layout.groups() / groups >= self.cubes / 4);
        let (output, across) = (onto.unwrap_or_else(|| gpu.map(layout)), layout.groups() / groups);
        // The norm adds up a part from each cube, so it wants few.
        let along = runs.min(if measures { self.cubes.div_ceil(across) } else { 32 * self.cubes });
        let moments = gpu.pairs(layout, if measures { along } else { 1 });
        forward::conv_forward::launch(
            &gpu.client,
            CubeCount::Static(along as u32, across as u32, 1),
            warps(),
            source.values.arg(),
            if upwards { &self.up } else { &self.down }.arg(),
            bias.map_or_else(|| gpu.floats(1).arg(), Buffer::arg),
            output.values.arg(),
            moments.arg(),
            source.layout.arg(),
            layout.arg(),
            forward::Form {
                window: self.window,
                upwards,
                biased: bias.is_some(),
                adds,
                measures,
                groups,
                arithmetic: gpu.arithmetic,
            },
            gpu.stored(),
        );
        (output, Moments(moments))
    }

    /// Writes these filters' share of the weights' gradient. One map holds values, and the other their gradient.
    pub fn gradient(&self, small: &Map, large: &Map, grad_weight: &Buffer) {
        assert_eq!([small.layout, large.layout], self.layouts);
        let (gpu, side) = (&self.gpu, self.window.side);
        // More sums than these don't fit a thread's registers.
        let groups = groups_at_once(small.layout, |groups| side * groups <= 12);
        let (tiles, rows) =
            (self.down.len() / (GROUP * GROUP * groups * side), small.layout.batch * small.layout.height);
        let rows_a_warp = rows.div_ceil(WARPS * self.cubes.div_ceil(tiles));
        let cubes_a_tile = rows.div_ceil(WARPS * rows_a_warp);
        let parts = gpu.floats(cubes_a_tile * self.down.len());
        backward_weight::conv_backward_weight::launch(
            &gpu.client,
            self.grid(cubes_a_tile * tiles),
            warps(),
            small.values.arg(),
            large.values.arg(),
            parts.arg(),
            small.layout.arg(),
            large.layout.arg(),
            rows_a_warp,
            self.window,
            groups,
            gpu.arithmetic,
            gpu.stored(),
        );
        let quads = if cubes_a_tile > 8 { THREADS / 16 } else { THREADS };
        let cubes = gpu.cubes_for(self.down.len() / 4 * (THREADS / quads));
        unpack::launch(&gpu.client, cubes, cube(), parts.arg(), grad_weight.arg(), self.selection(), quads);
    }
}
