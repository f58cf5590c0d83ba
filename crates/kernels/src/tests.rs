//! What only this crate can test: every instruction set against plain loops, with all accesses bounds-checked and all
//! reused memory poisoned. The main crate compares whole layers, gradients included, with their portable forms.

use crate::direct::Direct;
use crate::norm::Backward;
use crate::plain::{Depthwise, LayerNorm, Patches, Pointwise, Upsample};
use crate::{Activation, Features, Isa, Layout, conv, head, pool, residual, upconv};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn noise(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|i| ((i as f64 + 0.37 * seed as f64).powi(2).sin() * 43758.5).fract() as f32).collect()
}

#[derive(Clone, Copy, Debug)]
struct Case {
    batch: usize,
    size: [usize; 2],
    channels: [usize; 3],
}

impl Case {
    fn layout(self, channels: usize, isa: Isa) -> Layout {
        Layout { batch: self.batch, height: self.size[0], width: self.size[1], channels, isa }
    }

    /// The outputs and gradients of a small network that uses every layer, without padding.
    fn results(self, isa: Isa) -> Vec<Vec<f32>> {
        let [first, second, outputs] = self.channels;
        let layouts = [first, second].map(|channels| self.layout(channels, isa));
        let stored = layouts.map(|layout| layout.import(&noise(layout.pixels() * layout.channels, 1), self.size));
        let identities = layouts.map(Activation::identity);
        let inputs = [0, 1].map(|i| Features::new(&stored[i], layouts[i], &identities[i]));
        let plain = |values: &[f32], layout| Features::new(values, layout, &Activation::identity(layout)).export();

        let weights = noise(outputs * (first + second) * 9, 2);
        let (raw, statistics) = conv::forward(&inputs, conv::Reach::Plane, &weights, outputs);
        let layout = self.layout(outputs, isa);
        let activation = statistics.activation(&noise(outputs, 3), &noise(outputs, 4), layout).rectified();
        let normed = Features::new(&raw, layout, &activation);

        let up_weights = noise(outputs * first * 4, 5);
        let large = upconv::output_layout(layout, first);
        let enlarged = upconv::forward(normed, &up_weights, &noise(first, 6));
        let identity = Activation::identity(large);
        let enlarged = Features::new(&enlarged, large, &identity);
        let head_weights = noise(second * first, 7);
        let cut = [large.height - 1, large.width - 1];
        let logits = head::forward(enlarged, &head_weights, &noise(second, 8), cut);

        let mut of_head = head::backward(enlarged, &head_weights, &noise(logits.len(), 9), cut);
        pool::backward(enlarged, &stored[0], &mut of_head.input);
        let of_up = upconv::backward(normed, &up_weights, &of_head.input);
        let of_norm = Backward::new(normed, &statistics, 1, &of_up.input);
        let of_inputs = conv::input_gradients(&inputs, conv::Reach::Plane, &weights, of_norm.raw_gradient());
        let mut results = vec![
            plain(&raw, layout),
            plain(&pool::forward(enlarged), layouts[0]),
            logits.to_vec(),
            plain(&of_inputs[0], layouts[0]),
            plain(&of_inputs[1], layouts[1]),
            conv::weight_gradient(&inputs, conv::Reach::Plane, of_norm.raw_gradient()),
            [&of_norm.gamma[..], &of_norm.beta].concat(),
            [of_up.weights, of_up.bias, of_head.weights, of_head.bias].concat(),
        ];

        for (side, stride) in [(1, 1), (3, 2), (7, 2)] {
            let direct = Direct::new(layouts[0], outputs, side, stride);
            let weights = noise(outputs * first * side * side, 10);
            let layout = direct.output_layout();
            let (raw, statistics) = direct.forward(inputs[0], &weights);
            let group = if side == 3 { outputs } else { 1 };
            let statistics = statistics.pooled(group);
            let activation = statistics.activation(&noise(outputs, 3), &noise(outputs, 4), layout);
            let normed = Features::new(&raw, layout, &activation);
            let gradient = layout.import(&noise(layout.pixels() * outputs, 11), [layout.height, layout.width]);
            let of_norm = Backward::new(normed, &statistics, group, &gradient);
            results.push(plain(&residual::add([normed, normed]), layout));
            results.push(plain(&direct.input_gradient(&weights, of_norm.raw_gradient()), layouts[0]));
            results.push(direct.weight_gradient(inputs[0], of_norm.raw_gradient()));
        }
        results.push(plain(&residual::rectify_backward(normed, &of_up.input), layout));
        let [pooled, winners] = residual::pool(inputs[1]);
        results.push(plain(&residual::pool_backward(layouts[1], &winners, &pooled), layouts[1]));
        results.extend(self.plain_results(isa));
        results
    }

