//! The real CUDA path, behind the stand-in driver of tests/stand-ins. It computes nothing, so it fails the self-test;
//! the tests that go past that write the record of a pass into their own cache. `simulated` tests the numbers.

use crate::support::*;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use surefoot::device::{Request, Target};
use surefoot::diagnostic::Code;
use surefoot::supervisor::Supervisor;

const TRAIN: &str = "train --config small.toml --device cuda --set model.widths=[2] --set data.size=8";
const SITE: &str = "conda/lib/python3.9/site-packages";

/// A machine with the stand-in driver and a conda environment.
pub struct Machine {
    pub place: Workplace,
    variables: Vec<(&'static str, String)>,
}

fn compile(source: &str, library: &Path) {
    compile_with(&[], source, library);
}

fn compile_with(flags: &[&str], source: &str, library: &Path) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stand-ins").join(source);
    finish(Command::new("cc").args(flags).args(["-shared", "-fPIC", "-o"]).arg(library).arg(source)).exits(0, &[]);
}

fn script(path: PathBuf, text: &str) -> PathBuf {
    // Written by another process: a file that this one has open for writing can't be run by its other threads' children.
    finish(
        Command::new("sh")
            .args(["-c", "printf '#!/bin/sh\\n%s\\n' \"$1\" > \"$0\" && chmod +x \"$0\""])
            .arg(&path)
            .arg(text),
    )
    .exits(0, &[]);
    path
}

impl Machine {
    fn without_nvrtc() -> Self {
        let place = Workplace::with_discs(10, 16, 16);
        compile("libcuda.c", &place.path("driver/libcuda.so"));
        std::fs::copy(place.path("driver/libcuda.so"), place.path("driver/libcuda.so.1")).unwrap();
        script(place.path("bin/nvidia-smi"), "echo '4242, 24000 MiB, python'");
        let path = |name| place.path(name).display().to_string();
        let variables = vec![
            ("LD_LIBRARY_PATH", path("driver")),
            ("CONDA_PREFIX", path("conda")),
            ("PATH", path("bin")),
            // Nothing of the machine that runs the tests may be found.
            ("HOME", path("home")),
            ("CUDA_PATH", path("home")),
            ("VK_ICD_FILENAMES", path("none.json")),
        ];
        Self { place, variables }
    }

    /// With a stand-in NVRTC, laid out as NVIDIA's wheels are.
    pub fn new(nvrtc: &str) -> Self {
        let machine = Self::without_nvrtc();
        machine.install_nvrtc(nvrtc, &machine.place.path(SITE));
        machine
    }

    fn install_nvrtc(&self, version: &str, site: &Path) {
        let in_wheel = |name: &str| self.place.path(&format!("{}/nvidia/{name}", site.display()));
        compile("libnvrtc.c", &in_wheel(&format!("cuda_nvrtc/lib/libnvrtc.so.{}", &version[..2])));
        std::fs::write(in_wheel(&format!("cuda_nvrtc/lib/libnvrtc-builtins.so.{version}")), "").unwrap();
        std::fs::write(in_wheel("cuda_runtime/include/cuda_runtime.h"), "").unwrap();
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string()));
        self
    }

    pub fn run(&self, words: &str) -> Finished {
        finish(
            self.place
                .command(words)
                .env_clear()
                .env("SUREFOOT_CACHE", self.place.path("cache"))
                .envs(self.variables.clone()),
        )
    }

    pub fn trusted(self) -> Self {
        self.trusted_in("bf16")
    }

    fn trusted_in(self, kernels: &str) -> Self {
        self.trusted_at("cuda", kernels)
    }

    fn trusted_at(self, device: &str, kernels: &str) -> Self {
        let report = self.run(&format!("doctor --device {device} --json")).exits(4, &["S012"]).json();
        std::fs::write(
            report["self_test"]["record"].as_str().unwrap(),
            json!({ "kernels": kernels, "error": 0.0 }).to_string(),
        )
        .unwrap();
        self
    }

    fn with_real_nvrtc(variable: &str) -> Self {
        Self::without_nvrtc().with("VIRTUAL_ENV", std::env::var(variable).expect(variable))
    }

    /// The stand-in's counts at each read from the card, in the process that read most.
    fn reads(&self) -> Vec<Value> {
        let lines =
            Vec::from_iter(self.place.text("reads").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        lines.chunk_by(|a, b| a["process"] == b["process"]).max_by_key(|reads| reads.len()).unwrap().to_vec()
    }
}

