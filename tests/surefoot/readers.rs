//! What Surefoot writes, read by the programs that it is written for. SUREFOOT_TEST_PYTHON is a Python with the packages
//! of tests/readers/requirements.txt.

use crate::support::*;
use serde_json::Value;
use std::path::Path;
use std::process::Command;

fn python(place: &Workplace, script: &str, arguments: &str) -> Value {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/readers").join(script);
    let mut python = Command::new(std::env::var_os("SUREFOOT_TEST_PYTHON").expect("SUREFOOT_TEST_PYTHON is set"));
    python.env("SUREFOOT_CACHE", place.path("cache"));
    finish(python.arg(script).args(arguments.split(' ')).current_dir(place.path("."))).exits(0, &[]).json()
}

#[test]
#[ignore = "needs SUREFOOT_TEST_PYTHON"]
fn onnx_runtime_gives_our_probabilities() {
    let binary = Workplace::with_discs(10, 48, 32);
    let multiclass = Workplace::with_halves(10, 48, 32);
    let cases = [
        (&binary, "data.size=[30,45] --set model.deep_supervision=true", 2),
        (&multiclass, "data.rescale=true", 3),
        (&binary, "data.window=[30,200] --set data.standardise=true", 2),
        (&binary, "data.no_data=[0,7]", 2),
        (&multiclass, "data.patch=128", 3),
        (&binary, "model.norm=group", 2),
        (&multiclass, &crate::multilabel::REGIONS["--set ".len()..], 3),
        (
            &binary,
            "model.encoder=resnet18 --set model.widths=[4,4,4,8,8] --set data.size=[50,70] --set train.learning_rate=0.001",
            2,
        ),
        (
            &multiclass,
            "model.encoder=convnext-atto --set data.size=[50,70] --set train.learning_rate=0.001 --set train.epochs=2",
            3,
        ),
    ];
    for (place, setting, classes) in cases {
        place.json(&format!("train --config small.toml --overwrite --set model.widths=[4,8,8] --set {setting}"));
        for (width, height) in [(48, 32), (101, 77), (19, 23)] {
            disc_pair(50, width, height).0.save(place.path(&format!("new/{width}.png"))).unwrap();
        }
        place.json("predict --run runs/small new --probabilities --overwrite");
        place.json("export --run runs/small --out model.onnx");
        let found = python(place, "read_onnx.py", "model.onnx new predictions/probabilities");
        assert!(found["images"] == 3 && number(&found["difference"]) < 1e-4, "{setting}: {found}");
        assert_eq!(found["classes"].as_array().unwrap().len(), classes);
    }
}

#[test]
#[ignore = "needs SUREFOOT_TEST_PYTHON"]
fn opencv_and_onnx_runtime_give_our_masks_from_a_file_of_one_size() {
    let binary = Workplace::with_discs(30, 48, 32);
    let multiclass = Workplace::with_halves(10, 48, 32);
    let cases = [
        (
            &binary,
            "loss.kind=bce --set loss.class_weights=[1,60] --set train.tune_masks=true --set data.val_fraction=0.4 --set train.epochs=2",
        ),
        (&multiclass, "data.size=[21,30] --set data.rescale=true --set train.epochs=25"),
        (&binary, "data.patch=128 --set model.norm=group --set data.standardise=true --set data.window=[5,210]"),
        (
            &binary,
            "model.encoder=resnet18 --set model.pretrained=false --set model.widths=[4,4,4,8,8] --set data.size=64 --set train.epochs=3",
        ),
        (&binary, &format!("data.size=64 --set train.epochs=3 {}", crate::convnext::ATTO)),
        (&multiclass, "data.folds=2 --fold all --set train.epochs=25"),
    ];
    for (nth, (place, setting)) in cases.into_iter().enumerate() {
        place.json(&format!("train --config small.toml --out run{nth} --set {setting}"));
        let known = image::open(place.path("data/images/0.png")).unwrap();
        known.resize_exact(101, 77, image::imageops::FilterType::Nearest).save(place.path("new.png")).unwrap();
        place.json(&format!("predict --run run{nth} new.png --overwrite"));
        for (size, runtimes) in [("", "onnxruntime"), (" --size 77x101", "onnxruntime opencv")] {
            let exported = place.json(&format!("export --run run{nth} --out model.onnx{size}"));
            assert!(number(&exported["disagreement"]["pixels"]) < 0.01, "{exported}");
            let differing =
                python(place, "read_mask.py", &format!("model.onnx new.png predictions/new.png {runtimes}"));
            assert!(
                differing.as_array().unwrap().iter().all(|pixels| number(pixels) <= 2.0),
                "{setting}{size}: {differing}"
            );
        }
    }
}

