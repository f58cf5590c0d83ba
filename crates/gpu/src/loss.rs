//! Cross-entropy and Dice, from sums over pixels. One logit stands for two classes, the background's being 0.
//!
//! A label is compared with classes, and is an index only after that.

use crate::arguments::{Counts, CountsLaunch};
use crate::buffers::{Buffer, Gpu, Quad, THREADS, byte_at, cube, quad_of};
use crate::launch::cubecl;
use crate::reduce::cube_sum;
use cubecl::prelude::*;

/// A batch's logits with its labels.
pub struct Scored {
    gpu: Gpu,
    /// `[batch, pixels, outputs]`
    logits: Buffer,
    /// Bytes, `[batch, pixels]`. One that is no class is ignored.
    labels: Buffer,
    class_weights: Buffer,
    /// Each pixel's highest logit, and the log of its sum of exponentials below that.
    scales: Buffer,
    shape: [usize; 3],
    /// The power, and the least that its base counts as.
    focal: [f32; 2],
}

/// The Dice term, or Tversky's form of it.
#[derive(Clone, Copy)]
pub struct Overlap {
    pub smoothing: f32,
    /// The weight of a false negative, against 1 minus this for a false positive.
    pub tversky_beta: f32,
    /// A lone output has a fraction for each mask, unless the masks take turns in so many groups.
    pub groups: Option<usize>,
}

/// 1 − the probability, kept from 0, where the focal factor's slope can be infinite.
#[cube]
fn one_minus_p(of: &Counts, log: f32) -> f32 {
    (1.0f32 - log.exp()).max(of.least_one_minus_p)
}

#[cube]
fn logit(logits: &[f32], of: &Counts, pixel: usize, class: usize) -> f32 {
    let mut value = 0.0f32;
    if class + of.outputs >= of.classes {
        value = logits[pixel * of.outputs + class + of.outputs - of.classes];
    }
    value
}

#[cube]
fn log_probability(logits: &[f32], scales: &[f32], of: &Counts, pixel: usize, class: usize) -> f32 {
    (logit(logits, of, pixel, class) - scales[2 * pixel]) - scales[2 * pixel + 1]
}

#[cube(launch)]
fn scale(logits: &[f32], scales: &mut [f32], of: Counts) {
    if 2 * ABSOLUTE_POS < scales.len() {
        let mut top = logit(logits, &of, ABSOLUTE_POS, 0usize);
        for class in 1..of.classes {
            top = top.max(logit(logits, &of, ABSOLUTE_POS, class));
        }
        let mut total = 0.0f32;
        for class in 0..of.classes {
            total += (logit(logits, &of, ABSOLUTE_POS, class) - top).exp();
        }
        scales[2 * ABSOLUTE_POS] = top;
        scales[2 * ABSOLUTE_POS + 1] = total.ln();
    }
}

/// The grid is parts × classes × images. Each cube gives its share of the entropy, the overlap and the probability.
#[cube(launch)]
fn class_sums(logits: &[f32], scales: &[f32], labels: &[u32], weights: &[f32], parts: &mut [Quad<f32>], of: Counts) {
    let class = CUBE_POS_Y as usize;
    let mut sums = Quad::<f32>::new(0.0f32);
    for nth in
        range_stepped(CUBE_POS_X as usize * THREADS + UNIT_POS as usize, of.pixels, CUBE_COUNT_X as usize * THREADS)
    {
        let pixel = CUBE_POS_Z as usize * of.pixels + nth;
        let label = byte_at(labels, pixel) as usize;
        let log = log_probability(logits, scales, &of, pixel, class);
        // Other pixels weigh 0, so that a NaN there is still reported.
        let own = f32::cast_from(label == class);
        let counted = f32::cast_from(label < of.classes);
        let mut weight = own * weights[class];
        if of.focal > 0.0f32 {
            weight *= (of.focal * one_minus_p(&of, log).ln()).exp();
        }
        sums += quad_of::<f32>(-log * weight, log.exp() * own, log.exp() * counted, 0.0f32);
    }
    let sums = cube_sum(sums, 1usize);
    if UNIT_POS == 0 {
        parts[CUBE_POS] = sums;
    }
}

