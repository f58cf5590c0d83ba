//! Models and losses that a program registers: in this process, and through examples/custom_model.rs.

use crate::support::*;
use std::path::{Path, PathBuf};
use surefoot::burn;
use surefoot::burn::module::Module;
use surefoot::burn::nn::conv::{Conv2d, Conv2dConfig};
use surefoot::burn::nn::{BatchNorm, BatchNormConfig};
use surefoot::burn::tensor::activation::sigmoid;
use surefoot::burn::tensor::{Device, Tensor};
use surefoot::config::{Binary, Head, HeadKind, Size};
use surefoot::diagnostic::Code;
use surefoot::loss::{Criterion, Loss};
use surefoot::model::{Architecture, ForwardPass, Labels, Logits, ModelSpec, Registry, Segmenter};
use surefoot::nn::{ConvNormRelu, Engine, FeatureMap, Images, Layers, UpConv};
use surefoot::params::ParamStore;
use surefoot::train::{Outcome, StepSettings, Trainer};

const SETTINGS: StepSettings = StepSettings { rate: 0.02, weight_decay: 0.1, clip_norm: 12.0 };
const SIZE: Size = Size { height: 7, width: 9 };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Quirk {
    None,
    FrozenStem,
    SkipsItsNorm,
    EndsInSigmoid,
    CallsLogitsProbabilities,
    HalvesTheSize,
}

/// Stock, fused, and stock layers again.
#[derive(Module, Debug)]
struct Mixed {
    stem: Conv2d,
    norm: BatchNorm,
    down: ConvNormRelu,
    up: UpConv,
    merge: ConvNormRelu,
    head: Conv2d,
    #[module(skip)]
    quirk: Quirk,
}

impl Mixed {
    fn new(quirk: Quirk, architecture: &Architecture<Head>, device: &Device) -> Self {
        let stem = Conv2dConfig::new([architecture.channels, 5], [1, 1]).with_bias(false).init(device);
        let stride = if quirk == Quirk::HalvesTheSize { 2 } else { 1 };
        Self {
            stem: if quirk == Quirk::FrozenStem { stem.no_grad() } else { stem },
            norm: BatchNormConfig::new(5).init(device),
            down: ConvNormRelu::new(5, 6, device),
            up: UpConv::new(6, 3, device),
            merge: ConvNormRelu::new(8, 4, device),
            head: Conv2dConfig::new([4, architecture.head.outputs()], [1, 1]).with_stride([stride; 2]).init(device),
            quirk,
        }
    }
}

impl Segmenter for Mixed {
    fn forward(&self, images: FeatureMap, pass: &mut ForwardPass) -> Vec<Logits> {
        let mut x = self.stem.forward(images.into_tensor());
        if self.quirk != Quirk::SkipsItsNorm {
            x = self.norm.forward(x);
        }
        let (pooled, skip) = FeatureMap::from_tensor(x, pass).max_pool();
        let coarse = self.down.forward(pooled, None, pass);
        let merged = self.merge.forward(self.up.forward(coarse), Some(skip), pass);
        let outputs = self.head.forward(merged.into_tensor());
        vec![match self.quirk {
            Quirk::EndsInSigmoid => pass.logits_of_probabilities(sigmoid(outputs)),
            Quirk::CallsLogitsProbabilities => pass.logits_of_probabilities(outputs * 100.0),
            _ => pass.logits(outputs),
        }]
    }

    fn size_multiple(&self) -> usize {
        2
    }
}

fn weights(quirk: Quirk, engine: &Engine) -> ParamStore<Binary> {
    let name = format!("{quirk:?}");
    Registry::builtin().with(&name, move |architecture, device| Mixed::new(quirk, architecture, device)).install();
    let spec = ModelSpec::new(Architecture::new(2, vec![4], Binary), Some(&name)).unwrap();
    // Not from Burn's random generator, which the tests share.
    let mut arrays = spec.initial(0);
    for (nth, array) in arrays.values_mut().filter(|array| array.shape.len() > 1 || array.shape[0] < 4).enumerate() {
        array.values = noise(array.values.len(), nth as u64);
    }
    ParamStore::upload(spec, arrays, engine).unwrap()
}

fn batch() -> (Images, Labels<Binary>) {
    let values = noise(3 * SIZE.pixels() * 2, 0);
    let labels = values.iter().step_by(2).map(|&value| u8::from(value > 0.2)).collect();
    (Images::new(values, SIZE, 2).unwrap(), Labels::new(Binary, labels, 3).unwrap())
}

/// The losses of some steps, and then a prediction.
fn trained(quirk: Quirk, engine: &Engine) -> (Vec<f32>, Vec<f32>) {
    let mut trainer = Trainer::new(weights(quirk, engine), Loss::bce(Binary).with_dice());
    let (images, labels) = batch();
    let losses = (0..8).map(|_| trainer.step(images.clone(), &labels, SETTINGS).unwrap().loss().unwrap()).collect();
    (losses, trainer.weights().predict(images).unwrap().download().unwrap())
}

/// The first engine is the reference.
pub fn compare_mixed(engines: &[Engine]) {
    let (losses, logits) = trained(Quirk::None, &engines[0]);
    assert!(losses[7] < 0.9 * losses[0], "{losses:?}");
    for engine in &engines[1..] {
        let (found_losses, found_logits) = trained(Quirk::None, engine);
        assert_close(&found_losses, &losses, 1e-3, "losses");
        assert_close(&found_logits, &logits, 2e-2, "the prediction");
    }
}

