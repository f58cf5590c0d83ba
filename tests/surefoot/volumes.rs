//! From volumes to a model, and from there to masks and scores.

use crate::scans::{self, Scan};
use crate::support::*;
use surefoot::config::{Binary, Draft, Plan, Size};
use surefoot::loss::Loss;
use surefoot::model::{Architecture, Labels, ModelSpec};
use surefoot::nn::{Engine, Images};
use surefoot::params::ParamStore;
use surefoot::train::Trainer;

const CONFIG: &str = "
data = { root = 'data', patch = [8, 16, 16], patches = 4 }
model.widths = [4, 8]
train = { epochs = 6, batch_size = 4, learning_rate = 0.03 }
";

/// Volumes in data/, and small.toml. Their files differ in their formats, and in the order and the ways of their axes.
pub fn with_scans(pairs: u32) -> Workplace {
    let place = Workplace::empty();
    for number in 0..pairs {
        let nth = number as usize;
        let name = format!("{number}.{}", ["nii.gz", "nrrd", "mha", "nii"][nth % 4]);
        let order = [[0, 1, 2], [2, 0, 1], [1, 0, 2]][nth % 3];
        for (folder, scan) in ["images", "masks"].into_iter().zip(scans::pair(number)) {
            let scan = scan.reordered(order, [nth % 2 == 1, nth > 2, nth == 4]).tilted(3.0 * f64::from(number % 5));
            place.write(&format!("data/{folder}/{name}"), scan.file(&name));
        }
    }
    place.write("small.toml", CONFIG);
    place
}

#[test]
fn volumes_and_their_slices_are_learnt_and_the_masks_score_as_the_model_does() {
    for (settings, model) in [
        ("data.dimensions=3", "3D UNet"),
        ("data.dimensions=2 --set data.patch=16 --set data.patches=16", "model   UNet"),
    ] {
        let place = with_scans(10);
        place.run(&format!("train --config small.toml --set {settings}")).exits(0, &[model]);
        place.json("predict --run runs/small data/images --overlays --probabilities");
        let [of_model, of_masks] =
            ["--run runs/small", "--pred predictions --config runs/small/config.toml --split val"]
                .map(|scored| place.json(&format!("eval {scored}")));
        assert!(number(&of_model["dice"]) > 0.9 && of_model["unit"] == "mm", "{of_model}");
        assert_eq!([&of_masks["dice"], &of_masks["hd95"]], [&of_model["dice"], &of_model["hd95"]]);
        let millilitres = scans::LABELLED as f64 * 0.8 * 0.8 * 1.25 / 1000.0;
        assert!((number(&of_model["classes"][1]["millilitres"]["truth"]) - millilitres).abs() < 1e-5, "{of_model}");
        for name in ["0.nii.gz", "1.nrrd", "2.mha", "3.nii"] {
            assert!(place.path(&format!("predictions/{name}")).is_file(), "{name}");
        }
    }
}

#[test]
fn a_larger_volume_of_another_spacing_is_predicted_in_tiles() {
    let place = with_scans(10);
    place.json("train --config small.toml");
    for (folder, scan) in ["images", "masks"].into_iter().zip(scans::pair(50)) {
        let tiled = Scan::new([96, 40, 32], |[x, y, z]| scan.at([x / 2 % 24, y % 20, z % 16]));
        place.write(&format!("new/{folder}/a.nii"), tiled.with_spacing([0.4, 0.8, 1.25]).nifti());
    }
    let scores = place.json("eval --run runs/small --data new");
    assert!(number(&scores["dice"]) > 0.85 && scores["objects"]["recall"] == 1.0, "{scores}");
}

#[test]
fn a_run_on_volumes_resumes_bit_for_bit() {
    let place = with_scans(5);
    let words = "train --config small.toml --set train.epochs=3 --set augment.rotate=20 --set train.average=0.9";
    place.json(&format!("{words} --out whole"));
    place.json(&format!("{words} --out cut --set train.max_steps=5"));
    place.run(&format!("{words} --out cut --resume")).exits(0, &["from step 5"]);
    assert_eq!(place.history("cut"), place.history("whole"));
    assert!(place.read("cut/model.safetensors") == place.read("whole/model.safetensors"));
}

#[test]
fn a_model_takes_only_what_it_was_trained_on() {
    let volumes = with_scans(5);
    let pictures = Workplace::with_discs(5, 16, 16);
    for (place, other) in [(&volumes, &pictures), (&pictures, &volumes)] {
        place.json("train --config small.toml --set train.max_steps=1");
        finish(place.command("predict --run runs/small").arg(other.path("data/images"))).exits(3, &["D051"]);
    }
    volumes.run("predict --run runs/small data/images --coco").exits(2, &["volumes"]);
    volumes.run("export --run runs/small --size 16").exits(2, &["--size"]);
}

#[test]
fn init_chooses_the_dimensions_and_bench_times_a_patch() {
    let place = with_scans(5);
    place.json("init data");
    assert!(place.text("surefoot.toml").contains("follow shapes through them.\ndimensions = 3"));
    place.run("train --config surefoot.toml --set train.max_steps=1").exits(0, &["3D UNet"]);
    place.run("bench --config small.toml --seconds 0 --batch-sizes 1,2").exits(0, &["8 planes"]);
}

/// One step's numbers, with isotropic voxels, and with slices so thick that the first level leaves them apart.
pub fn compare_steps(expected: &Engine, engines: &[Engine]) {
    for (spacing, [depth, height, width]) in [([1.0; 3], [8, 9, 14]), ([3.0, 1.0, 1.0], [6, 12, 8])] {
        let config = format!("data = {{ root = '.', spacing = {spacing:?}, patch = [{depth}, 16, 16] }}");
        let options = Plan::new(Draft::parse("test", &config, None).unwrap()).unwrap().image_options().clone();
        let spec = ModelSpec::from(Architecture::new(2, vec![3, 17, 8], Binary)).reading(options);
        let size = Size { height, width };
        let voxels = 2 * depth * height * width;
        let step = |engine: &Engine| {
            let trainer =
                Trainer::new(ParamStore::initial(spec.clone(), 1, engine), Loss::bce(Binary).with_dice().pooled());
            let images = Images::new(noise(2 * voxels, 1), size, 2).unwrap().in_volumes(depth).unwrap();
            let labels = noise(voxels, 2).into_iter().map(|value| u8::from(value > 0.0)).collect();
            let part = (images, Labels::new(Binary, labels, 2 * depth).unwrap());
            trainer.explain(trainer.forward_backward(vec![part]).unwrap().unwrap()).unwrap()
        };
        let expected = step(expected);
        for ((what, found), (_, expected)) in engines.iter().flat_map(|engine| step(engine).into_iter().zip(&expected))
        {
            assert_close(&found, expected, 5e-3, &format!("{what} at {spacing:?}"));
        }
    }
}

#[test]
fn the_fused_3d_unet_matches_its_portable_form() {
    compare_steps(&engines()[0], &engines()[1..]);
}