/// A thread has one image.
#[cube(launch)]
fn finish(parts: &[Quad<f32>], sums: &mut [f32], of: Counts, count: usize) {
    let first = ABSOLUTE_POS * (1 + 2 * of.classes);
    if first < sums.len() {
        let mut entropy = 0.0f32;
        for class in 0..of.classes {
            let mut total = Quad::<f32>::new(0.0f32);
            for part in 0..count {
                total += parts[(ABSOLUTE_POS * of.classes + class) * count + part];
            }
            entropy += total.extract(0usize);
            sums[first + 1 + class] = total.extract(1usize);
            sums[first + 1 + of.classes + class] = total.extract(2usize);
        }
        sums[first] = entropy;
    }
}

/// One cube makes the loss, and its slope along each sum. A lone output has a Dice for each group of masks, and more for each class.
#[cube(launch)]
fn combine(
    sums: &[f32],
    counts: &[f32],
    loss: &mut [f32],
    slopes: &mut [f32],
    of: Counts,
    dice_weight: f32,
    smoothing: f32,
    tversky_beta: f32,
    groups: usize,
) {
    let stride = 1 + 2 * of.classes;
    let batch = sums.len() / stride;
    let lone = of.outputs == 1;
    let entropy_share = counts[counts.len() - 1];
    let mut own = 0.0f32;
    for image in range_stepped(UNIT_POS as usize, batch, THREADS) {
        own += entropy_share * sums[image * stride];
        slopes[image * stride] = entropy_share;
        if lone {
            slopes[image * stride + 1] = 0.0f32;
            slopes[image * stride + 1 + of.classes] = 0.0f32;
        }
    }
    let ratios = select(lone, groups, of.classes);
    let share = dice_weight / ratios as f32;
    for ratio in range_stepped(UNIT_POS as usize, ratios, THREADS) {
        let class = select(lone, 1usize, ratio);
        let first = select(lone, ratio, 0usize);
        let step = select(lone, groups, 1usize);
        let mut above = smoothing;
        let mut below = smoothing;
        for image in range_stepped(first, batch, step) {
            above += 2.0f32 * sums[image * stride + 1 + class];
            below += 2.0f32 * (1.0f32 - tversky_beta) * sums[image * stride + 1 + of.classes + class];
            below += 2.0f32 * tversky_beta * counts[image * of.classes + class];
        }
        own += share * (1.0f32 - above / below);
        for image in range_stepped(first, batch, step) {
            slopes[image * stride + 1 + class] = -2.0f32 * share / below;
            slopes[image * stride + 1 + of.classes + class] =
                2.0f32 * (1.0f32 - tversky_beta) * share * above / below / below;
        }
    }
    let total = cube_sum(Quad::<f32>::new(own), 1usize);
    if UNIT_POS == 0 {
        loss[0] = total.extract(0usize);
    }
}

#[cube(launch)]
fn backward(
    logits: &[f32],
    scales: &[f32],
    labels: &[u32],
    weights: &[f32],
    of_sums: &[f32],
    of_loss: &[f32],
    gradient: &mut [f32],
    of: Counts,
) {
    let pixel = ABSOLUTE_POS;
    if 2 * pixel < scales.len() {
        let label = byte_at(labels, pixel) as usize;
        if label < of.classes {
            let first = pixel / of.pixels * (1 + 2 * of.classes);
            let of_predicted = first + 1 + of.classes;
            let log = log_probability(logits, scales, &of, pixel, label);
            let mut weight = of_sums[first] * weights[label];
            if of.focal > 0.0f32 {
                weight *= (of.focal * one_minus_p(&of, log).ln()).exp()
                    * (1.0f32 - of.focal * log.exp() * log / one_minus_p(&of, log));
            }
            let own = of_sums[first + 1 + label] * log.exp();
            let mut mean = own;
            for class in 0..of.classes {
                mean += log_probability(logits, scales, &of, pixel, class).exp() * of_sums[of_predicted + class];
            }
            for output in 0..of.outputs {
                let class = output + of.classes - of.outputs;
                let probability = log_probability(logits, scales, &of, pixel, class).exp();
                gradient[pixel * of.outputs + output] = of_loss[0]
                    * (probability * (of_sums[of_predicted + class] - mean + weight)
                        + select(class == label, own - weight, 0.0f32));
            }
        } else {
            for output in 0..of.outputs {
                gradient[pixel * of.outputs + output] = 0.0f32;
            }
        }
    }
}

