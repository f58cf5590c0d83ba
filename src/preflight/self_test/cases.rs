//! Small computations whose numbers two engines must agree on.

use crate::config::{Binary, Draft, Head, HeadKind, LossPlan, Multiclass, Multilabel, Plan, Size};
use crate::data::{IGNORE, Normalisation, Values};
use crate::diagnostic::Result;
use crate::loss::Loss;
use crate::model::convnext::Block;
use crate::model::{Architecture, ForwardPass, Labels, Logits, ModelChoice};
use crate::nn::{Affine, ConvNorm, Engine, FeatureMap, Images, Layers, Operators, Update, download};
use crate::params::layout::{Init, Source};
use crate::params::{ParamStore, Parameter};
use crate::train::{StepSettings, Trainer};
use burn::tensor::Tensor;

/// Values with what they are, the forward pass's first, up to "the loss".
pub(super) type Numbers = Vec<(String, Vec<f32>)>;

/// With their labels. The sides are odd, so that padding and cutting are tested too.
pub(super) fn images_and_labels(count: usize) -> (Images, Vec<u8>) {
    let size = Size { height: 31, width: 39 };
    // Broad waves give every level something to learn, and so a gradient that stands out from the rounding.
    let value = |index: usize| {
        let y = (index / 3 / size.width) as f64;
        let x = (index / 3 % size.width) as f64;
        let channel = (index % 3) as f64;
        (128.0 + 100.0 * (0.11 * y + channel).sin() * (0.13 * x + channel).cos() + 25.0 * (index as f64).powi(2).sin())
            as u8
    };
    let values = Vec::from_iter((0..count * size.pixels() * 3).map(value));
    let labels = values.iter().step_by(3).map(|&value| u8::from(value > 160)).collect();
    let normalisation = Normalisation { mean: vec![120.0, 128.0, 136.0], deviation: vec![80.0, 90.0, 100.0] };
    (Images::stored(Values::U8(values), size, &normalisation).expect("whole images"), labels)
}

/// What the default UNet lacks: a ResNet's layers, group norm, and the focal and Tversky terms.
pub(super) fn of_other_layers(engine: &Engine) -> Result<Numbers> {
    let (images, labels) = images_and_labels(1);
    let mut leaves = Leaves { engine, leaves: vec![] };
    let mut conv = |x: FeatureMap, name: &str, [inputs, side, stride]: [usize; 3], group, relu| {
        let weight = &leaves.add(format!("{name}'s weights"), [16, inputs, side, side], [0.0, 0.2]);
        let [gamma, beta] = &[("gamma", 1.0), ("beta", 0.1)]
            .map(|(part, middle)| leaves.add(format!("{name}'s {part}"), [16], [middle, 0.2]));
        let [mean, variance] = &[(); 2].map(|()| engine.upload(vec![1.0; 16], [16]).into());
        x.conv_norm_relu(None, ConvNorm { weight, gamma, beta, mean, variance, of_batch: true, stride, group, relu }).0
    };
    let stem = conv(engine.features(images, Size { height: 32, width: 40 }), "the stem", [3, 7, 2], None, true);
    let [x, around] = stem.overlapping_pool().fork();
    let x = conv(x, "a block", [16, 3, 2], Some(4), true);
    let mut x = x.add_relu(conv(around, "a shortcut", [16, 1, 2], None, false));
    let constant = |len: usize| engine.upload((0..len).map(|index| 0.3 * (index as f32).sin()).collect(), [len]);
    for _ in 0..3 {
        x = x.conv_transpose2d(&constant(16 * 16 * 4).reshape([16, 16, 2, 2]).into(), &constant(16).into());
    }
    let logits = x.conv1x1(&constant(16).reshape([1, 16, 1, 1]).into(), &constant(1).into());
    let plan = LossPlan { dice: true, focal: 2.0, tversky: 0.7, ..LossPlan::default() };
    let (loss, logits) =
        Loss::planned(Head::Binary, &plan).zip(Logits::new(Head::Binary, logits)).expect("there is one output");
    leaves.numbers(loss.of(engine, logits, &Labels::new(Head::Binary, labels, 1)?))
}

