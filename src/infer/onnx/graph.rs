//! All that `predict` does around the network: preparing the image, averaging the models, and choosing each pixel's class.

use super::proto::{Attribute, FLOAT, Graph, ValueInfo};
use super::wire::Wire;
use super::{INPUT, MASK, OUTPUT};
use crate::config::{HeadKind, ImageOptions, MaskValue, NoData, Size, Task};
use crate::data::MaskStyle;
use crate::model::{BuiltIn, Norm};
use crate::run::{Model, ModelCard};
use std::cell::RefCell;

fn sides(size: Size) -> [i64; 2] {
    [size.height as i64, size.width as i64]
}

/// `[to, from]`: a bilinear resize that averages as it shrinks.
fn resize_weights(from: usize, to: usize) -> Vec<f32> {
    let scale = from as f64 / to as f64;
    let row = |nth: usize| {
        let weight =
            move |at: usize| (1.0 - (at as f64 + 0.5 - (nth as f64 + 0.5) * scale).abs() / scale.max(1.0)).max(0.0);
        let total: f64 = (0..from).map(weight).sum();
        (0..from).map(move |at| (weight(at) / total) as f32)
    };
    (0..to).flat_map(row).collect()
}

impl Wire<'_> {
    /// `[height, width]`
    fn size(&self) -> Self {
        self.then("Shape", &[], vec![Attribute::int("start", 2)])
    }

    fn joined(&self, other: &Self) -> Self {
        self.then("Concat", &[other], vec![Attribute::int("axis", 0)])
    }

    fn resized(&self, shape: &Self, flags: Vec<Attribute>) -> Self {
        self.bilinear(&[None, Some(shape)], flags)
    }

    /// This value's shape, with another `[height, width]`.
    fn shape_at(&self, size: &Self) -> Self {
        self.then("Shape", &[], vec![Attribute::int("end", 2)]).joined(size)
    }

    /// Few runtimes have a `Resize` that averages, so each axis in turn stands for the channels of a 1×1 convolution.
    fn resampled(&self, from: Size, to: Size) -> Self {
        let permuted = |x: &Self, order: [i64; 4]| x.then("Transpose", &[], vec![Attribute::ints("perm", &order)]);
        let along = |x: Self, from: usize, to: usize| {
            x.then(
                "Conv",
                &[&self.floats(&[to, from, 1, 1], resize_weights(from, to))],
                vec![Attribute::ints("kernel_shape", &[1, 1])],
            )
        };
        let narrow = along(permuted(self, [0, 3, 2, 1]), from.width, to.width);
        permuted(&along(permuted(&narrow, [0, 2, 1, 3]), from.height, to.height), [0, 3, 1, 2])
    }

    /// As decoding and [`ImageOptions::adjust`] do.
    fn adjusted(&self, options: &ImageOptions) -> Self {
        let number = |value| self.floats(&[], vec![value]);
        let mut x = self.clone();
        let is_marker = |marker: &NoData| match marker.0 {
            value if value.is_finite() => self.then("Equal", &[&number(value)], vec![]),
            _ => self.then("IsNaN", &[], vec![]).then("Or", &[&self.then("IsInf", &[], vec![])], vec![]),
        };
        if let Some(missing) =
            options.no_data.iter().map(is_marker).reduce(|any, next| any.then("Or", &[&next], vec![]))
        {
            let real = missing.then("Where", &[&number(f32::MAX), self], vec![]);
            let lowest = real.reduced("ReduceMin", &[1, 2, 3]);
            let lowest =
                lowest.then("Equal", &[&number(f32::MAX)], vec![]).then("Where", &[&number(0.0), &lowest], vec![]);
            x = missing.then("Where", &[&lowest, self], vec![]);
        }
        if let Some([low, high]) = options.window {
            x = x.then("Clip", &[&number(low), &number(high)], vec![]);
        }
        if options.standardise {
            let mean = |of: &Self| of.reduced("ReduceMean", &[2, 3]);
            let centred = x.then("Sub", &[&mean(&x)], vec![]);
            let deviation = mean(&centred.then("Mul", &[&centred], vec![])).then("Sqrt", &[], vec![]);
            let least = mean(&x).then("Abs", &[], vec![]).then("Mul", &[&number(1e-6)], vec![]);
            let deviation =
                deviation.then("Greater", &[&least], vec![]).then("Where", &[&deviation, &number(1.0)], vec![]);
            x = centred.then("Div", &[&deviation], vec![]);
        }
        x
    }

    /// Each image stretched to the range 0 to 1.
    fn rescaled(&self) -> Self {
        let [low, high] = ["ReduceMin", "ReduceMax"].map(|operator| self.reduced(operator, &[1, 2, 3]));
        let span = high.then("Sub", &[&low], vec![]).then("Max", &[&self.floats(&[], vec![f32::MIN_POSITIVE])], vec![]);
        self.then("Sub", &[&low], vec![]).then("Div", &[&span], vec![])
    }

    /// One model's, at this image's size, which is `fixed` or free.
    fn logits(&self, Model { card, weights, .. }: &Model, fixed: Option<Size>) -> Self {
        let ModelCard { architecture, framing, normalisation, .. } = card;
        let network = weights.built_in().expect("registered models were refused");
        let adjusted = self.adjusted(weights.spec().image_options());
        let image = if framing.rescale { adjusted.rescaled() } else { adjusted };
        let is_resized = !framing.tiled && fixed != Some(framing.size);
        let framed = match fixed {
            _ if !is_resized => image,
            Some(size) => image.resampled(size, framing.size),
            None => {
                let averaging = ["antialias", "exclude_outside"].map(|name| Attribute::int(name, 1));
                image.resized(&image.shape_at(&self.ints(&sides(framing.size))), averaging.into())
            }
        };
        let [mean, deviation] =
            [&normalisation.mean, &normalisation.deviation].map(|own| self.floats(&[1, own.len(), 1, 1], own.clone()));
        let x = framed.then("Sub", &[&mean], vec![]).then("Div", &[&deviation], vec![]);

        if weights.spec().image_options().volumes.is_some() {
            return self.volume_logits(&x, &network, weights.multiples());
        }
        let multiple = network.size_multiple() as i64;
        let (size, pads) = match if framing.tiled { fixed } else { Some(framing.size) }.map(sides) {
            Some(size) => {
                (self.ints(&size), self.ints(&[&[0; 6], &size.map(|side| (-side).rem_euclid(multiple))[..]].concat()))
            }
            None => {
                let more = x.size().then("Neg", &[], vec![]).then("Mod", &[&self.ints(&[multiple])], vec![]);
                (x.size(), self.ints(&[0; 6]).joined(&more))
            }
        };
        let x = x.then("Pad", &[&pads], vec![]);
        let padded = x.through(&network, 1);
        let logits = padded.then("Slice", &[&self.ints(&[0, 0]), &size, &self.ints(&[2, 3])], vec![]);
        match fixed.map(sides) {
            _ if !is_resized => logits,
            Some([height, width]) => {
                logits.resized(&self.ints(&[1, architecture.head.outputs() as i64, height, width]), vec![])
            }
            None => logits.resized(&logits.shape_at(&self.size()), vec![]),
        }
    }

    /// `depth` is any that the network takes: the graph finds the true one when it runs.
    fn through(self, network: &BuiltIn, depth: usize) -> Self {
        match network {
            BuiltIn::UNet(network) => network.run(self, Norm::Running),
            BuiltIn::UNet3d(network) => network.run(self, depth, Norm::Running),
            BuiltIn::ConvNeXt(network) => network.run(&self.clone(), self, Norm::Running),
        }
    }

    /// The `[planes, rows, columns]` of the graph's input.
    fn volume_shape(&self) -> Self {
        Self { name: INPUT.into(), ..*self }.size()
    }

    /// From a volume to one image, with the planes one below the other.
    fn stacked(&self) -> Self {
        let columns = self.then("Shape", &[], vec![Attribute::int("start", 4)]);
        self.then("Reshape", &[&self.ints(&[0, 0, -1]).joined(&columns)], vec![])
    }

    /// The reverse of [`Self::stacked`].
    fn unstacked(&self) -> Self {
        self.then("Reshape", &[&self.ints(&[0, 0]).joined(&self.volume_shape())], vec![])
    }

    /// Both `normalised` and the result are stacked.
    fn volume_logits(&self, normalised: &Self, network: &BuiltIn, multiples: [usize; 3]) -> Self {
        let exchanged = |x: Self| x.then("Transpose", &[], vec![Attribute::ints("perm", &[1, 0, 2, 3])]);
        let shape = self.volume_shape();
        let more = shape.then("Neg", &[], vec![]).then("Mod", &[&self.ints(&multiples.map(|own| own as i64))], vec![]);
        let channels = normalised.then("Reshape", &[&self.ints(&[-1]).joined(&shape)], vec![]);
        let padded = channels.then("Pad", &[&self.ints(&[0; 5]).joined(&more)], vec![Attribute::text("mode", "edge")]);
        let logits = exchanged(exchanged(padded).through(network, multiples[0]));
        let logits = logits.then("Slice", &[&self.ints(&[0; 3]), &shape, &self.ints(&[1, 2, 3])], vec![]);
        logits.then("Unsqueeze", &[&self.ints(&[0])], vec![]).stacked()
    }

    /// 1 where this is above `other`, and else 0.
    fn exceeds(&self, other: &Self) -> Self {
        self.then("Greater", &[other], vec![]).then("Cast", &[], vec![Attribute::int("to", FLOAT.into())])
    }

    /// From logits. `values` are what each class is stored as. Of equals, the first class wins.
    fn mask(&self, card: &ModelCard, values: &[Vec<f32>], threshold: Option<f64>) -> Self {
        let head = card.architecture.head;
        let bar =
            self.floats(&[1], vec![threshold.map_or(0.0, |threshold| (threshold / (1.0 - threshold)).ln() as f32)]);
        let value = |class: usize| self.floats(&[1, values[class].len(), 1, 1], values[class].clone());
        let choose = |is_chosen: &Self, class: usize, otherwise: &Self| {
            let others = is_chosen.then("Mul", &[&self.floats(&[1], vec![-1.0])], vec![]).then(
                "Add",
                &[&self.floats(&[1], vec![1.0])],
                vec![],
            );
            is_chosen.then("Mul", &[&value(class)], vec![]).then(
                "Add",
                &[&others.then("Mul", &[otherwise], vec![])],
                vec![],
            )
        };
        let of_class = |class: i64| {
            self.then("Slice", &[&self.ints(&[class]), &self.ints(&[class + 1]), &self.ints(&[1])], vec![])
        };
        match head.task() {
            Task::Multilabel => self.exceeds(&bar).then("Mul", &[&self.floats(&[1], vec![255.0])], vec![]),
            Task::Binary => choose(&self.exceeds(&bar), 1, &value(0)),
            _ => {
                let mut highest = of_class(0).then("Add", &[&bar], vec![]);
                let mut mask = value(0);
                for class in 1..head.outputs() {
                    let own = of_class(class as i64);
                    let is_higher = own.exceeds(&highest);
                    if class + 1 < head.outputs() {
                        highest = highest.then("Max", &[&own], vec![]);
                    }
                    mask = choose(&is_higher, class, &mask);
                }
                mask
            }
        }
    }
}

