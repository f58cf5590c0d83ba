use image::{GrayImage, Luma, Rgb, RgbImage};
use rand::RngExt;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;
use surefoot::burn::tensor::Device;
use surefoot::nn::{Engine, Isa};

/// Burn's own layers, then the fused ones for each instruction set of this machine.
pub fn engines() -> Vec<Engine> {
    [Engine::portable(Device::flex())].into_iter().chain(Isa::available().into_iter().map(Engine::fused_cpu)).collect()
}

pub fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mut random = surefoot_core::random::stream(seed, "noise", [len as u64, 0]);
    (0..len).map(|_| random.random_range(-1.0..1.0)).collect()
}

/// The largest difference, as a share of the largest expected value. NaN if any value is.
#[track_caller]
pub fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    let scale = expected.iter().fold(1e-3_f32, |top, value| top.max(value.abs()));
    found.iter().zip(expected).map(|(found, expected)| (found - expected).abs() / scale).max_by(f32::total_cmp).unwrap()
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    let error = relative_error(found, expected);
    assert!(error <= tolerance, "{what}: off by {error}");
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// A part of what fixtures/generate.py recorded.
pub fn from_pytorch<T: serde::de::DeserializeOwned>(part: &str) -> T {
    let mut all: Value = serde_json::from_slice(&std::fs::read(fixture("pytorch.json")).unwrap()).unwrap();
    serde_json::from_value(all[part].take()).unwrap()
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// A noisy picture with a bright disc, and the disc as 0 and 255.
pub fn disc_pair(number: u32, width: u32, height: u32) -> (RgbImage, GrayImage) {
    let mut random = surefoot_core::random::stream(0, "disc", [number.into(), 0]);
    let [cx, cy] = [width, height].map(|side| random.random_range(side / 4..3 * side / 4));
    let inside = |x: u32, y: u32| 16 * (x.abs_diff(cx).pow(2) + y.abs_diff(cy).pow(2)) < width.min(height).pow(2);
    let image = RgbImage::from_fn(width, height, |x, y| {
        Rgb([(); 3].map(|()| random.random_range(0..120) + 100 * u8::from(inside(x, y))))
    });
    (image, GrayImage::from_fn(width, height, |x, y| Luma([255 * u8::from(inside(x, y))])))
}

/// A folder to run the binary in.
pub struct Workplace(tempfile::TempDir);

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Workplace {
    pub fn empty() -> Self {
        Self(tempfile::Builder::new().prefix("work").tempdir().unwrap())
    }

    /// Pairs in data/, and small.toml, which trains on them in a second.
    pub fn with_discs(pairs: u32, width: u32, height: u32) -> Self {
        let place = Self::empty();
        for number in 0..pairs {
            let (image, mask) = disc_pair(number, width, height);
            image.save(place.path(&format!("data/images/{number}.png"))).unwrap();
            mask.save(place.path(&format!("data/masks/{number}.png"))).unwrap();
        }
        let config = "[data]\nroot = 'data'\n[model]\nwidths = [4, 8]\n[train]\nepochs = 6\nbatch_size = 4\nlearning_rate = 0.03\n";
        std::fs::write(place.path("small.toml"), config).unwrap();
        place
    }

    /// As [`Self::with_discs`], but each disc's upper half is one class, stored as 100, and its lower half another.
    pub fn with_halves(pairs: u32, width: u32, height: u32) -> Self {
        let place = Self::with_discs(pairs, width, height);
        for number in 0..pairs {
            let (mut image, mut mask) = disc_pair(number, width, height);
            let rows = Vec::from_iter(mask.enumerate_pixels().filter(|pixel| pixel.2[0] > 0).map(|pixel| pixel.1));
            for (x, y, label) in
                mask.enumerate_pixels_mut().filter(|pixel| pixel.2[0] > 0 && pixel.1 < rows[rows.len() / 2])
            {
                (label[0], image[(x, y)][0]) = (100, 0);
            }
            image.save(place.path(&format!("data/images/{number}.png"))).unwrap();
            mask.save(place.path(&format!("data/masks/{number}.png"))).unwrap();
        }
        std::fs::write(place.path("small.toml"), place.text("small.toml") + "data.labels = [0, 100, 255]\n").unwrap();
        place
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// Each file under a folder, with its bytes.
    pub fn files(&self, folder: &str) -> std::collections::BTreeMap<PathBuf, Vec<u8>> {
        let entries = walkdir::WalkDir::new(self.path(folder)).into_iter().flatten();
        let files = entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path);
        files.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    /// Each line's epoch, step, loss and validation scores: all that doesn't depend on the clock.
    pub fn history(&self, run: &str) -> Vec<[Value; 4]> {
        self.metrics(run).iter().map(|row| ["epoch", "step", "loss", "val"].map(|key| row[key].clone())).collect()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// `words` are split at spaces. Commands that take a device get the CPU unless they name a device.
    pub fn command(&self, words: &str) -> Command {
        self.command_of(env!("CARGO_BIN_EXE_surefoot").as_ref(), words)
    }

    pub fn command_of(&self, program: &Path, words: &str) -> Command {
        let mut command = Command::new(program);
        command.args(words.split(' ')).current_dir(self.0.path()).env("SUREFOOT_CACHE", self.path("cache"));
        // No test reaches its own servers through the machine's proxy.
        command.env("NO_PROXY", "127.0.0.1");
        command.env("HF_HOME", self.path("huggingface")).env_remove("HF_HUB_CACHE").env_remove("HF_TOKEN");
        if ["train", "eval", "predict", "report", "bench", "sweep"].iter().any(|name| words.starts_with(name))
            && !words.contains("--device")
        {
            command.args(["--device", "cpu"]);
        }
        command
    }

    pub fn run(&self, words: &str) -> Finished {
        finish(&mut self.command(words))
    }

    /// The JSON of a command that must succeed.
    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        self.run(&format!("{words} --json")).exits(0, &[]).json()
    }

    pub fn metrics(&self, run: &str) -> Vec<Value> {
        String::from_utf8(self.read(&format!("{run}/metrics.jsonl")))
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

pub fn finish(command: &mut Command) -> Finished {
    command.output().unwrap().into()
}

impl From<std::process::Output> for Finished {
    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32, phrases: &[&str]) -> Self {
        let text = format!("{}{}", self.stderr, self.stdout);
        assert_eq!(self.code, Some(code), "{text}");
        assert!(!text.contains("panicked") && !text.contains('\x1b'), "{text}");
        for phrase in phrases {
            assert!(text.contains(phrase), "no {phrase:?} in\n{text}");
        }
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// The check caches its facts only of files that are two seconds old.
pub fn let_files_settle() {
    std::thread::sleep(std::time::Duration::from_millis(2100));
}