/// Parameters that have a gradient, with values that hide no fault.
struct Leaves<'a> {
    engine: &'a Engine,
    leaves: Vec<(String, Tensor<1>)>,
}

impl Leaves<'_> {
    /// Its values lie within `spread` of `middle`.
    fn add<const D: usize>(&mut self, name: String, shape: [usize; D], [middle, spread]: [f32; 2]) -> Parameter<D> {
        let len = shape.iter().product();
        let values = (0..len).map(|index| middle + spread * ((index + self.leaves.len()) as f64).powi(2).sin() as f32);
        let leaf = self.engine.upload(values.collect(), [len]).autodiff().require_grad();
        self.leaves.push((name, leaf.clone()));
        leaf.reshape(shape).into()
    }

    /// The loss, and each one's gradient.
    fn numbers(self, loss: Tensor<1>) -> Result<Numbers> {
        let gradients = loss.backward();
        let of_leaf =
            |(name, leaf): (String, Tensor<1>)| Some((format!("the gradient of {name}"), leaf.grad(&gradients)?));
        let all = [("the loss".into(), loss.without_autodiff())]
            .into_iter()
            .chain(self.leaves.into_iter().filter_map(of_leaf));
        all.map(|(what, values)| Ok((what, download(values)?))).collect()
    }
}

impl Source for Leaves<'_> {
    fn take<const D: usize>(&mut self, name: String, shape: [usize; D], init: Init) -> Parameter<D> {
        let range = if let Init::Random { fan_in } = init { [0.0, 2.0 / (fan_in as f32).sqrt()] } else { [0.7, 0.5] };
        self.add(name, shape, range)
    }
}

/// A ConvNeXt's stem, a block, and the way down and up again.
pub(super) fn of_convnext_layers(engine: &Engine) -> Result<Numbers> {
    const CHANNELS: usize = 36;
    let (images, labels) = images_and_labels(2);
    let mut leaves = Leaves { engine, leaves: vec![] };
    let stem = Affine::new("the stem", [CHANNELS, 3, 4, 4], CHANNELS, &mut leaves);
    let block = Block::new("a block", CHANNELS, &mut leaves);
    let head = Affine::new("the head", [1, CHANNELS, 2, 2], 1, &mut leaves);

    let mut pass = ForwardPass::new(engine, &images, Head::Binary, true);
    let padded = pass.padded(images, 8);
    let x = block.forward(&pass, pass.patch_conv(pass.tensor_of(padded), &stem));
    let logits = pass.upsample_to_images(pass.upsample(pass.patch_conv(x, &head), 2), 4);
    let logits = Logits::new(Binary, logits).expect("there is one output");
    leaves.numbers(Loss::bce(Binary).with_dice().of(engine, logits, &Labels::new(Binary, labels, 2)?))
}

/// A batch in two parts with deep supervision, the weight average and a prediction: all that a step asks of Burn itself.
pub(super) fn of_unet(engine: &Engine) -> Result<Numbers> {
    let (images, labels) = images_and_labels(2);
    let labels = Labels::new(Binary, labels, 2)?;
    let architecture = Architecture { deep_supervision: true, ..Architecture::new(3, vec![6, 8, 12], Binary) };
    let mut trainer = Trainer::new(ParamStore::initial(architecture, 0, engine), Loss::bce(Binary).with_dice());
    let parts = images.clone().each().into_iter().zip(labels.each()).collect();
    let mut numbers = trainer.explain(trainer.forward_backward(parts)?.expect("the labels count"))?;

    trainer.update_ema(0.9);
    trainer.step(images.clone(), &labels, StepSettings { rate: 0.01, weight_decay: 0.01, clip_norm: 1.0 })?;
    trainer.update_ema(0.9);
    let logits = trainer.averaged([images.clone()].into_iter())?.predict(images)?;
    numbers.push(("the prediction after a step".into(), download(logits.into_tensor())?));
    Ok(numbers)
}

