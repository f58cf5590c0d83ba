//! Images that are unlike those a model was trained on.

use super::Predictor;
use crate::config::Size;
use crate::data::Image;
use crate::diagnostic::{Code, Diagnostic};
use serde::{Deserialize, Serialize};
use surefoot_core::words::{agree, count};

/// Each file, with what it is like.
type Findings = Vec<(String, String)>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Unfamiliar {
    scale: Findings,
    /// The training images' lowest and highest value, of the first model that found any of `scale`.
    familiar: Option<[f32; 2]>,
    colour: Findings,
    view: Findings,
}

impl Unfamiliar {
    pub fn of(predictor: &Predictor, image: &Image, file: &str) -> Self {
        let range @ [low, high] = image.range();
        let models = || predictor.experience();
        let familiar = models().filter_map(|(card, ..)| card.familiar).find(|own| own.is_far_from(range));
        let colour = models().find_map(|(_, provenance, _)| provenance?.unfamiliar_colour(image));
        let is_wider = models().any(|(card, provenance, shrinks)| {
            shrinks
                && provenance.map_or_else(|| is_squeezed(image.size, card.framing.size), |own| own.is_wider(image.size))
        });
        let finding = |what: Option<String>| Vec::from_iter(what.map(|what| (file.into(), what)));
        Self {
            scale: finding(familiar.map(|_| format!("{low} to {high}"))),
            familiar: familiar.map(|own| [own.low, own.high]),
            colour: finding(colour.map(Into::into)),
            view: finding(is_wider.then(|| image.size.to_string())),
        }
    }

    pub fn add(&mut self, more: Self) {
        self.scale.extend(more.scale);
        self.familiar = self.familiar.or(more.familiar);
        self.colour.extend(more.colour);
        self.view.extend(more.view);
    }

    pub fn take_scale_warning(&mut self) -> Option<Diagnostic> {
        let [low, high] = self.familiar?;
        let warning = warning(std::mem::take(&mut self.scale), |images, _| {
            format!("the values of {images} are far from the training data's")
        })?;
        Some(
            warning
                .note(format!("the training images ran from {low} to {high}"))
                .help("unless they are blank, their masks are likely wrong: save them on the training images' scale"),
        )
    }

    pub fn warnings(mut self) -> impl Iterator<Item = Diagnostic> {
        let scale = self.take_scale_warning();
        let colour =
            warning(self.colour, |images, _| format!("the colours of {images} are unlike the training data's"));
        let colour = colour.map(|warning| {
            warning.help("their masks may be wrong: use images like the training data, or fine-tune on some of these")
        });
        let view = warning(self.view, |images, number| {
            format!("{images} {} far larger or longer than the training images", agree(number, "is", "are"))
        });
        let view = view.map(|warning| {
            warning
                .note("each is shrunk whole, which is right only if it shows about as much as they did")
                .help("if it shows a wider view, pass `--tiles`")
        });
        [scale, colour, view].into_iter().flatten()
    }
}

/// `say` gets the images' count in words, and as a number.
fn warning(mut findings: Findings, say: fn(String, usize) -> String) -> Option<Diagnostic> {
    findings.sort();
    let message = say(count(findings.len(), "image"), findings.len());
    (!findings.is_empty()).then(|| Diagnostic::warning(Code::FarFromTraining, message).findings(findings))
}

/// For a model that doesn't know its training images' sizes.
fn is_squeezed(image: Size, framed: Size) -> bool {
    let [wide, high] = [image.width * framed.height, image.height * framed.width];
    wide.max(high) >= 3 * wide.min(high)
}