#[test]
fn each_fault_of_the_machine_has_its_own_message() {
    let cases = [
        (
            Machine::new("12.8").with("STAND_IN_DRIVER", 11040),
            &["error[S007]", "CUDA 11.4 at most", "driver 570", "--device wgpu"][..],
        ),
        (
            Machine::without_nvrtc().with("STAND_IN_DRIVER", 12040),
            &["error[S009]", "pip install 'nvidia-cuda-nvrtc-cu12<12.5'"],
        ),
        (
            Machine::new("13.0").with("STAND_IN_DRIVER", 12020),
            &["error[S010]", "NVRTC 13.0 is newer than the driver", "<12.3"],
        ),
        (
            Machine::new("12.8").with("STAND_IN_CAPABILITY", 121),
            &["error[S010]", "NVRTC 12.8 can't compile for compute capability 12.1"],
        ),
        (Machine::new("12.8").with("STAND_IN_BROKEN_CARD", 0), &["error[S002]", "cuda:0 doesn't answer"]),
        (Machine::new("11.2"), &["error[S010]", "NVRTC 11.2 is older than 11.7"]),
        (Machine::new("12.8").with("CUDA_VISIBLE_DEVICES", ""), &["error[S008]", "unset CUDA_VISIBLE_DEVICES"]),
        (Machine::new("12.8").with("STAND_IN_FREE_MIB", 100), &["error[S011]", "python (process 4242, 24000 MiB)"]),
        (Machine::new("12.8"), &["error[S012]", "computes wrong results"]),
    ];
    for (machine, phrases) in cases {
        machine.run(TRAIN).exits(4, phrases);
        assert!(!machine.place.path("runs/small").exists());
        machine
            .run(&TRAIN.replace("cuda", "auto"))
            .exits(0, &[&phrases[0].replace("error", "warning"), "using cpu, because"]);
    }
}

#[test]
fn with_no_driver_auto_takes_the_cpu_and_cuda_stops() {
    let machine = Machine::without_nvrtc();
    // A driver that the system has can't be hidden, but one that fails to load is the same to us.
    for entry in machine.place.path("driver").read_dir().unwrap() {
        std::fs::write(entry.unwrap().path(), "").unwrap();
    }
    machine.run(TRAIN).exits(4, &["error[S006]", "no NVIDIA driver was found"]);
    machine.run(&TRAIN.replace("cuda", "auto")).exits(0, &["because no NVIDIA driver was found"]);
}

#[test]
fn a_toolkits_stub_is_no_driver_and_does_not_hide_the_real_one() {
    let machine = Machine::new("12.8").trusted();
    compile_with(&["-DSTUB"], "libcuda.c", &machine.place.path("toolkit/libcuda.so"));
    let [stub, driver] = ["toolkit", "driver"].map(|name| machine.place.path(name).display().to_string());
    let machine = machine.with("LD_LIBRARY_PATH", format!("{stub}:{driver}"));
    machine.run(TRAIN).exits(0, &["device  cuda:0"]);

    // A driver that the system has can't be hidden.
    if !surefoot::device::cuda::has_card() {
        let machine = machine.with("LD_LIBRARY_PATH", &stub);
        machine.run(&format!("{TRAIN} --overwrite")).exits(4, &["error[S006]", "toolkit's stub", &stub]);
    }
}

