//! The models and losses that a program adds to Surefoot's own.

use super::{Architecture, Segmenter};
use crate::config::Head;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::loss::Criterion;
use crate::params::module::{AnySegmenter, Template};
use burn::tensor::Device;
use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};
use surefoot_core::words::list;

pub(super) type BuildModel = Arc<dyn Fn(&Architecture<Head>, &Device) -> Box<dyn AnySegmenter> + Send + Sync>;
type BuildLoss = Arc<dyn Fn(Head) -> Arc<dyn Criterion> + Send + Sync>;

/// Models and losses by name. A config chooses among them with `model.name` and `loss.name`.
#[derive(Clone)]
pub struct Registry {
    models: BTreeMap<String, BuildModel>,
    losses: BTreeMap<String, BuildLoss>,
}

/// A model file names its model, and can be opened anywhere in a program, so names hold for the whole process.
static INSTALLED: RwLock<Registry> = RwLock::new(Registry::builtin());

impl Registry {
    /// Only the UNet and the losses of `loss.kind`, which need no name.
    pub const fn builtin() -> Self {
        Self { models: BTreeMap::new(), losses: BTreeMap::new() }
    }

    /// Adds a model. `build` gets the images' channels, the head and `model.widths`, and must depend on nothing else.
    pub fn with<M: Segmenter>(
        mut self,
        name: &str,
        build: impl Fn(&Architecture<Head>, &Device) -> M + Send + Sync + 'static,
    ) -> Self {
        let erased: BuildModel =
            Arc::new(move |architecture, device| Box::new(Template::new(build(architecture, device))));
        self.models.insert(name.into(), erased);
        self
    }

    /// Adds a loss.
    pub fn with_loss<C: Criterion + 'static>(
        mut self,
        name: &str,
        build: impl Fn(Head) -> C + Send + Sync + 'static,
    ) -> Self {
        self.losses.insert(name.into(), Arc::new(move |head| Arc::new(build(head))));
        self
    }

    /// Makes these names known in this process. [`crate::api::Session::new`] and [`crate::cli::main_with`] call it.
    pub fn install(self) {
        let mut installed = INSTALLED.write().unwrap_or_else(PoisonError::into_inner);
        installed.models.extend(self.models);
        installed.losses.extend(self.losses);
    }

    pub(super) fn model(name: &str) -> Result<BuildModel> {
        find(&INSTALLED.read().unwrap_or_else(PoisonError::into_inner).models, "model", name)
    }

    pub(crate) fn loss(name: &str, head: Head) -> Result<Arc<dyn Criterion>> {
        let build = find(&INSTALLED.read().unwrap_or_else(PoisonError::into_inner).losses, "loss", name)?;
        Ok(build(head))
    }
}

fn find<T: Clone>(known: &BTreeMap<String, T>, kind: &str, name: &str) -> Result<T> {
    known.get(name).cloned().ok_or_else(|| {
        let others = if known.is_empty() { "only Surefoot's own".into() } else { list(known.keys()) };
        Diagnostic::error(Code::Model, format!("this program has no {kind} named `{name}`"))
            .note(format!("it has {others}"))
            .help(format!("run the program that registers this {kind}, in place of this one"))
            .into()
    })
}