/// Each class's value in a mask: one number, or three if any is a colour.
fn stored_values(card: &ModelCard) -> Vec<Vec<f32>> {
    let values = MaskStyle::of(&card.labels).values;
    let channels = if values.iter().all(|value| value.as_whole().is_some()) { 1 } else { 3 };
    let numbers = |value: &MaskValue| match value {
        MaskValue::Colour(rgb) => rgb.map(f32::from).into(),
        _ => vec![value.as_whole().unwrap_or(0) as f32; channels],
    };
    values.iter().map(numbers).collect()
}

pub fn graph(models: &[Model], threshold: Option<f64>, size: Option<Size>, opset: i64) -> Graph {
    let card = &models[0].card;
    let head = card.architecture.head;
    let graph = RefCell::new(Graph { name: "surefoot".into(), ..Graph::default() });
    let is_volume = models[0].weights.spec().image_options().volumes.is_some();
    let input = Wire { graph: &graph, opset, name: INPUT.into() };
    let image = if is_volume { input.stacked() } else { input };
    let output = |wire: Wire, name: &str| if is_volume { wire.unstacked() } else { wire }.named(name);
    let described = |name, channels| {
        if is_volume { ValueInfo::volume(name, channels) } else { ValueInfo::images(name, channels, size) }
    };
    let mut logits = image.logits(&models[0], size);
    if models.len() > 1 {
        let sum = models[1..].iter().fold(logits, |sum, model| sum.then("Add", &[&image.logits(model, size)], vec![]));
        logits = sum.then("Mul", &[&image.floats(&[1], vec![(models.len() as f32).recip()])], vec![]);
    }
    match head.task() {
        Task::Multiclass => output(logits.then("Softmax", &[], vec![Attribute::int("axis", 1)]), OUTPUT),
        _ => output(logits.then("Sigmoid", &[], vec![]), OUTPUT),
    }
    let values = stored_values(card);
    output(logits.mask(card, &values, threshold), MASK);

    let mask_channels = if head.task() == Task::Multilabel { head.outputs() } else { values[0].len() };
    let mut graph = graph.into_inner();
    graph.input.push(described(INPUT, card.architecture.channels));
    graph
        .output
        .extend([(OUTPUT, head.outputs()), (MASK, mask_channels)].map(|(name, channels)| described(name, channels)));
    graph
}