#[test]
fn a_broken_or_full_card_leaves_the_others_usable() {
    for fault in ["STAND_IN_BROKEN_CARD", "STAND_IN_FULL_CARD"] {
        let machine = Machine::new("12.8").with("STAND_IN_CARDS", 2).with(fault, 0).trusted_at("cuda:1", "bf16");
        machine.run(&TRAIN.replace("cuda", "auto")).exits(0, &["device  cuda:1"]);
    }
}

#[test]
fn nvrtc_is_found_under_pyenv_debians_python_and_where_the_advice_puts_it() {
    let advice = Machine::without_nvrtc();
    let printed = advice.run("doctor --device cuda").exits(4, &["S009"]).stderr;
    let target = printed.split_once("--target ").unwrap().1.lines().next().unwrap().to_owned();
    let with_python = |bin: &str| {
        let machine = Machine::without_nvrtc();
        std::fs::write(machine.place.path(&format!("{bin}/python3")), "").unwrap();
        let bin = machine.place.path(bin);
        machine.with("PATH", bin.display())
    };
    let cases = [
        (advice, target.as_str()),
        (with_python("pyenv/shims"), "pyenv/versions/3.11.7/lib/python3.11/site-packages"),
        (with_python("usr/bin"), "usr/local/lib/python3.11/dist-packages"),
    ];
    for (machine, site) in cases {
        machine.install_nvrtc("12.8", &machine.place.path(site));
        assert_eq!(machine.run("doctor --json").json()["nvrtc"][0]["version"], "12.8", "{site}");
    }
}

#[test]
fn a_driver_that_never_answers_has_a_deadline() {
    Machine::new("12.8")
        .with("STAND_IN_HANG_INIT", 1)
        .run(&format!("{TRAIN} --patience 1"))
        .exits(4, &["error[S013]", "for 1 s"]);
}

#[test]
fn doctor_lists_the_machine_and_judges_pytorch() {
    let machine = Machine::new("12.1").with("STAND_IN_DRIVER", 12020).with("STAND_IN_FREE_MIB", 2048);
    std::fs::write(
        machine.place.path(&format!("{SITE}/torch/version.py")),
        "__version__ = '2.16.0+cu132'\ncuda: Optional[str] = '13.2'\n",
    )
    .unwrap();
    let report = machine
        .run("doctor --json")
        .exits(
            0,
            &[
                "compute capability 8.6, 2.0 GiB of 24.0 GiB free",
                "is built for CUDA 13.2, and the driver runs CUDA 12.2",
            ],
        )
        .json();
    assert_eq!(
        [&report["driver"]["cuda"], &report["nvrtc"][0]["version"], &report["self_test"]["device"]],
        ["12.2", "12.1", "cpu"]
    );
    assert!(
        report["ok"] == true
            && number(&report["memory"]["free_bytes"]) > 0.0
            && number(&report["disk"]["free_bytes"]) > 0.0
    );
}

/// The Vulkan side is scripted here; `vulkan` tests its numbers.
#[test]
fn a_card_with_too_old_a_driver_is_reached_through_wgpu() {
    let place = Machine::new("11.7").place;
    let worker = format!(
        r#"read job
        case "$job" in
            *Cuda*) (echo "$job"; sleep 5) 2>&- | LD_LIBRARY_PATH={} STAND_IN_DRIVER=11040 {} worker ;;
            *ProbeWgpu*) echo '{{"Done": [{{"name": "Stand-in card", "driver": "515", "software": false, "discrete": true}}]}}' ;;
            *SelfTest*Wgpu*) echo '{{"Done": 0.0}}' ;;
        esac"#,
        place.path("driver").display(),
        env!("CARGO_BIN_EXE_surefoot"),
    );
    let program = script(place.path("worker"), &worker);
    let supervisor = Supervisor {
        program,
        cache: place.path("cache"),
        patience: Duration::from_secs(60),
        stop: Default::default(),
        progress: &(),
    };
    let chosen = supervisor.choose(Request::Auto).unwrap();
    assert_eq!(chosen.target, Target::Wgpu(0));
    assert!(
        chosen.warnings.with_code(Code::OldDriver).is_some()
            && chosen.warnings.to_string().contains("ask for NVIDIA driver 570")
    );
}

