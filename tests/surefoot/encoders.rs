//! Pretrained ResNets as the way down.

use crate::server::{Reply, Server};
use crate::support::*;
use ndarray::Array4;
use surefoot::config::{Draft, Plan, Size};
use surefoot::data::{CheckedDataset, inspect};
use surefoot::model::{Architecture, Norm};
use surefoot::nn::{ConvNorm, Engine, FeatureMap, Images, Isa, Layers, Skip, Statistics, download};
use surefoot::params::{ParamStore, Parameter};

const TRAIN: &str = "train --config small.toml --set model.encoder=resnet18 --set model.widths=[4,4,4,8,8]";

/// Computes the encoder alone, and notes what the stem and each block give.
struct Spy<'a> {
    map: Option<FeatureMap>,
    engine: &'a Engine,
    channels: usize,
    seen: &'a std::cell::RefCell<Vec<Vec<f32>>>,
}

impl Spy<'_> {
    fn noted(self) -> Self {
        let [map, copy] = self.map.unwrap().fork();
        let channels = self.channels;
        let picks = (0..8 * channels).map(|at| f32::from(at % channels == at / channels * channels / 8)).collect();
        let weight = &self.engine.upload(picks, [8, channels, 1, 1]).into();
        let ones = &self.engine.upload(vec![1.0; 8], [8]).into();
        let layer = ConvNorm {
            weight,
            gamma: ones,
            beta: ones,
            mean: ones,
            variance: ones,
            of_batch: true,
            stride: 1,
            group: None,
            relu: false,
        };
        let Statistics { mean, variance } = copy.conv_norm_relu(None, layer).1;
        self.seen.borrow_mut().push([mean, variance].map(|values| download(values).unwrap()).concat());
        Self { map: Some(map), ..self }
    }
}

impl Layers for Spy<'_> {
    type Logits = ();

    fn conv_norm_relu(self, _: Option<Skip<Self>>, layer: ConvNorm) -> (Self, Statistics) {
        let map = self.map.map(|map| map.conv_norm_relu(None, layer).0);
        (
            Self { map, channels: layer.weight.val().dims()[0], ..self },
            Statistics { mean: layer.mean.val(), variance: layer.variance.val() },
        )
    }

    fn overlapping_pool(self) -> Self {
        let spy = self.noted();
        Self { map: spy.map.map(Layers::overlapping_pool), ..spy }
    }

    fn fork(self) -> [Self; 2] {
        let Self { map, engine, channels, seen } = self;
        map.unwrap().fork().map(|map| Self { map: Some(map), engine, channels, seen })
    }

    fn add_relu(self, other: Self) -> Self {
        Self { map: self.map.zip(other.map).map(|(own, other)| own.add_relu(other)), ..self }.noted()
    }

    fn max_pool(self) -> (Self, Skip<Self>) {
        unreachable!("a ResNet has none")
    }

    fn conv_transpose2d(self, _: &Parameter<4>, _: &Parameter<1>) -> Self {
        Self { map: None, ..self }
    }

    fn conv1x1(self, _: &Parameter<4>, _: &Parameter<1>) {}
}

pub fn with_fetched_encoder(place: &Workplace, encoder: &str, channels: usize) -> CheckedDataset {
    let root = place.path(&format!("{encoder}-{channels}"));
    let images = Array4::from_shape_vec([6, 64, 64, channels], noise(6 * 64 * 64 * channels, 0)).unwrap();
    let masks = ndarray::Array3::from_shape_fn([6, 64, 64], |(nth, y, x)| u8::from(y > 20 + nth && x > 30));
    std::fs::create_dir(&root).unwrap();
    ndarray_npy::write_npy(root.join("data_train.npy"), &images).unwrap();
    ndarray_npy::write_npy(root.join("mask_train.npy"), &masks).unwrap();
    let mut draft = Draft::default();
    draft.set_root(&root);
    draft.set(&format!("model.encoder={encoder}"));
    let data = inspect(Plan::new(draft).unwrap(), &place.path("cache"), &()).into_checked().unwrap();
    surefoot::fetch::encoder(&data, &()).unwrap();
    data
}

/// The features that timm's encoder gave.
#[derive(serde::Deserialize)]
pub struct TimmCase {
    pub encoder: String,
    pub channels: usize,
    pub features: Vec<Vec<f32>>,
}

impl TimmCase {
    pub fn all(name: &str) -> Vec<Self> {
        serde_json::from_slice(&std::fs::read(fixture(name)).unwrap()).unwrap()
    }
}

