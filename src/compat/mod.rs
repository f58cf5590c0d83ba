//! The paths and names of 0.1, and nothing else. Each module here is re-exported, hidden, where 0.1 had its items.

#![allow(deprecated)]

pub mod model;
pub mod ops;

pub mod cuda {
    #[deprecated = "use `Gpu`"]
    pub type Card = crate::device::cuda::Gpu;
}

pub mod run {
    use crate::config::{Backbone, Encoder};
    use crate::data::CheckedDataset;
    use crate::diagnostic::Diagnostic;
    use crate::run::PublishedWeights;
    use std::path::PathBuf;

    #[deprecated = "`fetch::encoder` gets the weights of any encoder"]
    pub struct HubWeights {
        pub encoder: Encoder,
        pub file: PathBuf,
    }

    impl HubWeights {
        pub fn needed_for(data: &CheckedDataset) -> Option<Self> {
            let PublishedWeights { backbone, file } = PublishedWeights::needed_for(data)?;
            Some(Self { encoder: backbone.resnet()?, file })
        }

        pub fn address(&self) -> String {
            self.published().address()
        }

        pub fn by_hand(&self, error: Diagnostic) -> Diagnostic {
            self.published().by_hand(error)
        }

        fn published(&self) -> PublishedWeights {
            PublishedWeights { backbone: Backbone::ResNet(self.encoder), file: self.file.clone() }
        }
    }

    #[deprecated = "use `RunLock`"]
    pub type Claim = crate::run::RunLock;
    #[deprecated = "use `Postprocess`"]
    pub type Finish = crate::run::Postprocess;
}

pub mod supervisor {
    pub use crate::preflight::{Bench, Candidate, Verdict, check_disk};

    #[deprecated = "use `preflight::TestedDevice`"]
    pub type Chosen = crate::preflight::TestedDevice;
}

pub mod train {
    use crate::config::HeadKind;
    use crate::diagnostic::Result;
    use crate::nn::Images;
    use crate::params::ParamStore;
    use crate::train::{Outcome, Parts, StepGradients, StepSettings, Trainer};

    #[deprecated = "use `Trainer`"]
    pub type Learner<H> = Trainer<H>;
    #[deprecated = "use `StepGradients`"]
    pub type Lesson = StepGradients;

    const SOUND: &str = "only a registered model can be at fault";

    #[doc(hidden)]
    impl<H: HeadKind> Trainer<H> {
        #[deprecated = "use `forward_backward`"]
        pub fn study(&self, parts: Parts<H>) -> Option<StepGradients> {
            self.forward_backward(parts).expect(SOUND)
        }

        #[deprecated = "use `optimizer_step`"]
        pub fn learn(&mut self, gradients: Option<StepGradients>, settings: StepSettings) -> Result<Outcome> {
            self.optimizer_step(gradients, settings)
        }

        #[deprecated = "use `update_ema`"]
        pub fn update_average(&mut self, decay: f64) {
            self.update_ema(decay);
        }

        #[deprecated = "use `averaged`"]
        pub fn model(&self, batches: impl Iterator<Item = Images>) -> ParamStore<H> {
            self.averaged(batches).expect(SOUND)
        }
    }
}