/// Vulkan is scripted to list both cards, the second first. CUDA's driver is too old.
#[test]
fn wgpu_never_gets_a_card_that_is_hidden_or_full() {
    let cases = [
        ("STAND_IN_CARDS=2", Target::Wgpu(0)),
        ("STAND_IN_CARDS=2 STAND_IN_FULL_CARD=1", Target::Wgpu(1)),
        ("STAND_IN_CARDS=2 STAND_IN_BROKEN_CARD=1", Target::Wgpu(1)),
        ("STAND_IN_CARDS=2 STAND_IN_FREE_MIB=100", Target::Cpu),
    ];
    let place = Machine::without_nvrtc().place;
    let adapter = |address: &str| json!({ "name": "card", "driver": "", "software": false, "is_nvidia": true, "pci_address": address });
    let worker = |variables: &str| {
        format!(
            r#"read job
            case "$job" in
                *ProbeCuda*) (echo "$job"; sleep 5) 2>&- | LD_LIBRARY_PATH={} STAND_IN_DRIVER=11040 {variables} {} worker ;;
                *ProbeWgpu*) echo '{}' ;;
                *SelfTest*Wgpu*) echo '{{"Done": 0.0}}' ;;
            esac"#,
            place.path("driver").display(),
            env!("CARGO_BIN_EXE_surefoot"),
            json!({ "Done": [adapter("0000:0b:00.0"), adapter("0000:0a:00.0")] }),
        )
    };
    let supervisor = |program| Supervisor {
        program,
        cache: place.path("cache"),
        patience: Duration::from_secs(60),
        stop: Default::default(),
        progress: &(),
    };
    // This process's own variable can't be set safely, so the test runs itself again with it.
    if std::env::var_os("HIDES_THE_SECOND_CARD").is_some() {
        let first_visible = supervisor(script(place.path("one"), &worker("STAND_IN_CARDS=1")));
        assert_eq!(first_visible.choose(Request::Auto).unwrap().target, Target::Wgpu(1));
        let refusal = first_visible.choose(Request::Named(Target::Wgpu(0))).err().unwrap();
        assert!(refusal.with_code(Code::HiddenCard).is_some() && refusal.to_string().contains("--device wgpu:1"));
        let none_visible = supervisor(script(place.path("none"), &worker("CUDA_VISIBLE_DEVICES=")));
        assert_eq!(none_visible.choose(Request::Auto).unwrap().target, Target::Cpu);
        return;
    }
    for (nth, (variables, expected)) in cases.into_iter().enumerate() {
        let program = script(place.path(&format!("worker-{nth}")), &worker(variables));
        assert_eq!(supervisor(program).choose(Request::Auto).unwrap().target, expected, "{variables}");
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.arg("wgpu_never_gets_a_card").envs([("HIDES_THE_SECOND_CARD", "1"), ("CUDA_VISIBLE_DEVICES", "0")]);
    finish(&mut again).exits(0, &["1 passed"]);
}

#[test]
fn a_fault_at_step_500_is_survived() {
    let machine = Machine::new("12.8").trusted().with("STAND_IN_FAIL_STEP", 502).with("STAND_IN_ONCE", "once");
    let words = format!("{TRAIN} --set train.batch_size=2 --set train.epochs=128");
    machine
        .run(&words)
        .exits(0, &["Recovered from S002: a kernel failed on the GPU", "at step 500; starting again from step 496"]);
    assert_eq!(
        Vec::from_iter(machine.place.metrics("runs/small").iter().map(|row| number(&row["step"]) as usize)),
        Vec::from_iter((4..=512).step_by(4))
    );
    assert!(String::from_utf8(machine.place.read("runs/small/train.log")).unwrap().contains("failed with status 700"));
}

