//! The settings that `init` derives from the data check and the machine, each with its reason.

use crate::config::{Backbone, ConvNeXt, Encoder, Plan, Size, setting};
use crate::data::audit::check::median_size;
use crate::data::{DatasetSpec, Inspection, Split};
use crate::diagnostic::Result;
use crate::words::percent;

/// What `init` asks of the machine that will train.
pub trait Machine {
    fn is_gpu(&self) -> bool {
        false
    }

    /// Whether an encoder's pretrained weights are here, or could be fetched.
    fn has_weights(&self, _backbone: Backbone) -> bool {
        false
    }

    /// Of one step of `plan` on data like `reading`'s. `None` if it doesn't fit in memory.
    fn step_seconds(&self, _plan: &Plan, _reading: &DatasetSpec) -> Result<Option<f64>> {
        Ok(Some(0.0))
    }
}

/// A CPU without a network.
impl Machine for () {}

pub use crate::data::audit::volumes::Choice;

/// The thinnest class is kept about this many pixels thick, if the images have that many. Haste may halve it.
const THICKNESS: f64 = 6.0;
/// The sides of squares as large as what the model sees. The last on a CPU is as much as the default UNet sees at once.
const CPU_SIDES: [usize; 5] = [96, 128, 160, 192, 224];
const GPU_SIDES: [usize; 3] = [256, 352, 448];
const CPU_PATCHES: [usize; 4] = [96, 128, 192, 256];
const GPU_PATCHES: [usize; 1] = [384];
/// A time budget buys a larger size only once it covers so many steps.
const ENOUGH_STEPS: f64 = 1500.0;
/// A ConvNeXt learns in this share of the steps that the other models need.
const CONVNEXT_STEPS: f64 = 0.3;
/// Its logits are a quarter of the size, so it is chosen only where the thinnest class is at least this thick.
const CONVNEXT_THICKNESS: f64 = 10.0;
/// Under so many training images, ImageNet's features are worth their time.
const FEW_IMAGES: usize = 2000;
const VERY_FEW_IMAGES: usize = 200;
const MOST_PATCHES: usize = 16;

fn choice(line: String, why: &str) -> Choice {
    (line, why.into())
}

fn is_convnext(plan: &Plan) -> bool {
    plan.backbone().and_then(Backbone::convnext).is_some()
}

fn share_of_steps(plan: &Plan) -> f64 {
    if is_convnext(plan) { CONVNEXT_STEPS } else { 1.0 }
}

/// Whether any time budget covers enough steps of this length.
fn has_time(plan: &Plan, step_seconds: f64) -> bool {
    plan.recipe().minutes.is_none_or(|minutes| share_of_steps(plan) * ENOUGH_STEPS * step_seconds <= 60.0 * minutes)
}

struct Facts<'a> {
    plan: &'a Plan,
    reading: &'a DatasetSpec,
    stored: Size,
    images: usize,
    with_object: usize,
}

pub fn derive(inspection: &Inspection, reading: &DatasetSpec, machine: &dyn Machine) -> Result<Vec<Choice>> {
    let training = inspection.split(Split::Train);
    let facts = Facts {
        plan: &inspection.plan,
        reading,
        stored: median_size(&inspection.samples),
        images: training.clone().count().max(1),
        with_object: training.filter(|sample| reading.has_object(sample)).count(),
    };
    if let Some((volumes, as_written)) = &inspection.volumes {
        return Facts { plan: as_written, ..facts }.of_volumes(volumes.choices(as_written, machine.is_gpu()), machine);
    }
    let mut choices = facts.model(machine)?;
    let model = facts.plan_with(&choices)?;
    choices.extend(facts.view(&model, machine)?);
    let sized = facts.plan_with(&choices)?;
    choices.extend(facts.schedule(&sized));
    choices.extend(facts.augmentation());
    choices.extend(facts.for_rare_objects(&sized));
    Ok(choices)
}

