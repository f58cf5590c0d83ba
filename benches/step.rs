//! Times the real training step, guards and optimiser included, or inference. Prints one JSON line.
//! benches/cpu.py runs it beside PyTorch.

use clap::Parser;
use std::time::Instant;
use surefoot::config::{Backbone, Draft, Head, HeadKind, LossPlan, Plan, Size};
use surefoot::loss::Loss;
use surefoot::model::{Architecture, Labels, ModelSpec};
use surefoot::nn::{Engine, Images, Isa};
use surefoot::params::ParamStore;
use surefoot::train::{Outcome, StepSettings, Trainer};

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 8)]
    batch_size: usize,
    #[arg(long, default_value_t = 256)]
    height: usize,
    #[arg(long, default_value_t = 256)]
    width: usize,
    /// Above 1, the 3D UNet on volumes of one channel
    #[arg(long, default_value_t = 1)]
    depth: usize,
    #[arg(long, default_value_t = 1)]
    outputs: usize,
    #[arg(long, default_value_t = 10)]
    steps: usize,
    #[arg(long)]
    inference: bool,
    #[arg(long, default_value = "f32", value_parser = ["f32", "bf16"])]
    precision: String,
    #[arg(long, value_parser = Vec::from_iter(Backbone::all().map(Backbone::name)))]
    encoder: Option<String>,
    /// Burn's own layers instead of the fused ones
    #[arg(long)]
    portable: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

const WARM_UP: usize = 3;
const WIDTHS: [usize; 5] = [16, 32, 64, 128, 256];

/// What a step spends on checking its labels, and its loss, gradients and statistics.
fn guard_seconds(
    trainer: &Trainer<Head>,
    head: Head,
    images: Images,
    labels: Vec<u8>,
    batch: usize,
) -> surefoot::diagnostic::Result<f64> {
    let started = Instant::now();
    let labels = Labels::new(head, labels, batch)?;
    let before = started.elapsed();
    let gradients = trainer.forward_backward(vec![(images, labels)])?.expect("the labels count");
    let started = Instant::now();
    trainer.guard(&gradients)?;
    Ok((before + started.elapsed()).as_secs_f64())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args = Args::parse();
    rayon::ThreadPoolBuilder::new().use_current_thread().build_global()?;
    let isa = if args.precision == "bf16" { Isa::bf16().ok_or("this CPU has no bf16")? } else { Isa::best() };
    let engine =
        if args.portable { Engine::portable(surefoot::burn::tensor::Device::flex()) } else { Engine::fused_cpu(isa) };
    let head = Head::try_from(args.outputs)?;
    let size = Size { height: args.height, width: args.width };
    let backbone = Backbone::all().find(|backbone| Some(backbone.name()) == args.encoder.as_deref());
    let is_3d = args.depth > 1;
    let (channels, levels) = if is_3d { (1, 4) } else { (3, 5) };
    let widths = backbone.map_or(WIDTHS[..levels].into(), |backbone| backbone.widths().into());
    let architecture =
        Architecture { encoder: backbone.and_then(Backbone::resnet), ..Architecture::new(channels, widths, head) };
    let name = backbone.and_then(Backbone::convnext).map(|variant| variant.name());
    let mut spec = ModelSpec::new(architecture, name)?;
    if is_3d {
        let config = format!("data = {{ root = '.', patch = {:?} }}", [args.depth, args.height, args.width]);
        spec = spec.reading(Plan::new(Draft::parse("bench", &config, None)?)?.image_options().clone());
    }
    let weights = ParamStore::initial(spec, 42, &engine);
    let dice = head == Head::Binary || is_3d;
    let loss = Loss::planned(head, &LossPlan { dice, ..LossPlan::default() }).ok_or("no loss")?;
    let mut trainer = Trainer::new(weights, loss);

    let planes = args.batch_size * args.depth;
    let values: Vec<_> =
        (0..planes * size.pixels() * channels).map(|index| (index as f64).powi(2).sin() as f32).collect();
    let labels: Vec<_> =
        values.iter().step_by(channels).map(|value| ((value + 1.0) * 0.499 * head.classes() as f32) as u8).collect();
    let images =
        Images::new(values, size, channels).and_then(|images| images.in_volumes(args.depth)).ok_or("no images")?;
    let mut seconds = Vec::new();
    for _ in 0..WARM_UP + args.steps {
        let images = images.clone();
        let labels = labels.clone();
        let started = Instant::now();
        if args.inference {
            trainer.weights().predict(images)?.download()?;
        } else {
            let settings = StepSettings { rate: 1e-3, weight_decay: 1e-2, clip_norm: 12.0 };
            let outcome = trainer.step(images, &Labels::new(head, labels, planes)?, settings)?;
            assert!(matches!(outcome, Outcome::Learnt { .. }));
        }
        seconds.push(started.elapsed().as_secs_f64());
    }
    let guard = (!args.inference).then(|| guard_seconds(&trainer, head, images, labels, planes)).transpose()?;
    let first = seconds[0];
    seconds[WARM_UP..].sort_by(f64::total_cmp);
    let median = seconds[WARM_UP + args.steps / 2];
    println!(
        "{}",
        serde_json::json!({ "step_seconds": median, "first_step_seconds": first, "guard_seconds": guard, "simd": isa.name() })
    );
    Ok(())
}