/// Two small volumes, through a level of each kind.
pub(super) fn of_unet3d(engine: &Engine) -> Result<Numbers> {
    const DEPTH: usize = 4;
    let size = Size { height: 11, width: 14 };
    let wave = |index: usize| (0.05 * index as f32).sin() * (0.4 * (index % size.width) as f32).cos();
    let noise = scattered(2 * DEPTH * size.pixels(), 0.2);
    let values = Vec::from_iter(noise.iter().enumerate().map(|(index, noise)| wave(index) + noise));
    let labels = Labels::new(Binary, values.iter().map(|&value| u8::from(value > 0.3)).collect(), 2 * DEPTH)?;
    let images = Images::new(values, size, 1).and_then(|images| images.in_volumes(DEPTH)).expect("whole volumes");

    let config = "data = { synthetic = 2, spacing = [2, 1, 1], patch = [4, 11, 14] }\nmodel.widths = [6, 8, 12]";
    let plan = Plan::new(Draft::parse("the self-test", config, None)?)?;
    let spec = ModelChoice::of(&plan).spec(Architecture::planned(&plan, 1, Binary))?;
    let trainer = Trainer::new(ParamStore::initial(spec, 0, engine), Loss::bce(Binary).with_dice().pooled());
    trainer.explain(trainer.forward_backward(vec![(images, labels)])?.expect("the labels count"))
}

/// From −`size` to `size`.
fn scattered(len: usize, size: f32) -> Vec<f32> {
    (0..len).map(|index| size * ((index + len) as f64).powi(2).sin() as f32).collect()
}

/// Each head, with ignored pixels, plain and with every option.
pub(super) fn of_losses(engine: &Engine) -> Result<Numbers> {
    // More pixels than one cube sums.
    let [batch, height, width] = [2, 67, 63];
    let multiclass = Head::Multiclass(Multiclass::new(3).expect("three classes are enough"));
    let multilabel = Multilabel::sigmoid::<3>().erased();
    let mut numbers = Numbers::new();
    for head in [Head::Binary, multiclass, multilabel] {
        let name = head.task().name();
        let label =
            |pixel: usize| if pixel.is_multiple_of(7) { IGNORE } else { (pixel / 5 % head.classes_a_plane()) as u8 };
        let labels = Labels::new(head, (0..batch * head.planes() * height * width).map(label).collect(), batch)?;
        let class_weights = Some((1..=head.classes_a_plane()).map(|weight| weight as f64).collect());
        let elaborate = LossPlan { dice: true, focal: 2.0, tversky: 0.7, class_weights, ..LossPlan::default() };
        for plan in [LossPlan { dice: false, ..LossPlan::default() }, elaborate] {
            let shape = [batch, height, width, head.outputs()];
            let leaf = engine.upload(scattered(shape.iter().product(), 4.0), shape).autodiff().require_grad();
            let logits = Logits::new(head, leaf.clone()).expect("they have the head's outputs");
            let loss = Loss::planned(head, &plan).expect("each class has a weight").of(engine, logits, &labels);
            let gradient = leaf.grad(&loss.backward()).expect("the loss depends on the logits");
            numbers.push((format!("the {name} loss"), download(loss.without_autodiff())?));
            numbers.push((format!("the gradient of the {name} loss"), download(gradient)?));
        }
    }
    Ok(numbers)
}

/// The guard's sum, AdamW and the moving average.
pub(super) fn of_updates(engine: &Engine) -> Result<Numbers> {
    // More values than one cube sums.
    let len = 300 * crate::params::ALIGNMENT;
    let vector = |skip: usize| engine.upload(scattered(len + skip, 1.0).split_off(skip), [len]);
    let update = Update { clip: 0.5, beta1: 0.9, beta2: 0.8, decay: 0.7, step: 0.1, epsilon: 0.01 };
    let squares = engine.upload(scattered(len, 1.0).into_iter().map(f32::abs).collect(), [len]);
    let [weights, mean, square] = engine.adamw(update, vector(1), [vector(2), vector(3), squares]);
    let results = [
        (
            "the guard",
            engine.guard([engine.upload(vec![50.0], [1]), vector(1), engine.upload(scattered(700, 4.0), [700])]),
        ),
        ("a sum", engine.add(engine.add(vector(1), vector(2)), engine.zeros(len))),
        ("a moving average", engine.blend(vector(1), vector(2), 0.25)),
        ("AdamW's step", weights),
        ("AdamW's first moment", mean),
        ("AdamW's second moment", square),
    ];
    results.into_iter().map(|(what, values)| Ok((what.into(), download(values)?))).collect()
}