#[test]
#[ignore = "needs SUREFOOT_TEST_PYTHON"]
fn foreground_detection_and_objects_match_scikit_learn_and_scipy() {
    let place = Workplace::with_discs(24, 40, 40);
    for (folder, shift) in [("data/masks", 0), ("predicted", 1)] {
        for number in 0..24_u32 {
            let cells = noise(36, number.into());
            let is_empty = number % (3 + shift) == 0;
            let value = |x: u32, y: u32| match cells[(y / 8 * 6 + (x + shift * (number % 5)) / 8) as usize] {
                _ if is_empty => 0,
                0.7.. => 1,
                ..-0.7 => 2,
                _ => 0,
            };
            image::GrayImage::from_fn(40, 40, |x, y| image::Luma([value(x, y)]))
                .save(place.path(&format!("{folder}/{number}.png")))
                .unwrap();
        }
    }
    let found = place.json("eval --pred predicted --data data");
    let expected = python(&place, "read_scores.py", "data/masks predicted");
    for (group, scores) in expected.as_object().unwrap() {
        for (key, score) in scores.as_object().unwrap() {
            assert!(
                number(score) > 0.0 && (number(&found[group][key]) - number(score)).abs() < 1e-9,
                "{found}\n{expected}"
            );
        }
    }
}

#[test]
#[ignore = "needs SUREFOOT_TEST_PYTHON"]
fn tensorboard_reads_each_epoch_once_after_a_resume() {
    let place = Workplace::with_discs(10, 16, 16);
    place.json("train --config small.toml --set train.max_steps=5");
    let resume = format!("{} train --config small.toml --resume --device cpu", env!("CARGO_BIN_EXE_surefoot"));
    let scalars = python(&place, "read_tensorboard.py", &format!("runs/small/tensorboard {resume}"));
    for (tag, pointer) in [("train/loss", "/loss"), ("val/dice", "/val/dice")] {
        let found = scalars[tag].as_array().unwrap().iter().map(|point| (number(&point[0]), number(&point[1]) as f32));
        let metrics = place.metrics("runs/small");
        assert!(
            found.eq(metrics.iter().map(|row| (number(&row["step"]), number(row.pointer(pointer).unwrap()) as f32))),
            "{scalars}"
        );
    }
}

#[test]
#[ignore = "needs SUREFOOT_TEST_PYTHON and Chromium"]
fn chromium_shows_the_report_offline_on_a_phone_and_in_the_dark() {
    let place = crate::report::with_odd_names();
    for view in python(&place, "read_report.py", "runs/small/report.html").as_array().unwrap() {
        assert!(
            view["requests"] == 1 && view["broken"] == 0 && view["overflow"] == 0 && view["pictures"] == 3 * 15 + 8,
            "{view}"
        );
        assert!(view["text"].as_str().unwrap().contains(crate::report::ODD_NAME));
        assert_eq!(view["background"] == "rgb(255, 255, 255)", view["scheme"] == "light");
    }
}

#[test]
#[ignore = "needs SUREFOOT_TEST_PYTHON"]
fn the_schema_accepts_the_presets_and_what_init_writes_and_refuses_mistakes() {
    let place = Workplace::with_discs(10, 16, 16);
    std::fs::write(place.path("schema.json"), place.run("generate schema").exits(0, &[]).stdout).unwrap();
    place.json("init data --out good/init.toml");
    for (name, text) in surefoot::config::PRESETS {
        std::fs::write(place.path(&format!("good/{name}")), text).unwrap();
    }
    std::fs::write(
        place.path("good/pasted.toml"),
        "[data]\nimages = ['a']\nfolds = 9\nfold = 7\n[train]\ndata.ignore = 255\n",
    )
    .unwrap();
    let mistakes = ["train.epoch = 3", "train.epochs = 0", "model.encoder = 'vgg'", "loss.tversky = 1.0", "sed = 1"];
    for (nth, text) in mistakes.iter().enumerate() {
        std::fs::write(place.path(&format!("bad/{nth}.toml")), text).unwrap();
    }
    let found = python(&place, "read_schema.py", "schema.json good bad");
    assert_eq!(found, serde_json::json!([[surefoot::config::PRESETS.len() + 2, 0], [0, mistakes.len()]]));
}