    /// Those of a ConvNeXt's layers.
    fn plain_results(self, isa: Isa) -> Vec<Vec<f32>> {
        let [_, channels, outputs] = self.channels;
        let shape = [self.batch, self.size[0], self.size[1], channels];
        let input = noise(shape.iter().product(), 12);
        let gradient = noise(input.len(), 13);
        let mut results = Vec::new();
        let mut note = |output: crate::Buffer, (first, others): (crate::Buffer, [Vec<f32>; 2])| {
            results.extend([output.to_vec(), first.to_vec(), others.concat()]);
        };

        let depthwise = Depthwise { isa, shape, weights: &noise(channels * 49, 14) };
        note(depthwise.forward(&input, &noise(channels, 15)), depthwise.backward(&input, &gradient));
        let norm = LayerNorm { isa, gamma: &noise(channels, 16) };
        note(norm.forward(&input, &noise(channels, 17)), norm.backward(&input, &gradient));

        let [weights, bias, scale] = [outputs * channels, outputs, outputs].map(|len| noise(len, len));
        let of_output = noise(input.len() / channels * outputs, 18);
        let mut of_inputs = Vec::new();
        for layer_scale in [None, Some(&scale[..])] {
            let layer = Pointwise { isa, weights: &weights, bias: &bias, layer_scale };
            note(layer.forward(&input, layer_scale.and(Some(&of_output))), layer.gradients(&input, &of_output));
            of_inputs.push(layer.input_gradient(&input, &of_output).to_vec());
        }
        results.extend(of_inputs);
        results
    }

    fn direct_convolution(self) -> Vec<f32> {
        let (Self { batch, size: [height, width], .. }, [first, second, outputs]) = (self, self.channels);
        let inputs = [first, second].map(|channels| noise(batch * height * width * channels, 1));
        let weights = noise(outputs * (first + second) * 9, 2);
        let mut result = Vec::new();
        for pixel in 0..batch * height * width {
            for filter in weights.chunks((first + second) * 9) {
                let terms = filter.iter().enumerate().filter_map(|(index, &weight)| {
                    let channel = index / 9;
                    let dy = index % 9 / 3;
                    let dx = index % 3;
                    (pixel / width % height + dy).checked_sub(1).filter(|&y| y < height)?;
                    (pixel % width + dx).checked_sub(1).filter(|&x| x < width)?;
                    let at = pixel + dy * width + dx - width - 1;
                    let value = match channel.checked_sub(first) {
                        None => inputs[0][at * first + channel],
                        Some(channel) => inputs[1][at * second + channel],
                    };
                    Some(f64::from(value) * f64::from(weight))
                });
                result.push(terms.sum::<f64>() as f32);
            }
        }
        result
    }
}

fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    let scale = expected.iter().fold(1.0_f32, |top, value| top.max(value.abs()));
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() <= tolerance * scale, "{what}: {found} is not {expected}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn every_instruction_set_gives_the_same_numbers(
        batch in 1..3_usize,
        size in [3..14_usize, 5..23_usize],
        channels in [1..20_usize, 1..70_usize, 1..85_usize],
    ) {
        let case = Case { batch, size, channels };
        let expected = case.results(Isa::best());
        assert_close(&expected[0], &case.direct_convolution(), 5e-6, "convolution");
        for isa in Isa::available() {
            for (index, (found, expected)) in case.results(isa).iter().zip(&expected).enumerate() {
                assert_close(found, expected, 1e-4, &format!("{}, result {index}", isa.name()));
            }
        }
    }
}