#[test]
#[ignore = "downloads timm's weights"]
fn features_match_timms_for_any_number_of_channels() {
    let place = Workplace::empty();
    let engine = Engine::fused_cpu(Isa::best());
    let size = Size { height: 96, width: 128 };
    for TimmCase { encoder, channels, features } in TimmCase::all("timm.json") {
        let data = with_fetched_encoder(&place, &encoder, channels);
        let weights =
            ParamStore::upload(Architecture::of(&data), surefoot::run::first_arrays(&data).unwrap(), &engine).unwrap();

        let values = (0..size.pixels() * channels)
            .map(|index| ((index as f64).powi(2).sin() + (index as f64 / 900.0).sin()) as f32);
        let images = Images::new(values.collect(), size, channels).unwrap();
        let seen = Default::default();
        let spy = Spy { map: Some(engine.features(images, size)), engine: &engine, channels, seen: &seen };
        weights.unet().unwrap().run(spy, Norm::Running);
        assert_eq!(seen.borrow().len(), features.len());
        for (block, (found, expected)) in seen.take().iter().zip(&features).enumerate() {
            assert_close(found, expected, 1e-3, &format!("{encoder}, {channels} channels, block {block}"));
        }
    }

    // From a file, which must be the right encoder's.
    let from_file = |encoder: &str| {
        format!(
            "{TRAIN} --set train.max_steps=1 --set model.pretrained={}",
            place.path(&format!("cache/encoders/{encoder}.a1_in1k.safetensors")).display()
        )
    };
    let discs = Workplace::with_discs(6, 64, 64);
    discs.run(&from_file("resnet50")).exits(2, &["C013", "a deeper network"]);
    discs.run(&(from_file("resnet18") + " --set model.encoder=resnet34")).exits(2, &["C013", "it has no layer1.2"]);
    discs.run(&from_file("resnet18")).exits(0, &["on resnet18"]);

    // Damage in the cache.
    let cached = "cache/encoders/resnet18.a1_in1k.safetensors";
    let mut weights = place.read(cached);
    discs.write(cached, &weights);
    let offline =
        || finish(discs.command(&format!("{TRAIN} --set train.max_steps=1 --overwrite")).env("HF_HUB_OFFLINE", "1"));
    offline().exits(0, &[]);
    weights[1 << 20..2 << 20].fill(0);
    discs.write(cached, &weights);
    offline().exits(4, &["aren't here"]);
}

#[test]
fn an_encoder_learns_and_resumes_exactly() {
    let place = Workplace::with_discs(10, 64, 40);
    let train = format!("{TRAIN} --set model.pretrained=false --set train.epochs=3 --set train.learning_rate=0.003");
    place.json(&train);
    place.json(&format!("{train} --out broken --set train.max_steps=2"));
    place.json(&format!("{train} --out broken --resume"));
    let history = place.history("runs/small");
    assert!(history == place.history("broken") && number(&history[2][2]) < number(&history[0][2]), "{history:?}");
}

#[test]
fn without_the_hub_the_message_says_which_file_to_put_where() {
    let place = Workplace::with_discs(6, 64, 64);
    let hub = Server::start(|_, _| Reply::Status(404));
    let by_hand = [
        "/timm/resnet18.a1_in1k/resolve/main/model.safetensors",
        "cache/encoders/resnet18.a1_in1k.safetensors",
        "model.pretrained =",
    ];
    let train = |offline| finish(place.command(TRAIN).env("HF_ENDPOINT", &hub.address).env("HF_HUB_OFFLINE", offline));
    train("1").exits(4, &by_hand);
    assert!(hub.requests().is_empty());
    train("0").exits(4, &by_hand).exits(4, &["404"]);
    std::fs::write(place.path(by_hand[1]), "<html>").unwrap();
    train("0").exits(2, &["not a whole .safetensors file", by_hand[0]]);
    assert!(!place.path("runs/small").exists());
}

#[test]
fn the_token_goes_to_the_hub_alone_and_its_cache_comes_first() {
    let storage = Server::start(|_, _| Reply::Status(404));
    let location = format!("location: {}/weights", storage.address);
    let hub = Server::start(move |_, _| Reply::With(302, location.clone()));
    let place = Workplace::with_discs(6, 64, 64);
    let train = || finish(place.command(TRAIN).env("HF_ENDPOINT", &hub.address).env("HF_TOKEN", "secret"));
    assert!(!train().exits(4, &["404"]).stderr.contains("secret"));
    assert!(hub.requests()[0].has_token && !storage.requests()[0].has_token);

    let repository = "huggingface/hub/models--timm--resnet18.a1_in1k";
    place.write(&format!("{repository}/refs/main"), "abc");
    place.write(&format!("{repository}/snapshots/abc/model.safetensors"), b"\x02\0\0\0\0\0\0\0{}");
    train().exits(2, &["C013", "it has no "]);
    assert_eq!(hub.requests().len(), 1);
}

#[test]
fn settings_that_do_not_fit_an_encoder_are_named() {
    let place = Workplace::with_discs(6, 64, 64);
    place.run("train --config small.toml --set model.encoder=resnet18").exits(2, &["needs 5 widths"]);
    place.run("train --config small.toml --set model.pretrained=true").exits(2, &["only an encoder"]);
    place.run(&format!("{TRAIN} --set model.norm=group")).exits(2, &["made for batch norm"]);
    place.run(&format!("{TRAIN} --set data.size=16")).exits(2, &["32 pixels a side"]);
}
