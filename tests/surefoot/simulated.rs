//! The CUDA path's numbers, on the simulated card of tests/simulator, past the real self-test.
//!
//! All of these need NVIDIA's NVRTC wheels in the Python environment that SUREFOOT_TEST_NVRTC names.

use crate::cuda::Machine;
use crate::support::*;
use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use surefoot::config::PRESETS;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SUREFOOT: &str = env!("CARGO_BIN_EXE_surefoot");
const TRAIN: &str = "train --config small.toml --set train.epochs=2 --set train.learning_rate=0.003";

/// The tests share the compiled kernels. Each gives its card a name of its own, so that no self-test is skipped.
pub fn on_card(place: &Workplace, program: &str) -> Command {
    let mut command = Command::new(Path::new(ROOT).join("tests/simulator/run"));
    command.arg(std::env::var("SUREFOOT_TEST_NVRTC").expect("SUREFOOT_TEST_NVRTC"));
    command.arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("simulator")).arg(program);
    command.current_dir(place.path(".")).env("STAND_IN_KERNELS", place.path("kernels"));
    command.env("STAND_IN_NAME", format!("Simulated card {}", place.path(".").display()));
    command
}

fn surefoot(place: &Workplace, words: &str) -> Command {
    let mut command = on_card(place, SUREFOOT);
    command.args(words.split(' ')).args(["--device", "cuda"]);
    command
}

/// The names of the kernels that each worker launched. A name ends in a digest of the kernel's variant.
fn launched(place: &Workplace) -> Vec<BTreeSet<String>> {
    let log = place.text("kernels");
    let lines = Vec::from_iter(log.lines().filter_map(|line| line.split_once(' ')));
    lines.chunk_by(|a, b| a.0 == b.0).map(|lines| lines.iter().map(|line| line.1.into()).collect()).collect()
}

#[track_caller]
fn assert_covered(tested: &[BTreeSet<String>], used: &[BTreeSet<String>], what: &str) {
    let is_untested = |kernel: &&String| !tested.iter().any(|names| names.contains(*kernel));
    let untested = BTreeSet::from_iter(used.iter().flatten().filter(is_untested));
    assert!(!used.is_empty() && untested.is_empty(), "{what} launches {untested:?}, which the self-test doesn't");
}

fn losses(place: &Workplace, run: &str) -> Vec<f32> {
    place.metrics(run).iter().map(|row| number(&row["loss"]) as f32).collect()
}

/// Trains on the CPU, and on the card in both precisions; then predicts with the card's model on both.
fn assert_follows_the_cpu(place: &Workplace, settings: &str) {
    let words = format!("{TRAIN} {settings}");
    place.run(&format!("{words} --set train.precision=f32 --out cpu")).exits(0, &[]);
    for (precision, tolerance) in [("f32", 2e-3), ("bf16", 2e-2)] {
        let mut train = surefoot(place, &format!("{words} --set train.precision={precision} --out {precision}"));
        finish(&mut train).exits(0, &[&format!("parameters, {precision}")]);
        assert!(!place.path(&format!("{precision}/recoveries.json")).exists());
        assert_close(&losses(place, precision), &losses(place, "cpu"), tolerance, precision);
    }

    let images = place.files("data/images").into_keys().map(|path| path.file_name().unwrap().display().to_string());
    let images = Vec::from_iter(images.filter(|name| name.starts_with(['0', '1'])));
    let predict = format!("predict --run bf16 data/images/{} data/images/{} --probabilities", images[0], images[1]);
    place.run(&format!("{predict} --out by-cpu")).exits(0, &[]);
    finish(&mut surefoot(place, &format!("{predict} --out by-card"))).exits(0, &[]);
    for name in ["0", "1"] {
        let [by_card, by_cpu] = ["by-card", "by-cpu"].map(|folder| {
            let path = place.path(&format!("{folder}/probabilities/{name}.npy"));
            ndarray_npy::read_npy::<_, ndarray::ArrayD<f32>>(path).unwrap().into_raw_vec_and_offset().0
        });
        assert_close(&by_card, &by_cpu, 1e-4, "probabilities");
    }

    let workers = launched(place);
    let (self_test, rest) = workers.split_at(2);
    assert_covered(self_test, rest, settings);
}

#[test]
#[ignore = "needs NVRTC"]
fn odd_sizes_a_short_batch_deep_supervision_and_the_average_follow_the_cpu() {
    // Eight training images, so each epoch ends in a short batch.
    let settings = "--set model.widths=[8,32,64] --set train.batch_size=3 --set model.deep_supervision=true --set loss.pool_dice=true";
    assert_follows_the_cpu(&Workplace::with_discs(10, 21, 15), &format!("{settings} --set train.average=0.9"));
}