fn in_bf16() -> impl Iterator<Item = Isa> {
    Isa::bf16().into_iter().chain([Isa(crate::simd::Token::EmulatedBf16)])
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn bf16_differs_only_by_its_rounding(
        batch in 1..3_usize,
        size in [6..14_usize, 6..43_usize],
        channels in [1..20_usize, 1..70_usize, 8..85_usize],
    ) {
        let case = Case { batch, size, channels };
        let expected = case.results(Isa::best());
        for isa in in_bf16() {
            for (index, (found, expected)) in case.results(isa).iter().zip(&expected).enumerate() {
                let apart: f32 = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum();
                let error = (apart / expected.iter().map(|value| value * value).sum::<f32>()).sqrt();
                // Rounding also moves a few values across a ReLU's kink or past a pool's maximum, and with each its
                // whole gradient.
                prop_assert!(error < if index < 3 { 0.025 } else { 0.25 }, "{}, result {index}: {error}", isa.name());
            }
        }
    }
}

#[test]
fn results_do_not_depend_on_the_number_of_threads() {
    for case in [
        Case { batch: 3, size: [50, 70], channels: [3, 20, 40] },
        Case { batch: 1, size: [8, 8], channels: [64, 9, 130] },
    ] {
        let with = |threads, isa| {
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| case.results(isa))
        };
        assert_close(&with(1, Isa::best())[0], &case.direct_convolution(), 5e-6, "convolution");
        for isa in Isa::bf16().into_iter().chain([Isa::best()]) {
            let alone = with(1, isa);
            assert!([2, 7, 64].into_iter().all(|threads| with(threads, isa) == alone));
        }
    }
}

#[test]
fn pooling_keeps_a_nan_from_any_corner() {
    for (isa, corner) in
        Isa::available().into_iter().chain(in_bf16()).flat_map(|isa| (0..4).map(move |corner| (isa, corner)))
    {
        let layout = Layout { batch: 1, height: 2, width: 2, channels: 1, isa };
        let mut values = [1.0, 2.0, 3.0, 4.0];
        values[corner] = f32::NAN;
        let pooled =
            pool::forward(Features::new(&layout.import(&values, [2, 2]), layout, &Activation::identity(layout)));
        let layout = pool::output_layout(layout);
        assert!(
            Features::new(&pooled, layout, &Activation::identity(layout)).export()[0].is_nan(),
            "{}, corner {corner}",
            isa.name()
        );
    }
}

#[test]
fn gelu_is_exact_to_a_millionth_and_keeps_a_nan() {
    let cases = [
        (-60.0, 0.0),
        (-4.0, -0.000_126_685),
        (-1.0, -0.158_655_25),
        (0.5, 0.345_731_23),
        (3.0, 2.995_950_3),
        (60.0, 60.0),
    ];
    let one = [1.0];
    let layer = Pointwise { isa: Isa::best(), weights: &one, bias: &[0.0], layer_scale: Some(&one) };
    for (x, expected) in cases {
        assert_close(&layer.forward(&[x], None), &[expected], 1e-6, "GELU");
    }
    assert!(layer.forward(&[f32::NAN], None)[0].is_nan());
}

#[test]
fn patches_are_laid_out_as_filters_and_upsampling_is_pytorchs() {
    let patches = Patches { shape: [1, 2, 2, 2], side: 2 };
    let pixels = [0.0, 10.0, 1.0, 11.0, 2.0, 12.0, 3.0, 13.0];
    assert_eq!(*patches.gather(&pixels), [0.0, 1.0, 2.0, 3.0, 10.0, 11.0, 12.0, 13.0]);
    assert_eq!(*patches.scatter(&patches.gather(&pixels)), pixels);

    let upsample = Upsample { shape: [1, 1, 2, 1], factor: 4, size: [1, 7] };
    assert_eq!(*upsample.forward(&[0.0, 8.0]), [0.0, 0.0, 1.0, 3.0, 5.0, 7.0, 8.0]);
    assert_eq!(*upsample.backward(&[1.0; 7]), [4.0, 3.0]);
}
