//! Times each 3×3 layer of the default UNet at batch 8 and 256×256, against the cores' measured peak rate in
//! `f32`. With the argument `bf16`, it times those kernels.

use pulp::{Simd, WithSimd};
use std::hint::black_box;
use std::time::Instant;
use surefoot_kernels::{Activation, Features, Isa, Layout, conv, norm};

/// The fastest of several runs.
fn seconds<T>(mut work: impl FnMut() -> T) -> f64 {
    let mut once = |_| {
        let started = Instant::now();
        black_box(work());
        started.elapsed().as_secs_f64()
    };
    (0..12).map(&mut once).fold(f64::INFINITY, f64::min)
}

/// Independent multiply-adds in registers. Returns their floating-point operations.
struct Spin;

impl WithSimd for Spin {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        const ROUNDS: usize = 4_000_000;
        let (factor, mut sums) = (simd.splat_f32s(black_box(0.5)), black_box([simd.splat_f32s(1.0); 12]));
        for _ in 0..ROUNDS {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f32s(*sum, factor, factor);
            }
        }
        2 * S::F32_LANES * black_box(sums).len() * ROUNDS
    }
}

fn main() {
    rayon::ThreadPoolBuilder::new().use_current_thread().build_global().expect("no pool exists yet");
    let isa =
        if std::env::args().any(|word| word == "bf16") { Isa::bf16().expect("the CPU has bf16") } else { Isa::best() };
    let (isa, spin) = (isa, || rayon::broadcast(|_| pulp::Arch::new().dispatch(Spin)).iter().sum::<usize>());
    let peak = spin() as f64 / seconds(spin);
    println!("{}, {} threads, peak {:.0} GFLOP/s\n", isa.name(), rayon::current_num_threads(), peak / 1e9);
    println!(
        "| Side | Channels | Layers | Forward ms | Input gradient ms | Weight gradient ms | Norm gradient ms | Share of peak | As a direct convolution |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for level in 0..5 {
        let (side, width) = (256 >> level, 16 << level);
        let layers = [
            (vec![if level == 0 { 3 } else { width / 2 }], 1),
            (vec![width], if level < 4 { 2 } else { 1 }),
            (vec![width, width], 1),
        ];
        for (inputs, count) in layers.into_iter().take(if level < 4 { 3 } else { 2 }) {
            let layout = |channels| Layout { batch: 8, height: side, width: side, channels, isa };
            let noise = |len: usize| Vec::from_iter((0..len).map(|index| (index * 7919 % 1009) as f32 / 1009.0 - 0.5));
            let map = |channels| layout(channels).import(&noise(8 * side * side * channels), [side, side]);
            let stored: Vec<_> = inputs
                .iter()
                .map(|&channels| (map(channels), layout(channels), Activation::identity(layout(channels))))
                .collect();
            let features: Vec<_> =
                stored.iter().map(|(values, layout, activation)| Features::new(values, *layout, activation)).collect();
            let channels: usize = inputs.iter().sum();
            let (weights, gradient) = (noise(9 * channels * width), map(width));

            let (raw, statistics) = conv::forward(&features, conv::Reach::Plane, &weights, width);
            let activation = statistics.activation(&vec![1.0; width], &vec![0.0; width], layout(width));
            let backward =
                || norm::Backward::new(Features::new(&raw, layout(width), &activation), &statistics, 1, &gradient);
            let (normed, passes) = (backward(), if channels == 3 { 2 } else { 3 });
            let times = [
                seconds(|| conv::forward(&features, conv::Reach::Plane, &weights, width)),
                if passes == 3 {
                    seconds(|| conv::input_gradients(&features, conv::Reach::Plane, &weights, normed.raw_gradient()))
                } else {
                    0.0
                },
                seconds(|| conv::weight_gradient(&features, conv::Reach::Plane, normed.raw_gradient())),
                seconds(backward),
            ];
            let direct = (passes * 2 * 8 * side * side * weights.len()) as f64 / times.iter().sum::<f64>() / peak;
            let times = times.map(|time| format!("{:.1}", 1e3 * time)).join(" | ");
            // Winograd's products are a quarter of the direct form's.
            println!(
                "| {side} | {channels} → {width} | {count} | {times} | {:.0}% | {:.0}% |",
                25.0 * direct,
                100.0 * direct
            );
        }
    }
}