#[test]
#[ignore = "needs SUREFOOT_TEST_PYTHON"]
fn nibabel_and_simpleitk_find_our_masks_on_their_images_and_scipy_gives_our_distances() {
    let place = crate::volumes::with_scans(8);
    // A coarse spacing leaves errors to measure.
    place
        .json("train --config small.toml --set train.epochs=8 --set data.spacing=[2,1.5,1.5] --set data.patch=[8,8,8]");
    place.json("predict --run runs/small data/images");
    let ours = place.json("eval --pred predictions --data data");
    let theirs = python(&place, "read_volumes.py", "data/images predictions data/masks");
    for key in ["dice", "hd95", "nsd"] {
        assert!(
            number(&theirs[key]) > 0.0 && (number(&ours[key]) - number(&theirs[key])).abs() < 1e-4,
            "{ours}\n{theirs}"
        );
    }
}

#[test]
#[ignore = "needs SUREFOOT_TEST_PYTHON and SUREFOOT_TEST_DATA"]
fn the_masks_of_real_volumes_lie_on_their_grids() {
    let place = crate::volumes::with_scans(4);
    place.json("train --config small.toml --set train.epochs=1 --set data.spacing=[5,5,5]");
    let samples = [
        "nifti-oriented/t2/t2.nii.gz",
        "nifti-oriented/t2s/t2s_uncropped.nii.gz",
        "nifti-oriented/mt/t1w.nii.gz",
        "nrrd/brain2_image.nrrd",
        "slicer-seg-nrrd/CTChest4.nrrd",
        "metaimage/3DCT_lung_baseline_small.mha",
        "dicom-rtstruct/MR_T1/image",
        "dicom-seg/ct",
    ];
    for sample in samples.map(|name| crate::public_data::public("volumes-and-maps").join(name)) {
        std::os::unix::fs::symlink(&sample, place.path(&format!("real/{}", sample.file_name().unwrap().display())))
            .unwrap();
    }
    place.json("predict --run runs/small real");
    assert_eq!(python(&place, "read_volumes.py", "real predictions")["masks"], samples.len());
}

#[test]
#[ignore = "needs SUREFOOT_TEST_PYTHON"]
fn onnx_runtime_gives_our_probabilities_of_a_volume() {
    for patch in ["[16,20,24]", "[20,24] --set data.dimensions=2"] {
        let place = crate::volumes::with_scans(4);
        place.json(&format!("train --config small.toml --set train.epochs=2 --set model.widths=[4,8,8] --set data.patch={patch} --set data.spacing=[1.25,0.8,0.8]"));
        place.json("predict --run runs/small data/images/0.nii.gz --probabilities");
        place.json("export --run runs/small --out model.onnx");
        let difference =
            python(&place, "read_onnx_volume.py", "model.onnx data/images/0.nii.gz predictions/probabilities/0.npy");
        assert!(number(&difference) < 1e-4, "{patch}: {difference}");
    }
}

#[test]
#[ignore = "needs SUREFOOT_TEST_PYTHON and SUREFOOT_TEST_DATA"]
fn rasterio_finds_our_mask_and_polygons_on_their_map() {
    let place = Workplace::empty();
    let sample = crate::public_data::public("volumes-and-maps/geotiff-geojson");
    let settings = "--set model.widths=[4,8] --set data.patch=64 --set data.foreground=0.9 --set train.epochs=3 --set train.learning_rate=0.03";
    finish(place.command(&format!("train --out run {settings}")).arg("--data").arg(&sample)).exits(0, &[]);
    place.write("map.tif", std::fs::read(sample.join("sample_geotiff.tif")).unwrap());
    let predict =
        format!("{} predict --run run --device cpu --geojson --threshold 0.2", env!("CARGO_BIN_EXE_surefoot"));
    let found = python(&place, "read_map.py", &format!("map.tif {predict}"));
    assert!(number(&found["foreground"]) > 1000.0 && found["no_data"] == 5000, "{found}");
}