#[test]
fn a_fault_that_returns_at_one_step_is_reported_with_its_batch_and_the_cpu_goes_on() {
    let machine = Machine::new("12.8").trusted().with("STAND_IN_FAIL_STEP", 4);
    machine.run(TRAIN).exits(4, &["error[S002]", "at step 2", "came back at the same step 4 times", "data/images/"]);
    machine.run(&format!("{} --resume", TRAIN.replace("cuda", "cpu"))).exits(0, &["Trained 12 steps"]);
}

#[test]
fn one_nan_is_skipped_and_nans_that_stay_end_the_run_with_its_best_model() {
    let machine = Machine::new("12.8").trusted().with("STAND_IN_NAN_STEP", 5);
    machine
        .run(TRAIN)
        .exits(0, &["Recovered from T001: step 3 was not finite", "data/images/", "finite when replayed"]);
    let machine = machine.with("STAND_IN_NAN_FROM_STEP", 7);
    machine
        .run(&format!("{TRAIN} --overwrite"))
        .exits(5, &["going back to step 2 with a peak rate of 0.003", "4 tries", "still holds the model of epoch 2"]);
    machine.run("eval --run runs/small").exits(0, &[]);
}

#[test]
fn a_launch_that_fails_or_hangs_is_survived() {
    let words = format!("{TRAIN} --patience 6 --set train.epochs=5");
    let machine = Machine::new("12.8").trusted().with("STAND_IN_ONCE", "once").with("STAND_IN_FAIL_LAUNCH", 300);
    machine.run(&words).exits(0, &["Recovered from S002"]);
    let machine = machine.with("STAND_IN_ONCE", "twice").with("STAND_IN_FAIL_LAUNCH", -1).with("STAND_IN_HANG_STEP", 9);
    machine
        .run(&format!("{words} --overwrite"))
        .exits(0, &["Recovered from S013: the device or its driver hung", "at step 7"]);
}

#[test]
fn a_batch_that_does_not_fit_the_card_is_split_and_one_sample_that_does_not_stops() {
    let machine = Machine::new("12.8").trusted().with("STAND_IN_FREE_MIB", 4000);
    let words =
        format!("{TRAIN} --set model.widths=[256] --set train.batch_size=8 --set train.max_steps=1 --overwrite");
    machine
        .run(&format!("{words} --set data.size=640"))
        .exits(0, &["a batch doesn't fit in the memory of cuda:0", "still learns from 8 samples"]);
    machine
        .run(&format!("{words} --set data.size=2048 --set train.batch_size=2"))
        .exits(4, &["even one sample of 2048×2048", "3.9 GiB is free", "data.size = ["]);
}

#[test]
fn a_step_reads_once_and_after_the_rehearsal_nothing_is_allocated_or_compiled() {
    let machine = Machine::new("12.8").trusted().with("STAND_IN_LOG", "reads");
    // Eight training images, so each epoch ends in a short batch.
    machine.run(&format!("{TRAIN} --set model.widths=[16,32,64,128,256] --set data.size=64 --set train.batch_size=3 --set train.epochs=4")).exits(0, &["parameters, bf16"]);
    let reads = machine.reads();
    let steps = Vec::from_iter((0..reads.len()).filter(|&nth| reads[nth]["read"] == 12));
    assert_eq!(steps.len(), 2 + 12);
    let grown =
        |from: usize, to: usize, count: &str| number(&reads[steps[to]][count]) - number(&reads[steps[from]][count]);
    assert_eq!((steps[3] - steps[2], grown(2, 3, "waits")), (1, 1.0));
    assert_eq!(["allocations", "modules"].map(|count| grown(3, 13, count)), [0.0; 2]);
}