/// Whether the user has made this choice already.
pub fn is_made(plan: &Plan, line: &str) -> bool {
    let keys = match line.split(' ').next().unwrap_or_default() {
        "data.size" | "data.patch" => vec!["data.size", "data.patch"],
        "data.patches" => vec!["data.size", "data.patches"],
        "train.epochs" => vec!["train.epochs", "train.minutes", "train.steps"],
        key => vec![key],
    };
    keys.into_iter().any(|key| plan.origin(key).is_some())
}

impl Facts<'_> {
    fn plan_with(&self, choices: &[Choice]) -> Result<Plan> {
        self.plan.with(choices.iter().map(|(line, _)| line.clone()).filter(|line| !is_made(self.plan, line)))
    }

    /// `choices` are the data check's.
    fn of_volumes(&self, mut choices: Vec<Choice>, machine: &dyn Machine) -> Result<Vec<Choice>> {
        let plan = self.plan_with(&choices)?;
        choices.extend(super::volume_recipe::derive(&plan, self.images, self.stored, machine.is_gpu()));
        // Dice over the batch already gives rare classes their weight.
        choices.extend(self.for_rare_objects(&plan).into_iter().filter(|(line, _)| !line.starts_with("loss.")));
        Ok(choices)
    }

    fn model(&self, machine: &dyn Machine) -> Result<Vec<Choice>> {
        let keys = ["model.name", "model.widths", "model.norm", "model.init", "model.encoder"];
        if keys.iter().any(|key| self.plan.origin(key).is_some()) {
            return Ok(vec![]);
        }
        let seen = self.plan.data.size.or(self.plan.data.patch).unwrap_or(self.stored);
        let resnet = Backbone::ResNet(if machine.is_gpu() { Encoder::Resnet34 } else { Encoder::Resnet18 });
        let none = |why: String| Ok(vec![(setting("model.encoder", "none"), why)]);
        if seen.height.min(seen.width) < CPU_SIDES[0] {
            return none(format!("The images are too small for an encoder such as \"{}\".", resnet.name()));
        }
        let mut wanted = self.affordable_convnexts(machine)?;
        wanted.push(resnet);
        let best = wanted[0].name();
        if self.images >= FEW_IMAGES && !machine.is_gpu() && self.plan.recipe().minutes.is_none() {
            return none(format!(
                "With {} images a small UNet learns enough. \"{best}\" is better, but slower.",
                self.images
            ));
        }
        let unfetched = format!("\"{best}\" would have been chosen, but its pretrained weights can't be fetched here.");
        let Some(backbone) = wanted.iter().copied().find(|&backbone| machine.has_weights(backbone)) else {
            return none(unfetched);
        };
        let why =
            format!("From {} images, weights that were learnt on ImageNet give better masks sooner.", self.images);
        let which = match backbone {
            _ if backbone != wanted[0] => unfetched,
            Backbone::ConvNeXt(_) => "It is the strongest encoder that this machine can afford.".into(),
            Backbone::ResNet(_) if self.plan.deep_supervision => "A ConvNeXt can't have deep supervision.".into(),
            Backbone::ResNet(_) if self.suits_convnext(machine) => "A ConvNeXt needs more time or memory.".into(),
            Backbone::ResNet(_) => "A ConvNeXt's masks would be too coarse for the thinnest objects.".into(),
        };
        let mut choices = vec![(setting("model.encoder", backbone.name()), format!("{why}\n{which}"))];
        if backbone == resnet && !machine.is_gpu() {
            let why = "A light decoder, since a CPU spends half of a step there.";
            choices.push(choice("model.widths = [16, 16, 32, 64, 128]".into(), why));
        } else {
            choices.push(choice(
                format!("model.widths = {:?}", backbone.widths()),
                "The channels of each level of the decoder.",
            ));
        }
        Ok(choices)
    }

    /// Whether the thinnest class is thick enough at the largest size that the model may see.
    fn suits_convnext(&self, machine: &dyn Machine) -> bool {
        let largest = if machine.is_gpu() { GPU_SIDES[2] } else { CPU_SIDES[4] };
        let pixels = match (self.plan.data.size, self.plan.data.patch) {
            (_, Some(_)) => self.stored.pixels(),
            (Some(size), _) => size.pixels(),
            _ => self.stored.pixels().min(largest * largest),
        };
        let scale = (pixels as f64 / self.stored.pixels() as f64).sqrt();
        !self.plan.deep_supervision && self.reading.finest.is_none_or(|finest| scale * finest >= CONVNEXT_THICKNESS)
    }

    /// The strongest first. With a time budget or on a GPU, each is timed at the smallest size that suits it.
    fn affordable_convnexts(&self, machine: &dyn Machine) -> Result<Vec<Backbone>> {
        if !self.suits_convnext(machine) {
            return Ok(vec![]);
        }
        let mut variants = Vec::from([ConvNeXt::Tiny, ConvNeXt::Atto].map(Backbone::ConvNeXt));
        while let Some(backbone) = variants.first().filter(|_| machine.is_gpu() || self.plan.recipe().minutes.is_some())
        {
            let model = self.plan.with([setting("model.encoder", backbone.name())])?;
            let smallest = self.views(&model, machine.is_gpu()).into_iter().take(1).map(|(line, _)| line);
            let plan = model.with(smallest.filter(|line| !is_made(&model, line)))?;
            if machine.step_seconds(&plan, self.reading)?.is_some_and(|seconds| has_time(&plan, seconds)) {
                break;
            }
            variants.remove(0);
        }
        Ok(variants)
    }

    /// The ways to show the images to the model, from the cheapest.
    fn views(&self, model: &Plan, is_gpu: bool) -> Vec<Choice> {
        let pixels = self.stored.pixels() as f64;
        let needed = self.reading.finest.map_or(0.0, |finest| THICKNESS / finest).min(1.0);
        let is_large = |side: f64| pixels * needed * needed > side * side;
        if is_large(512.0) || (is_large(256.0) && needed > 0.7) {
            let sides = CPU_PATCHES.iter().chain(GPU_PATCHES.iter().filter(|_| is_gpu));
            let why = "The objects are too thin for the images to be shrunk, so training takes patches of this side.";
            return sides.map(|side| choice(format!("data.patch = {side}"), why)).collect();
        }
        let sides = CPU_SIDES.iter().chain(GPU_SIDES.iter().filter(|_| is_gpu));
        let mut scales = Vec::from_iter(sides.map(|&side| (side as f64 / pixels.sqrt()).min(1.0)));
        scales.push(scales[scales.len() - 1].max(needed));
        let largest = scales[scales.len() - 1];
        let least = if is_convnext(model) {
            // Below this side, its coarsest level has too few pixels.
            (needed * CONVNEXT_THICKNESS / THICKNESS).max(CPU_SIDES[1] as f64 / pixels.sqrt()).min(largest)
        } else {
            needed / 2.0
        };
        let sizes = scales.into_iter().filter(|&scale| scale >= least).map(|scale| scaled(self.stored, scale));
        let why = "[height, width] that images are resized to, chosen to keep the thinnest objects. Smaller is faster.";
        let mut views = Vec::from_iter(sizes.map(|size| choice(size.setting("data.size"), why)));
        views.dedup();
        views
    }

    /// The largest that the machine can afford.
    fn view(&self, model: &Plan, machine: &dyn Machine) -> Result<Option<Choice>> {
        let views = self.views(model, machine.is_gpu()).into_iter().filter(|(line, _)| !is_made(model, line));
        let mut views = views.filter_map(|view| Some((model.with([view.0.clone()]).ok()?, view)));
        if model.recipe().minutes.is_none() && !machine.is_gpu() {
            return Ok(views.next_back().map(|(_, view)| view));
        }
        let mut chosen = None;
        for (plan, (line, why)) in views {
            let Some(seconds) = machine.step_seconds(&plan, self.reading)? else { break };
            if chosen.is_some() && !has_time(&plan, seconds) {
                break;
            }
            chosen = Some((
                line,
                format!("{why}\nIt is the largest that this machine can afford: a step took {seconds:.3} s."),
            ));
        }
        Ok(chosen)
    }

    fn schedule(&self, plan: &Plan) -> Vec<Choice> {
        let patches = plan.data.patch.map(|patch| self.stored.pixels().div_ceil(patch.pixels()).min(MOST_PATCHES));
        let samples = patches.unwrap_or(1) * self.images;
        let batch_size = if samples < 64 { 4 } else { 8 };
        // More data needs more steps, but fewer passes over it.
        let steps = share_of_steps(plan) * 200.0 * (samples as f64).sqrt();
        let epochs = (steps / samples.div_ceil(batch_size) as f64).clamp(10.0, 300.0) as usize / 5 * 5;
        let rate = match plan.backbone() {
            Some(Backbone::ConvNeXt(_)) => 0.001,
            Some(Backbone::ResNet(_)) => 0.0015,
            None => 0.002,
        };
        let mut choices = vec![
            choice(format!("train.batch_size = {batch_size}"), "Lower it if memory is short."),
            choice(format!("train.epochs = {epochs}"), "Chosen from the number of training samples."),
            choice(setting("train.learning_rate", rate), ""),
            choice(setting("train.average", 0.99), "The model is a moving average of the weights."),
            choice(
                setting("train.tune_masks", true),
                "Choose the threshold and the post-processing of masks on the validation split.",
            ),
        ];
        choices.extend(patches.map(|count| choice(format!("data.patches = {count}"), "From each image in an epoch.")));
        choices
    }

    fn augmentation(&self) -> Vec<Choice> {
        // For many images, and for very few.
        let amounts = [
            ("rotate", [15.0, 30.0]),
            ("scale", [0.3, 0.5]),
            ("shift", [0.1, 0.1]),
            ("elastic", [0.0, 0.04]),
            ("brightness", [0.25, 0.3]),
            ("contrast", [0.25, 0.3]),
            ("gamma", [0.25, 0.3]),
            ("colour", [0.2, 0.3]),
            ("chance", [0.5, 0.8]),
        ];
        let is_strong = self.images < VERY_FEW_IMAGES;
        let line =
            |(name, amounts): (&str, [f64; 2])| setting(&format!("augment.{name}"), amounts[usize::from(is_strong)]);
        let mut choices = Vec::from(amounts.map(|amount| choice(line(amount), "")));
        if is_strong {
            choices[0].1 = format!("There are only {} training images, so they are varied more.", self.images);
        }
        choices
    }

    fn for_rare_objects(&self, plan: &Plan) -> Vec<Choice> {
        let pixels = &self.reading.pixels;
        let all = pixels.iter().sum::<u64>();
        let rarest = pixels[1..].iter().copied().filter(|&own| own > 0).min().unwrap_or(all);
        let is_rare = 50 * rarest < all;
        let empty = self.images - self.with_object;
        let mut choices = Vec::new();
        if 2 * empty > self.images {
            let why = format!(
                "{empty} of {} training masks are empty, so the others are shown more often. The empty ones stay in.",
                self.images
            );
            choices.push((setting("data.oversample", 0.5), why));
        }
        if is_rare || plan.data.patch.is_some() {
            let why = format!(
                "The rarest class is {} of the pixels, so the model starts by expecting that.",
                percent(rarest, all)
            );
            choices.push((setting("model.start_at_prior", true), why));
        }
        if pixels.len() == 2 && (10 * empty > self.images || plan.data.patch.is_some()) {
            let why = "Many samples are empty, and a Dice term for each would pay the model for finding nothing.";
            choices.push(choice(setting("loss.pool_dice", true), why));
        } else if is_rare && pixels.len() > 2 && !plan.is_multilabel() {
            choices.push(choice(
                setting("loss.class_weights", "auto"),
                "Some class has under 2% of the pixels, so rare classes weigh more.",
            ));
        }
        choices
    }
}

/// To multiples of 32, which no model needs to pad.
fn scaled(stored: Size, scale: f64) -> Size {
    let side =
        |side: usize| if scale < 0.9 { (side as f64 * scale / 32.0).round().max(1.0) as usize * 32 } else { side };
    Size { height: side(stored.height), width: side(stored.width) }
}