#[test]
#[ignore = "needs NVRTC"]
fn several_classes_with_ignored_pixels_follow_the_cpu() {
    let place = Workplace::with_halves(10, 16, 16);
    for entry in place.path("data/masks").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let mut mask = image::open(&path).unwrap().into_luma8();
        for x in 0..16 {
            mask[(x, 1)] = image::Luma([7]);
        }
        mask.save(path).unwrap();
    }
    assert_follows_the_cpu(&place, "--set data.ignore=7 --set loss.class_weights=auto --set loss.focal=2");
}

#[test]
#[ignore = "needs NVRTC"]
fn overlapping_labels_follow_the_cpu() {
    assert_follows_the_cpu(&Workplace::with_halves(6, 16, 12), crate::multilabel::REGIONS);
}

#[test]
#[ignore = "needs NVRTC"]
fn group_norm_follows_the_cpu() {
    assert_follows_the_cpu(&Workplace::with_discs(6, 16, 12), "--set model.norm=group");
}

#[test]
#[ignore = "needs NVRTC"]
fn a_resnet_follows_the_cpu() {
    let encoder = "--set model.encoder=resnet18 --set model.pretrained=false --set model.widths=[8,8,8,8,8]";
    let settings = "--set train.learning_rate=0.0001";
    assert_follows_the_cpu(&Workplace::with_discs(3, 64, 64), &format!("{encoder} {settings}"));
}

#[test]
#[ignore = "needs NVRTC"]
fn a_convnext_follows_the_cpu() {
    let rates = "--set train.learning_rate=0.001 --set train.encoder_learning_rate=0.0003";
    assert_follows_the_cpu(&Workplace::with_discs(3, 61, 32), &format!("{} {rates}", crate::convnext::ATTO));
}

#[test]
#[ignore = "needs NVRTC"]
fn the_3d_unet_follows_the_cpu() {
    assert_follows_the_cpu(&crate::volumes::with_scans(3), "--set data.patch=[4,8,8] --set data.spacing=[2.5,2,2]");
}

