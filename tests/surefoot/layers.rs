use crate::support::*;
use proptest::prelude::*;
use std::collections::BTreeMap;
use surefoot::burn::tensor::Tensor;
use surefoot::config::{Binary, Multiclass, Size};
use surefoot::loss::Loss;
use surefoot::model::{Architecture, Labels};
use surefoot::nn::{ConvNorm, Engine, FeatureMap, Images, Isa, Layers, download};
use surefoot::params::ParamStore;
use surefoot::train::{Outcome, StepSettings, Trainer};

/// Runs every layer once, and returns the output, the statistics and every parameter's gradient.
pub fn all_layers(
    engine: &Engine,
    seed: u64,
    batch: usize,
    size: Size,
    [inputs, first, second, outputs]: [usize; 4],
) -> Vec<Vec<f32>> {
    let mut parameters = Vec::new();
    let mut parameter = |len: usize| {
        parameters.push(engine.upload(noise(len, seed + parameters.len() as u64), [len]).autodiff().require_grad());
        parameters[parameters.len() - 1].clone()
    };
    let mut conv = |from: usize, to: usize| {
        (parameter(to * from * 9).reshape([to, from, 3, 3]).into(), [(); 2].map(|()| parameter(to).into()))
    };
    let layers = [conv(inputs, first), conv(first, second), conv(outputs + first, first)];
    // In training, the running statistics only lend their shape.
    let running = [first, second, first].map(|len| engine.upload(vec![1.0; len], [len]).into());
    let [down, bottom, merge] = [0, 1, 2].map(|nth| {
        let ((weight, [gamma, beta]), running) = (&layers[nth], &running[nth]);
        ConvNorm {
            weight,
            gamma,
            beta,
            mean: running,
            variance: running,
            of_batch: true,
            stride: 1,
            group: None,
            relu: true,
        }
    });

    let images = Images::new(noise(batch * size.pixels() * inputs, 99), size, inputs).unwrap();
    let padded = Size { height: size.height.next_multiple_of(2), width: size.width.next_multiple_of(2) };
    let (x, skip) = engine.features(images, padded).conv_norm_relu(None, down).0.max_pool();
    let (x, _) = x.conv_norm_relu(None, bottom);
    let x = x.conv_transpose2d(
        &parameter(second * outputs * 4).reshape([second, outputs, 2, 2]).into(),
        &parameter(outputs).into(),
    );
    let (x, statistics) = x.conv_norm_relu(Some(skip), merge);
    let logits =
        x.conv1x1(&parameter(outputs * first).reshape([outputs, first, 1, 1]).into(), &parameter(outputs).into());

    let slopes: Tensor<4> = engine.upload(noise(logits.shape().num_elements(), 7), logits.dims());
    let gradients = (logits.clone() * slopes).sum().backward();
    let flat = [logits.flatten(0, 3).without_autodiff(), statistics.mean, statistics.variance].into_iter();
    flat.chain(parameters.iter().map(|parameter| parameter.grad(&gradients).unwrap()))
        .map(|tensor| download(tensor).unwrap())
        .collect()
}

/// As [`all_layers`], for a ResNet's layers. A batch of one gets group norm.
pub fn residual_layers(
    engine: &Engine,
    seed: u64,
    batch: usize,
    size: Size,
    [inputs, first, second]: [usize; 3],
) -> Vec<Vec<f32>> {
    let mut parameters = Vec::new();
    let mut results = Vec::new();
    let mut parameter = |len: usize| {
        parameters.push(engine.upload(noise(len, seed + parameters.len() as u64), [len]).autodiff().require_grad());
        parameters[parameters.len() - 1].clone()
    };
    let mut conv = |x: FeatureMap, [from, to, side, stride]: [usize; 4], relu| {
        let weight = &parameter(to * from * side * side).reshape([to, from, side, side]).into();
        let [gamma, beta] = &[(); 2].map(|()| parameter(to).into());
        let running = &engine.upload(vec![1.0; to], [to]).into();
        let group = (batch == 1).then(|| (2..=to).find(|group| to % group == 0).unwrap());
        let layer =
            ConvNorm { weight, gamma, beta, mean: running, variance: running, of_batch: true, stride, group, relu };
        let (x, statistics) = x.conv_norm_relu(None, layer);
        results.extend([statistics.mean, statistics.variance]);
        x
    };
    let images = Images::new(noise(batch * size.pixels() * inputs, 99), size, inputs).unwrap();
    let [x, around] = conv(engine.features(images, size), [inputs, first, 7, 2], true).overlapping_pool().fork();
    let x = conv(x, [first, second, 3, 2], true);
    let x = conv(x, [second, second, 3, 1], false);
    let [x, around] = x.add_relu(conv(around, [first, second, 1, 2], false)).fork();
    let mut x = conv(x, [second, second, 1, 1], false).add_relu(around);
    for from in [second, 2, 2] {
        x = x.conv_transpose2d(&parameter(from * 8).reshape([from, 2, 2, 2]).into(), &parameter(2).into());
    }
    let logits = x.conv1x1(&parameter(2).reshape([1, 2, 1, 1]).into(), &parameter(1).into());

    let slopes: Tensor<4> = engine.upload(noise(logits.shape().num_elements(), 7), logits.dims());
    let gradients = (logits.clone() * slopes).sum().backward();
    results.push(logits.flatten(0, 3).without_autodiff());
    results.extend(parameters.iter().map(|parameter| parameter.grad(&gradients).unwrap()));
    results.into_iter().map(|tensor| download(tensor).unwrap()).collect()
}