#[test]
fn stock_and_fused_layers_train_together_alike_on_every_engine() {
    compare_mixed(&engines());
}

#[test]
fn a_model_that_ends_in_a_sigmoid_trains_as_its_logits_would() {
    let engine = &engines()[1];
    assert_close(&trained(Quirk::EndsInSigmoid, engine).0, &trained(Quirk::None, engine).0, 1e-3, "losses");
}

#[test]
fn a_models_mistakes_are_errors_that_name_them() {
    let cases = [
        (Quirk::SkipsItsNorm, "no gradient for norm.gamma and norm.beta"),
        (Quirk::HalvesTheSize, "gives 3 maps of 5×4 pixels"),
        (Quirk::CallsLogitsProbabilities, "outside 0 to 1"),
    ];
    for (quirk, phrase) in cases {
        let (images, labels) = batch();
        let failure =
            Trainer::new(weights(quirk, &engines()[1]), Loss::bce(Binary)).step(images, &labels, SETTINGS).unwrap_err();
        assert!(failure.with_code(Code::Model).is_some() && failure.to_string().contains(phrase), "{failure}");
    }
}

#[test]
fn a_step_that_is_not_finite_changes_nothing_and_frozen_weights_never_change() {
    let mut trainer = Trainer::new(weights(Quirk::FrozenStem, &engines()[1]), Loss::bce(Binary));
    let (images, labels) = batch();
    let before = trainer.download().unwrap();
    let spoilt = Images::new(vec![f32::NAN; 3 * SIZE.pixels() * 2], SIZE, 2).unwrap();
    assert_eq!(trainer.step(spoilt, &labels, SETTINGS).unwrap(), Outcome::NotFinite);
    assert_eq!(trainer.download().unwrap(), before);

    trainer.step(images, &labels, SETTINGS).unwrap();
    let after = trainer.download().unwrap();
    assert_eq!(after["stem.weight"], before["stem.weight"]);
    for name in ["norm.running_mean", "down.variance", "head.weight"] {
        assert!(after[name] != before[name] && after[name].values.iter().all(|value| value.is_finite()), "{name}");
    }
}

#[test]
fn a_loss_of_ones_own_is_minimised() {
    struct Squared;
    impl Criterion<Binary> for Squared {
        fn loss(&self, engine: &Engine, logits: Logits<Binary>, labels: &Labels<Binary>) -> Tensor<1> {
            let logits = logits.into_tensor();
            let truth = engine.upload(labels.values().iter().copied().map(f32::from).collect(), logits.dims());
            (sigmoid(logits) - truth).square().mean()
        }
    }
    let unet = ParamStore::initial(Architecture::new(2, vec![4, 8], Binary), 0, &engines()[1]);
    let mut trainer = Trainer::new(unet, Squared);
    let (images, labels) = batch();
    let losses =
        Vec::from_iter((0..20).map(|_| trainer.step(images.clone(), &labels, SETTINGS).unwrap().loss().unwrap()));
    assert!(losses[0] < 0.4 && losses[19] < 0.6 * losses[0], "{losses:?}");
}

/// `cargo test` builds it beside the binary.
pub fn example() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_surefoot"))
        .with_file_name("examples")
        .join(format!("custom_model{}", std::env::consts::EXE_SUFFIX))
}

fn mine(place: &Workplace, words: &str) -> Finished {
    finish(&mut place.command_of(&example(), words))
}

const TRAIN: &str = "train --config small.toml --set model.name=mine --set train.average=0.9";

#[test]
fn the_example_trains_resumes_bit_for_bit_and_is_used_like_the_unet() {
    let place = Workplace::with_discs(10, 18, 15);
    mine(&place, &format!("{TRAIN} --out whole")).exits(0, &["model   mine,"]);
    mine(&place, &format!("{TRAIN} --out parts --set train.max_steps=4")).exits(0, &[]);
    mine(&place, "train --resume --out parts --set train.max_steps=99 --threads 1").exits(0, &["from step 4"]);
    let history = place.history("whole");
    assert!(place.history("parts") == history && number(&history[5][2]) < 0.8 * number(&history[0][2]), "{history:?}");
    assert!(place.read("parts/model.safetensors") == place.read("whole/model.safetensors"));

    mine(&place, "eval --run whole").exits(0, &["Scores on val"]);
    mine(&place, "predict --run whole data/images").exits(0, &["Wrote 10 masks"]);
    mine(&place, "bench --config whole/config.toml --batch-sizes 4 --seconds 0").exits(0, &["Recommended"]);
    mine(&place, "export --run whole").exits(2, &["C014", "`stem.conv` is a Conv2d"]);
    place.run("eval --run whole").exits(2, &["C014", "no model named `mine`"]);
    mine(&place, &TRAIN.replace("mine", "mien")).exits(2, &["no model named `mien`", "it has mine"]);
    mine(&place, &format!("{TRAIN} --set loss.name=other")).exits(2, &["no loss named `other`"]);
    mine(&place, &format!("{TRAIN} --set model.norm=group")).exits(2, &["`model.norm` has no effect"]);
}

#[test]
fn the_example_recovers_from_divergence() {
    let place = Workplace::with_discs(10, 16, 16);
    mine(&place, &format!("{TRAIN} --set train.learning_rate=1e30"))
        .exits(0, &["Recovered from T001", "Trained 12 steps"]);
}
