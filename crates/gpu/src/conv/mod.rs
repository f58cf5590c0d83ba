//! Convolutions of any window, and their gradients.
//!
//! Filters link a large map to a small one, which is the same size if the stride is 1. A convolution goes down, and its
//! input's gradient goes up; a transposed convolution does the reverse. A skip connection is a second large map.

mod backward_weight;
mod bank;
mod forward;

pub use bank::{FilterBank, FilterShape};

use crate::buffers::{Buffer, Features, GROUP, Layout, Map};
use crate::launch::cubecl;
use crate::norm::Moments;
use crate::tensor_core::{WARP, WARPS};
use cubecl::calculate_cube_count_elemwise;
use cubecl::prelude::*;
use forward::Form;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub side: usize,
    pub stride: usize,
    pub padding: usize,
}

/// One layer of a [`FilterBank`], between maps of known sizes.
#[derive(Clone)]
pub struct Filters {
    bank: FilterBank,
    layer: usize,
    window: Window,
    small: Layout,
    large: Vec<Layout>,
    down: Buffer,
    up: Buffer,
    /// How many cubes fill the card.
    cubes: usize,
}

/// What a convolution does besides storing its result.
#[derive(Clone, Copy)]
enum Epilogue<'a> {
    None,
    Bias(&'a Buffer),
    Moments,
    /// The result is this map's gradient, whose norm needs sums of it.
    NormSums(&'a Features),
}

/// How the weights' gradient is divided among cubes.
struct Division {
    groups: usize,
    tiles: usize,
    rows_a_warp: usize,
    parts: usize,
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

impl Division {
    fn new(window: Window, small: Layout, packed_len: usize, cubes: usize) -> Self {
        // More sums than these don't fit a thread's registers.
        let groups = groups_at_once(small, |groups| window.side * groups <= 12);
        let tiles = packed_len / (GROUP * GROUP * groups * window.side);
        let rows = small.batch * small.height;
        let rows_a_warp = rows.div_ceil(WARPS * cubes.div_ceil(tiles));
        Self { groups, tiles, rows_a_warp, parts: rows.div_ceil(WARPS * rows_a_warp) }
    }
}

impl Filters {
    pub fn new(bank: &FilterBank, layer: usize, window: Window, small: Layout, large: Vec<Layout>) -> Self {
        Self::spread_over(CUBES, bank, layer, window, small, large)
    }

    /// For a card that so many cubes fill. With few, a small map gets the tiles and loops of a large one.
    pub(crate) fn spread_over(
        cubes: usize,
        bank: &FilterBank,
        layer: usize,
        window: Window,
        small: Layout,
        large: Vec<Layout>,
    ) -> Self {
        let [down, up] = bank.take(layer, |len| Division::new(window, small, len, cubes).parts);
        Self { bank: bank.clone(), layer, window, small, large, down, up, cubes }
    }

    pub fn down(&self, large: &Features, bias: &Buffer) -> Map {
        self.convolve(std::slice::from_ref(large), false, Epilogue::Bias(bias)).0.remove(0)
    }

    /// With what batch norm needs of the result.
    pub fn down_measured(&self, large: &[Features]) -> (Map, Moments) {
        let (mut outputs, moments) = self.convolve(large, false, Epilogue::Moments);
        (outputs.remove(0), moments.expect("they were asked for"))
    }

    pub fn up(&self, small: &Features, bias: &Buffer) -> Map {
        self.convolve(std::slice::from_ref(small), true, Epilogue::Bias(bias)).0.remove(0)
    }

    /// The gradient of each large map. Given a lone one as it was read, also the sums that its norm needs.
    pub fn gradient_up(&self, of_small: &Map, large: Option<&Features>) -> (Vec<Map>, Option<Moments>) {
        let epilogue = large.filter(|large| large.is_raw()).map_or(Epilogue::None, Epilogue::NormSums);
        self.convolve(&[of_small.clone().into()], true, epilogue)
    }

    /// As [`Self::gradient_up`], for a transposed convolution.
    pub fn gradient_down(&self, of_large: &Map, small: Option<&Features>) -> (Vec<Map>, Option<Moments>) {
        let epilogue = small.filter(|small| small.is_raw()).map_or(Epilogue::None, Epilogue::NormSums);
        self.convolve(&[of_large.clone().into()], false, epilogue)
    }

    fn convolve(&self, sources: &[Features], upwards: bool, epilogue: Epilogue) -> (Vec<Map>, Option<Moments>) {
        let gpu = &self.bank.gpu;
        let small = &[self.small][..];
        let (from, to) = if upwards { (small, &self.large[..]) } else { (&self.large[..], small) };
        assert!(sources.iter().map(Features::layout).eq(from.iter().copied()));
        // Where windows don't overlap, a pixel has one tap. So each tap is a 1×1 convolution over the small map's pixels.
        let phased = upwards && self.window.side == 2 && self.window.stride == 2;
        let window = if phased { Window { side: 1, stride: 1, padding: 0 } } else { self.window };
        let walked = if phased { Layout { channels: to[0].channels, ..from[0] } } else { to[0] };
        let phases = if phased { 4 } else { 1 };

        let all_groups: usize = to.iter().map(|layout| layout.groups()).sum();
        let runs = walked.pixels().div_ceil(WARPS * WARP);
        // A small map needs more cubes, with fewer channels each.
        let groups = groups_at_once(to[0], |groups| {
            all_groups.is_multiple_of(groups) && phases * runs * all_groups / groups >= self.cubes / 4
        });
        let across = all_groups / groups;
        // The norm adds up a part from each cube, so it wants few.
        let has_sums = matches!(epilogue, Epilogue::Moments | Epilogue::NormSums(_));
        let along = runs.min(if has_sums { self.cubes.div_ceil(across) } else { 32 * self.cubes });
        let sums = if has_sums { gpu.pairs(walked, along) } else { gpu.unused() };
        let outputs = Vec::from_iter(to.iter().map(|&layout| gpu.map(layout)));

        let last = &sources[sources.len() - 1];
        let [source, source_norm] = sources[0].args();
        let [other, other_norm] = if let Epilogue::NormSums(of) = epilogue { of.args() } else { last.args() };
        let form = Form {
            window,
            upwards,
            phased,
            activates: sources[0].is_raw(),
            joins: sources.len() > 1,
            activates_joined: sources.len() > 1 && last.is_raw(),
            splits: to.len() > 1,
            biased: matches!(epilogue, Epilogue::Bias(_)),
            measures: matches!(epilogue, Epilogue::Moments),
            sums_for_norm: matches!(epilogue, Epilogue::NormSums(_)),
            groups,
            arithmetic: gpu.arithmetic,
        };
        forward::conv_forward::launch(
            &gpu.client,
            CubeCount::Static(along as u32, across as u32, phases as u32),
            warps(),
            source,
            source_norm,
            other,
            other_norm,
            if upwards { &self.up } else { &self.down }.arg(),
            if let Epilogue::Bias(bias) = epilogue { bias.arg() } else { gpu.unused().arg() },
            outputs[0].values.arg(),
            outputs.get(1).map_or_else(|| gpu.unused().arg(), |second| second.values.arg()),
            sums.arg(),
            from[0].arg(),
            walked.arg(),
            self.large.get(1).map_or(0, |second| second.groups()),
            form,
            gpu.stored(),
        );
        (outputs, has_sums.then_some(Moments(sums)))
    }

    /// Gives the bank the weights' gradient. One side holds values, and the other their gradient.
    pub fn gradient(&self, small: &Features, large: &[Features]) {
        assert!(small.layout() == self.small && large.iter().map(Features::layout).eq(self.large.iter().copied()));
        let gpu = &self.bank.gpu;
        let Division { groups, tiles, rows_a_warp, parts } =
            Division::new(self.window, self.small, self.down.len(), self.cubes);
        let last = &large[large.len() - 1];
        let [[a, b], [c, d], [e, f]] = [small, &large[0], last].map(Features::args);
        let form = backward_weight::Form {
            window: self.window,
            activates_small: small.is_raw(),
            activates_large: large[0].is_raw(),
            joins: large.len() > 1,
            activates_joined: large.len() > 1 && last.is_raw(),
            groups,
            arithmetic: gpu.arithmetic,
        };
        backward_weight::conv_backward_weight::launch(
            &gpu.client,
            calculate_cube_count_elemwise(&gpu.client, parts * tiles * WARPS * WARP, warps()),
            warps(),
            a,
            b,
            c,
            d,
            e,
            f,
            self.bank.parts_of(self.layer).arg(),
            self.small.arg(),
            self.large[0].arg(),
            self.large.get(1).map_or(0, |second| second.groups()),
            rows_a_warp,
            form,
            gpu.stored(),
        );
    }
}