fn disagreement(layers: impl Fn(&Engine) -> Vec<Vec<f32>>) -> f32 {
    let results: Vec<_> = engines().iter().map(layers).collect();
    let errors = results[1..]
        .iter()
        .flat_map(|fused| fused.iter().zip(&results[0]).map(|(found, expected)| relative_error(found, expected)));
    errors.max_by(f32::total_cmp).unwrap()
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn residual_layers_and_group_norm_match_their_portable_forms(batch in 1..3_usize, height in 17..40_usize, width in 25..50_usize, channels in [1..20_usize, 4..35, 4..70]) {
        let with = |seed| disagreement(|engine| residual_layers(engine, seed, batch, Size { height, width }, channels));
        prop_assert!(with(0) < 2e-3 || with(100) < 2e-3, "{}", with(0));
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn fused_layers_match_their_portable_forms(batch in 1..4_usize, height in 5..24_usize, width in 5..30_usize, channels in [1..6_usize, 2..35, 1..70, 1..12]) {
        let with = |seed| disagreement(|engine| all_layers(engine, seed, batch, Size { height, width }, channels));
        // Now and then a value lies within rounding of the ReLU's kink, where either gradient is right. A wrong kernel
        // is wrong on other numbers too.
        prop_assert!(with(0) < 5e-4 || with(100) < 5e-4, "{}", with(0));
    }
}

#[test]
fn bf16_layers_are_near_their_portable_forms_where_the_cpu_has_them() {
    let of = |engine: &Engine| all_layers(engine, 0, 3, Size { height: 21, width: 35 }, [3, 17, 40, 9]);
    for (found, expected) in Isa::bf16().iter().flat_map(|&isa| of(&Engine::fused_cpu(isa))).zip(of(&engines()[0])) {
        assert_close(&found, &expected, 0.3, "bf16");
    }
}

#[derive(serde::Deserialize)]
struct Training {
    before: BTreeMap<String, Vec<f32>>,
    after: BTreeMap<String, Vec<f32>>,
    images: Vec<f32>,
    labels: Vec<u8>,
    losses: Vec<f32>,
    logits: Vec<f32>,
}

#[test]
fn training_steps_match_pytorch() {
    train_as_pytorch_did(engines());
}

pub fn train_as_pytorch_did(engines: Vec<Engine>) {
    let case: Training = from_pytorch("training");
    let head = Multiclass::softmax::<3>();
    let architecture = Architecture::new(3, vec![2, 3], head);
    let images = Images::new(case.images, Size { height: 5, width: 7 }, 3).unwrap();
    let labels = Labels::new(head, case.labels, 2).unwrap();
    for engine in engines {
        let mut arrays = architecture.initial(0);
        for (name, array) in &mut arrays {
            array.values = case.before[name].clone();
        }
        let weights = ParamStore::upload(architecture.clone(), arrays, &engine).unwrap();
        let mut trainer = Trainer::new(weights, Loss::cross_entropy(head).with_dice());
        let settings = StepSettings { rate: 0.02, weight_decay: 0.1, clip_norm: 0.05 };
        let losses: Vec<_> =
            (0..4).map(|_| trainer.step(images.clone(), &labels, settings).unwrap().loss().unwrap()).collect();
        assert_close(&losses, &case.losses, 1e-5, "losses");
        for (name, array) in &trainer.weights().download().unwrap() {
            assert_close(&array.values, &case.after[name], 1e-3, name);
        }
        let logits = trainer.weights().predict(images.clone()).unwrap();
        assert_close(&logits.download().unwrap(), &case.logits, 1e-4, "logits");
    }
}

#[test]
fn the_default_unet_has_as_many_parameters_as_pytorchs() {
    assert_eq!(Architecture::new(3, vec![16, 32, 64, 128, 256], Binary).parameters(), 1_942_577);
}

#[test]
fn a_step_that_is_not_finite_or_has_no_labels_changes_nothing() {
    disturb(engines().into_iter().chain(Isa::bf16().map(Engine::fused_cpu)).collect());
}

pub fn disturb(engines: Vec<Engine>) {
    let size = Size { height: 8, width: 8 };
    let settings = StepSettings { rate: 0.01, weight_decay: 0.01, clip_norm: 1.0 };
    let labels = |label| Labels::new(Binary, vec![label; 128], 2).unwrap();
    for engine in engines {
        let fresh = || {
            Trainer::new(ParamStore::initial(Architecture::new(1, vec![3, 4], Binary), 1, &engine), Loss::bce(Binary))
        };
        let images = |first| Images::new([&[first], &noise(127, 1)[..]].concat(), size, 1).unwrap();
        let mut disturbed = fresh();
        let mut calm = fresh();
        for bad in [f32::NAN, f32::INFINITY, 1e30] {
            assert_eq!(disturbed.step(images(bad), &labels(1), settings).unwrap(), Outcome::NotFinite);
        }
        assert_eq!(disturbed.step(images(0.0), &labels(255), settings).unwrap(), Outcome::NothingToLearn);
        let [disturbed, calm] = [&mut disturbed, &mut calm].map(|trainer| {
            trainer.step(images(0.0), &labels(1), settings).unwrap();
            trainer.weights().download().unwrap()
        });
        assert_eq!(disturbed, calm);
    }
}

#[test]
fn parts_of_a_batch_add_up_to_its_gradient() {
    engines()[..2].iter().for_each(compare_parts_with_the_whole);
}

/// Copies of one image have that image's norm statistics, so here splitting changes nothing at all.
pub fn compare_parts_with_the_whole(engine: &Engine) {
    let size = Size { height: 8, width: 8 };
    for (outputs, dice) in [(1, false), (1, true), (3, false), (3, true)] {
        let head = surefoot::config::Head::try_from(outputs).unwrap();
        let classes = outputs.max(2);
        // The masks differ in their classes, and in how much of them is ignored: from nothing to all.
        let masks = [0, 20, 50, 64].map(|ignored| {
            let label = |(pixel, value): (usize, f32)| match value > ignored as f32 / 100.0 {
                _ if pixel < ignored => surefoot::data::IGNORE,
                true => (1 + (pixel / 40 + ignored / 20) % (classes - 1)) as u8,
                false => 0,
            };
            Vec::from_iter(noise(64, ignored as u64).into_iter().enumerate().map(label))
        });
        let part = |masks: &[Vec<u8>]| {
            let images = Images::new(noise(64, 0).repeat(masks.len()), size, 1).unwrap();
            (images, Labels::new(head, masks.concat(), masks.len()).unwrap())
        };
        let class_weights = Some([1.0, 20.0, 3.0][..classes].into());
        let plan =
            surefoot::config::LossPlan { dice, class_weights, focal: 1.0, tversky: 0.6, weights_are_auto: false };
        let architecture = Architecture { deep_supervision: true, ..Architecture::new(1, vec![3, 4, 4], head) };
        let trainer = Trainer::new(ParamStore::initial(architecture, 1, engine), Loss::planned(head, &plan).unwrap());
        let in_parts = vec![part(&masks[..2]), part(&masks[2..3]), part(&masks[3..])];
        let [whole, split] = [vec![part(&masks)], in_parts].map(|parts| {
            let numbers = trainer.explain(trainer.forward_backward(parts).unwrap().unwrap()).unwrap();
            Vec::from_iter(
                numbers.into_iter().skip_while(|(what, _)| what != "the loss").flat_map(|(_, values)| values),
            )
        });
        assert_close(&split[..1], &whole[..1], 1e-5, &format!("the loss of {outputs} outputs, Dice {dice}"));
        assert_close(&split[1..], &whole[1..], 1e-3, &format!("the gradient of {outputs} outputs, Dice {dice}"));
    }
}
