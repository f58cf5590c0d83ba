//! One step of a registered model or loss on the CPU, so that its mistakes show before a run begins.

use crate::config::{HeadKind, Plan};
use crate::device::ReadyDevice;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::loss::{Criterion, Loss};
use crate::model::{Labels, ModelChoice, Registry};
use crate::nn::Images;
use crate::params::ParamStore;
use crate::train::Trainer;
use crate::train::trial::Workload;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

const BATCH: usize = 2;

/// Fails if the plan names what isn't registered, or what panics, gives the wrong shape or leaves a parameter untrained.
pub fn check_model(plan: &Plan, Workload { architecture, size, .. }: Workload) -> Result<()> {
    if plan.model_name().is_none() && plan.loss_name().is_none() {
        return Ok(());
    }
    let head = architecture.head;
    let channels = architecture.channels;
    let spec = ModelChoice::of(plan).spec(architecture)?;
    let criterion: Arc<dyn Criterion> = match plan.loss_name() {
        Some(name) => Registry::loss(name, head)?,
        None => Arc::new(Loss::planned(head, &Default::default()).expect("there are no class weights")),
    };
    let step = || {
        let values = (0..BATCH * size.pixels() * channels).map(|index| (index as f32).sin()).collect();
        let images = Images::new(values, size, channels).expect("whole images");
        let labels =
            (0..BATCH * head.planes() * size.pixels()).map(|pixel| (pixel % head.classes_a_plane()) as u8).collect();
        let trainer =
            Trainer::new(ParamStore::initial(spec.clone(), plan.seed, ReadyDevice::cpu().engine()), criterion);
        trainer.forward_backward(vec![(images, Labels::new(head, labels, BATCH)?)]).map(drop)
    };
    catch_unwind(AssertUnwindSafe(step)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let error = Diagnostic::error(Code::Model, format!("`{spec}` or its loss fails on images of {size} pixels"));
        Err(error.note(cause.unwrap_or_default().trim()).help("correct its code, or its `size_multiple`").into())
    })
}