/// Which variant a layer takes depends on its size, so the presets run at their own, on the driver that executes nothing.
#[test]
#[ignore = "needs NVRTC"]
fn the_self_test_executes_every_kernel_that_a_preset_launches() {
    let card = Workplace::empty();
    finish(&mut surefoot(&card, "doctor")).exits(0, &["passed, within", "kernels   bf16"]);
    let executed = launched(&card);

    let machine = Machine::new("12.8").trusted().with("STAND_IN_KERNELS", "kernels");
    // Eleven classes, and a twelfth to ignore. The last of each epoch's batches is short.
    for number in 0..13 {
        let (image, mask) = disc_pair(number, 480, 360);
        let classes = image::GrayImage::from_fn(480, 360, |x, y| image::Luma([((x + number * y) / 40 % 12) as u8]));
        for (set, mask) in [("two", mask), ("eleven", classes)] {
            image.save(machine.place.path(&format!("{set}/images/{number}.png"))).unwrap();
            mask.save(machine.place.path(&format!("{set}/masks/{number}.png"))).unwrap();
        }
    }
    for (name, text) in PRESETS {
        let data = if text.contains("num_classes = 11") { "eleven" } else { "two" };
        let weights = if text.contains("encoder =") { " --set model.pretrained=false" } else { "" };
        for precision in ["f32", "bf16"] {
            std::fs::write(machine.place.path("kernels"), "").unwrap();
            let settings = format!("--set train.epochs=1 --set train.precision={precision}{weights}");
            machine
                .run(&format!("train --config {name} --data {data} --device cuda --overwrite {settings}"))
                .exits(0, &[]);
            assert_covered(&executed, &launched(&machine.place), name);
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn each_planted_fault_fails_the_self_test() {
    let wrong = "computes wrong results";
    let cases = [
        ("half_wgrad", [wrong, "WeightGradient"]),
        ("drop_wgrad_quarter", [wrong, "WeightGradient"]),
        ("drop_term", [wrong, "convolution"]),
        ("swap_a", [wrong, "convolution"]),
        ("bf16_sums", [wrong, "convolution"]),
        ("no_barrier", [wrong, "WeightGradient"]),
        ("off_by_one", ["a kernel failed", "device.log"]),
    ];
    for (fault, phrases) in cases {
        let place = Workplace::with_discs(5, 8, 8);
        let mut train = surefoot(&place, &format!("{TRAIN} --set train.max_steps=1"));
        // Leniently, so that it is the self-test that finds the race, and not the simulator.
        train.envs([("SIMULATOR_PLANT", fault), ("SIMULATOR_PLANT_IN", "bf16"), ("SIMULATOR_LENIENT", "1")]);
        finish(&mut train).exits(0, &phrases).exits(0, &["using f32, because bf16 failed", "parameters, f32"]);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn a_killed_run_resumes_bit_for_bit() {
    let place = Workplace::with_discs(10, 16, 16);
    let words = "train --config small.toml --set train.average=0.9";
    finish(&mut surefoot(&place, &format!("{words} --out whole"))).exits(0, &["bf16"]);

    let mut train = surefoot(&place, &format!("{words} --out killed"));
    let mut child = train.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while place.path("killed/metrics.jsonl").metadata().map_or(0, |file| file.len()) == 0 {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    child.kill().unwrap();
    child.wait().unwrap();
    finish(&mut surefoot(&place, &format!("{words} --out killed --resume"))).exits(0, &["resume  from step"]);
    assert_eq!(place.history("killed"), place.history("whole"));
    assert!(place.read("killed/model.safetensors") == place.read("whole/model.safetensors"));
}

#[test]
#[ignore = "needs NVRTC"]
fn replayed_steps_equal_plain_ones_across_a_nan_a_short_batch_and_a_resume() {
    // 43 training images give each epoch 21 whole batches and a short one.
    let place = Workplace::with_discs(54, 16, 16);
    let settings =
        "--set train.batch_size=2 --set train.average=0.9 --set data.standardise=true --set train.clip_norm=0.5";
    let words = format!("{TRAIN} {settings} --set model.widths=[4,8,8] --set model.deep_supervision=true");
    let train = |more: &str, variables: &[(&str, &str)]| {
        let mut command = surefoot(&place, &format!("{words} {more}"));
        let batch_bytes = (2 * 16 * 16 * 3 * size_of::<f32>()).to_string();
        finish(command.env("STAND_IN_BATCH_BYTES", batch_bytes).envs(variables.iter().copied())).exits(0, &[])
    };
    // The rehearsal's batch is the first.
    let nan = ("STAND_IN_NAN_BATCH", "7");
    train("--out plain", &[nan, ("STAND_IN_NO_GRAPHS", "1"), ("STAND_IN_LOG", "plain.log")])
        .exits(0, &["step 6 was not finite"]);
    train("--out replayed --set train.max_steps=31", &[nan, ("STAND_IN_LOG", "replayed.log")])
        .exits(0, &["step 6 was not finite", "data/images/"]);
    train("--out replayed --resume", &[]);
    assert_eq!(place.history("replayed"), place.history("plain"));
    assert!(place.read("replayed/model.safetensors") == place.read("plain/model.safetensors"));

    let replays = |log: &str| {
        let reads =
            place.text(log).lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<serde_json::Value>>();
        reads
            .array_windows()
            .filter(|[before, read]| {
                number(&read["launches"]) == number(&before["launches"]) + 1.0 && read["read"] == 12
            })
            .count()
    };
    assert!(replays("replayed.log") >= 20 && replays("plain.log") < 5);
}

/// That is `doctor`, agreement with the CPU, `bench`, a lack of memory, kill and resume, and training.
#[test]
#[ignore = "needs NVRTC"]
fn the_script_that_checks_a_machine_passes() {
    let place = Workplace::empty();
    let mut script = on_card(&place, &format!("{ROOT}/benches/gpu.sh"));
    script.args([SUREFOOT, "cuda", "results"]).env("STAND_IN_LIMIT_KIB", "20000");
    script.envs([("SIZE", "32"), ("WIDTHS", "4,8"), ("EPOCHS", "3"), ("IMAGES", "40"), ("PYTHON", "false")]);
    finish(&mut script).exits(0, &["| out_of_memory | passed", "a batch doesn't fit", "| training | passed"]);
}

#[test]
#[ignore = "needs NVRTC"]
fn a_model_of_stock_layers_learns() {
    let place = Workplace::with_discs(10, 16, 16);
    let example = crate::custom_models::example();
    let words = "train --config small.toml --set model.name=mine --set train.epochs=4";
    finish(&mut place.command_of(&example, &format!("{words} --out cpu"))).exits(0, &[]);
    let mut train = on_card(&place, example.to_str().unwrap());
    finish(train.args(words.split(' ')).args(["--out", "card", "--device", "cuda"])).exits(0, &["mine,", "bf16"]);
    let found = losses(&place, "card");
    assert!(found[3] < 0.85 * found[0], "{found:?}");
    // Dropout draws other numbers there.
    assert_close(&found, &losses(&place, "cpu"), 0.1, "losses");
}