#[test]
fn a_replayed_step_is_one_launch_that_is_sent_before_the_last_is_heard_of() {
    let machine = Machine::new("12.8").trusted().with("STAND_IN_LOG", "reads");
    for number in 10..40 {
        let (image, mask) = disc_pair(number, 16, 16);
        image.save(machine.place.path(&format!("data/images/{number}.png"))).unwrap();
        mask.save(machine.place.path(&format!("data/masks/{number}.png"))).unwrap();
    }
    let settings = "--set model.widths=[16,32,64,128,256] --set data.size=64 --set train.batch_size=2";
    machine.run(&format!("{TRAIN} {settings} --set train.epochs=1")).exits(0, &["Trained 16 steps"]);
    let steps = Vec::from_iter(machine.reads().into_iter().filter(|read| read["read"] == 12).skip(2));
    let grown = |step: usize, count: &str| number(&steps[step][count]) - number(&steps[step - 1][count]);
    assert_eq!(grown(1, "waits"), 0.0);
    for step in 1..16 {
        assert_eq!(["launches", "allocations", "modules"].map(|count| grown(step, count)), [1.0, 0.0, 0.0]);
        assert!(grown(step, "kernels") <= 140.0, "{}", grown(step, "kernels"));
    }
}

#[test]
fn calibrating_averaged_weights_takes_no_more_memory_than_a_step() {
    let [plain, averaged] = ["0", "0.99"].map(|decay| {
        let machine = Machine::new("12.8").trusted().with("STAND_IN_LOG", "reads");
        let settings = "--set model.widths=[16,32] --set data.size=512 --set train.batch_size=1 --set train.epochs=1";
        machine.run(&format!("{TRAIN} {settings} --set train.average={decay}")).exits(0, &[]);
        number(&machine.reads().last().unwrap()["peak"])
    });
    assert!(averaged < 1.2 * plain, "{averaged} against {plain}");
}

#[test]
fn the_sweep_finds_the_largest_batch_that_the_card_holds() {
    let machine = Machine::new("12.8").trusted().with("STAND_IN_FREE_MIB", 3000);
    let results = machine
        .run("bench --device cuda --seconds 0 --sizes 512 --precisions bf16 --set model.widths=[64] --json")
        .exits(0, &["out of memory"])
        .json();
    let rows = results["rows"].as_array().unwrap();
    let (fitted, failed): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row["status"] == "ok");
    let largest = fitted.last().unwrap();
    assert!(
        failed
            .iter()
            .all(|row| row["status"] == "out_of_memory" && number(&row["batch_size"]) > number(&largest["batch_size"]))
    );
    assert!((1500e6..3146e6).contains(&number(&largest["peak_bytes"])) && largest["precision"] == "bf16", "{results}");
    assert!(machine.place.text("bench/bench.csv").contains("Stand-in card, driver for CUDA 13.2"));
}

#[test]
fn the_isic_presets_benchmark_needs_no_flag_and_no_data() {
    let machine = Machine::new("12.8").trusted().with("STAND_IN_FREE_MIB", 700);
    // The tests would choose the CPU, and the seconds only shorten this one.
    let printed = machine
        .run("bench --config isic2017.toml --device auto --seconds 0")
        .exits(0, &["256×256, f32", "256×256, bf16"]);
    assert_eq!(printed.stdout.matches("Recommended: train.batch_size").count(), 2);
    assert!(machine.place.text("bench/bench.svg").contains("256×256, bf16"));
}

#[test]
fn a_second_start_takes_its_kernels_sources_from_the_cache_and_mends_a_damaged_one() {
    let machine = Machine::new("12.8").trusted();
    let sources = || cached(&machine, "cu");
    machine.run(ONE_STEP).exits(0, &[]);
    let first = sources();
    machine.run(ONE_STEP).exits(0, &[]);
    assert!(first.len() > 30 && sources() == first);

    let (path, whole, _) = &first[0];
    std::fs::write(path, &whole[..whole.len() - 9]).unwrap();
    machine.run(ONE_STEP).exits(0, &[]);
    assert_eq!(&sources()[0].1, whole);
}