impl Scored {
    /// `shape` is `[batch, pixels, outputs]`.
    pub fn new(
        gpu: &Gpu,
        logits: Buffer,
        labels: Buffer,
        class_weights: Buffer,
        focal: [f32; 2],
        shape: [usize; 3],
    ) -> Self {
        assert!(shape[0] <= u16::MAX.into(), "can't allocate buffer for more images than a grid is deep");
        let (all, scales) = (shape[0] * shape[1], gpu.floats(2 * shape[0] * shape[1]));
        let scored = Self { gpu: gpu.clone(), logits, labels, class_weights, scales, shape, focal };
        scale::launch(
            &gpu.client,
            gpu.cubes_for(all),
            cube(),
            scored.logits.arg(),
            scored.scales.arg(),
            scored.counts(),
        );
        scored
    }

    fn counts(&self) -> CountsLaunch {
        CountsLaunch::new(self.shape[1], self.shape[2], self.class_weights.len(), self.focal[0], self.focal[1])
    }

    fn inputs(&self) -> [BufferArg; 4] {
        [&self.logits, &self.scales, &self.labels, &self.class_weights].map(Buffer::arg)
    }

    /// `[batch, 1 + 2 × classes]`: the weighted cross-entropy; then each class's probability summed over its own pixels;
    /// then summed over all pixels that count. Any `others` become more rows.
    pub fn sums(&self, others: Option<&[f32]>) -> Buffer {
        let (gpu, [batch, pixels, _], classes) = (&self.gpu, self.shape, self.class_weights.len());
        let count = pixels.div_ceil(16 * THREADS).min(16);
        let parts = gpu.floats(4 * batch * classes * count);
        let len = batch * (1 + 2 * classes);
        let sums = match others {
            Some(others) => gpu.upload(f32::as_bytes(&[&vec![0.0; len], others].concat())),
            None => gpu.floats(len),
        };
        let (grid, [a, b, c, d]) = (CubeCount::Static(count as u32, classes as u32, batch as u32), self.inputs());
        class_sums::launch(&gpu.client, grid, cube(), a, b, c, d, parts.arg(), self.counts());
        finish::launch(
            &gpu.client,
            gpu.cubes_for(batch),
            cube(),
            parts.arg(),
            sums.view(0..len).arg(),
            self.counts(),
            count,
        );
        sums
    }

    /// The loss, and its slopes for [`Self::backward`]. `counts` is each class's pixels in each mask, and then what turns
    /// the cross-entropy's sum into its mean.
    pub fn loss(&self, sums: &Buffer, counts: &Buffer, overlap: Option<Overlap>) -> [Buffer; 2] {
        let gpu = &self.gpu;
        let results = [1, sums.len()].map(|len| gpu.floats(len));
        let ([a, b, c, d], one) =
            ([sums, counts, &results[0], &results[1]].map(Buffer::arg), CubeCount::Static(1, 1, 1));
        let weight = f32::from(overlap.is_some());
        let Overlap { smoothing, tversky_beta, groups } =
            overlap.unwrap_or(Overlap { smoothing: 1.0, tversky_beta: 0.5, groups: None });
        let groups = groups.unwrap_or(sums.len() / (1 + 2 * self.class_weights.len()));
        combine::launch(&gpu.client, one, cube(), a, b, c, d, self.counts(), weight, smoothing, tversky_beta, groups);
        results
    }

    /// The gradient of the logits, given that of the loss.
    pub fn backward(&self, slopes: &Buffer, of_loss: &Buffer) -> Buffer {
        let (gpu, gradient, [a, b, c, d]) = (&self.gpu, self.gpu.floats(self.logits.len()), self.inputs());
        let cubes = gpu.cubes_for(self.shape[0] * self.shape[1]);
        backward::launch(
            &gpu.client,
            cubes,
            cube(),
            a,
            b,
            c,
            d,
            slopes.arg(),
            of_loss.arg(),
            gradient.arg(),
            self.counts(),
        );
        gradient
    }
}