#[test]
fn the_compute_capability_decides_the_precision() {
    let machine = Machine::new("12.8").with("STAND_IN_CAPABILITY", 75).trusted_in("f32");
    machine.run(&format!("{TRAIN} --set train.precision=bf16")).exits(4, &["S004", "compute capability 8.0"]);
    let machine = Machine::new("12.8").trusted();
    machine.run(&format!("{TRAIN} --set train.precision=f32")).exits(0, &["parameters, f32"]);
}

const ONE_STEP: &str = "train --config small.toml --device cuda --overwrite --set train.max_steps=1 --set model.widths=[16,32,64] --set data.size=32";

/// The cache's files of one kind, with their contents and the times at which they were written.
fn cached(machine: &Machine, kind: &str) -> Vec<(PathBuf, String, std::time::SystemTime)> {
    let files = walkdir::WalkDir::new(machine.place.path("cache")).sort_by_file_name().into_iter().map(Result::unwrap);
    let describe = |file: walkdir::DirEntry| {
        let text = String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).into();
        (file.path().into(), text, file.metadata().unwrap().modified().unwrap())
    };
    files.filter(|file| file.path().extension().is_some_and(|ending| ending == kind)).map(describe).collect()
}

#[test]
#[ignore = "needs NVIDIA's NVRTC wheels in the Python environment that SUREFOOT_TEST_NVRTC names"]
fn every_kernel_compiles_for_each_generation_of_card_and_only_once() {
    // The simulated card is of 8.6.
    for (capability, kernels) in [(75, "f32"), (89, "bf16"), (90, "bf16")] {
        let machine =
            Machine::with_real_nvrtc("SUREFOOT_TEST_NVRTC").with("STAND_IN_CAPABILITY", capability).trusted_in(kernels);
        machine.run(ONE_STEP).exits(0, &["Trained 1 step"]);
        let first = cached(&machine, "ptx");
        assert!(first.iter().all(|(_, ptx, _)| ptx.contains(&format!(".target sm_{capability}"))));
        assert_eq!(
            first.iter().any(|(_, ptx, _)| ptx.contains("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32")),
            kernels == "bf16"
        );
        machine.run(ONE_STEP).exits(0, &["Trained 1 step"]);
        assert!(cached(&machine, "ptx") == first && !machine.place.path("runs/small/recoveries.json").exists());
    }
}

#[test]
#[ignore = "needs NVIDIA's wheels of NVRTC 11.7 in the Python environment that SUREFOOT_TEST_OLD_NVRTC names"]
fn a_card_under_a_cuda_11_7_driver_trains_through_cuda() {
    let machine = Machine::with_real_nvrtc("SUREFOOT_TEST_OLD_NVRTC").with("STAND_IN_DRIVER", 11070).trusted();
    machine.run(ONE_STEP).exits(0, &["driver for CUDA 11.7, NVRTC 11.7", "parameters, bf16", "Trained 1 step"]);
    assert!(!machine.place.path("runs/small/recoveries.json").exists());
}

#[test]
#[ignore = "needs NVIDIA's NVRTC wheels in the Python environment that SUREFOOT_TEST_NVRTC names"]
fn a_driver_that_is_older_than_nvrtc_gets_cubins() {
    let machine = Machine::with_real_nvrtc("SUREFOOT_TEST_NVRTC").with("STAND_IN_DRIVER", 12020).trusted();
    machine.run(&format!("{ONE_STEP} --set model.widths=[4]")).exits(0, &["CUDA 12.2, NVRTC 12.8", "Trained 1 step"]);
    let cubins = cached(&machine, "cubin");
    assert!(cubins.len() > 20 && cubins.iter().all(|(_, cubin, _)| cubin[16..].starts_with("\x7fELF")));
    assert!(cached(&machine, "ptx").is_empty());
}
