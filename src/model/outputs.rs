//! Logits and probabilities are different types, so an activation can't be applied twice or left out.

use crate::config::{Head, HeadKind, Task};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::nn::download;
use burn::tensor::Tensor;
use burn::tensor::activation::{sigmoid, softmax};

/// How far outside 0 to 1 rounding may take a probability.
const ROUNDING: f32 = 1e-5;
/// And a pixel's sum from 1, if its terms were rounded to bf16.
const ROUNDING_OF_SUM: f32 = 1e-2;
/// The least that a probability counts as. PyTorch's BCE has this floor in its gradient.
const FLOOR: f32 = 1e-12;

/// A model's raw outputs, on its device: `[batch, height, width, outputs]`.
pub struct Logits<H = Head> {
    head: H,
    tensor: Tensor<4>,
}

impl Logits {
    /// With the head that the last axis implies. [`super::ForwardPass`] compares that with the model's.
    pub(crate) fn of_any_head(tensor: Tensor<4>) -> Self {
        Self { head: Head::try_from(tensor.dims()[3]).unwrap_or(Head::Binary), tensor }
    }
}

impl<H: HeadKind> Logits<H> {
    /// `None` unless the last axis has the head's outputs.
    pub fn new(head: H, tensor: Tensor<4>) -> Option<Self> {
        (tensor.dims()[3] == head.outputs()).then_some(Self { head, tensor })
    }

    pub fn head(&self) -> H {
        self.head
    }

    pub fn tensor(&self) -> Tensor<4> {
        self.tensor.clone()
    }

    pub fn into_tensor(self) -> Tensor<4> {
        self.tensor
    }

    /// `[batch × planes, height, width, outputs of a plane]`
    pub(crate) fn into_planes(self) -> Tensor<4> {
        as_planes(self.head, self.tensor)
    }

    /// Fails if any is NaN or infinite.
    pub fn download(self) -> Result<Vec<f32>> {
        let values = download(self.tensor)?;
        if values.iter().fold(true, |finite, value| finite & value.is_finite()) {
            return Ok(values);
        }
        let error = Diagnostic::error(Code::Diverged, "the model gives NaN or infinite outputs");
        Err(error.help("train again with a lower `train.learning_rate`").into())
    }

    /// For users of the library; prediction streams rows instead. Checked first and clamped second, so that the clamp can't hide a NaN.
    pub fn probabilities(self) -> Result<Probabilities<H>> {
        let head = self.head;
        let tensor = if head.task() == Task::Multiclass { softmax(self.tensor(), 3) } else { sigmoid(self.tensor()) };
        let mut values = self.download()?;
        activate(head, &mut values);
        Ok(Probabilities { head, tensor, values })
    }
}

fn as_planes(head: impl HeadKind, tensor: Tensor<4>) -> Tensor<4> {
    let [batch, height, width, outputs] = tensor.dims();
    if head.planes() == 1 { tensor } else { tensor.permute([0, 3, 1, 2]).reshape([batch * outputs, height, width, 1]) }
}

/// Turns pixels' finite logits into probabilities strictly between 0 and 1.
pub fn activate(head: impl HeadKind, logits: &mut [f32]) {
    logits.chunks_exact_mut(head.outputs() / head.planes()).for_each(activate_pixel);
}

fn activate_pixel(pixel: &mut [f32]) {
    // A lone output competes with a logit of 0.
    let rival = if pixel.len() == 1 { 0.0 } else { f32::NEG_INFINITY };
    let top = pixel.iter().copied().fold(rival, f32::max);
    for value in pixel.iter_mut() {
        *value = (*value - top).exp();
    }
    let total = pixel.iter().sum::<f32>() + (rival - top).exp();
    for value in pixel.iter_mut() {
        *value = (*value / total).clamp(f32::EPSILON, 1.0 - f32::EPSILON);
    }
}

/// `[batch, height, width, outputs]`, checked to be from 0 to 1.
pub struct Probabilities<H> {
    head: H,
    tensor: Tensor<4>,
    values: Vec<f32>,
}

impl<H: HeadKind> Probabilities<H> {
    /// For the outputs of a sigmoid or a softmax. Fails, giving the value and its place, on NaN and on a value that is
    /// outside 0 to 1 by more than a rounding. Only then are they clamped, so that the clamp can't hide a fault.
    pub fn from_tensor(head: H, tensor: Tensor<4>) -> Result<Self> {
        let [_, height, width, outputs] = tensor.dims();
        if outputs != head.outputs() {
            let message =
                format!("the probabilities' last axis has {outputs} values, and the head takes {}", head.outputs());
            let help = "they are `[batch, height, width, outputs]`: from channels first, use `permute([0, 2, 3, 1])`";
            return Err(Diagnostic::error(Code::Model, message).help(help).into());
        }
        let mut values = download(tensor.clone().without_autodiff())?;
        for (pixel, own) in values.chunks_exact(outputs).enumerate() {
            if let Some(error) = fault_of(own, head.task() == Task::Multiclass) {
                let place = format!(
                    "image {}, row {}, column {}",
                    pixel / width / height,
                    pixel / width % height,
                    pixel % width
                );
                return Err(error.file(place).into());
            }
        }
        for value in &mut values {
            *value = value.clamp(f32::EPSILON, 1.0 - f32::EPSILON);
        }
        Ok(Self { head, tensor, values })
    }

    pub fn head(&self) -> H {
        self.head
    }

    /// On the host, each strictly between 0 and 1.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// `[batch × planes, height, width, classes]`, so a lone output comes after the background's. The clamp passes the gradient
    /// on, so that a pixel which is sure and wrong still learns.
    pub(crate) fn logarithms(&self) -> Tensor<4> {
        let own = as_planes(self.head, self.tensor.clone());
        let all =
            if self.head.task() != Task::Multiclass { Tensor::cat(vec![-own.clone() + 1.0, own], 3) } else { own };
        let constant = all.clone().detach();
        (constant.clone().clamp(FLOOR, 1.0) + (all - constant)).log()
    }

    /// Logits that give these probabilities.
    pub fn logits(&self) -> Logits<H> {
        let logarithms = self.logarithms();
        let [batch, height, width, outputs] = self.tensor.dims();
        let tensor = match self.head.task() {
            Task::Multiclass => logarithms,
            _ => {
                let planes = logarithms.clone().narrow(3, 1, 1) - logarithms.narrow(3, 0, 1);
                planes.reshape([batch, outputs, height, width]).permute([0, 2, 3, 1])
            }
        };
        Logits { head: self.head, tensor }
    }
}

/// Why one pixel's values aren't probabilities.
fn fault_of(pixel: &[f32], add_up: bool) -> Option<Diagnostic> {
    let sum: f32 = pixel.iter().sum();
    if let Some(output) = pixel.iter().position(|value| value.is_nan()) {
        let error = Diagnostic::error(Code::Diverged, format!("the probability of output {output} is NaN"));
        Some(
            error
                .help("the model has diverged, or its input holds NaN, as an empty image scaled by its own range does"),
        )
    } else if let Some(output) = pixel.iter().position(|value| !(-ROUNDING..=1.0 + ROUNDING).contains(value)) {
        let message = format!("the probability of output {output} is {}, which is outside 0 to 1", pixel[output]);
        Some(
            Diagnostic::error(Code::Model, message)
                .help("these are likely logits: pass them as `Logits`, or add the activation"),
        )
    } else if add_up && (sum - 1.0).abs() > ROUNDING_OF_SUM {
        let error = Diagnostic::error(Code::Model, format!("a pixel's probabilities add up to {sum}, not 1"));
        Some(error.help("the softmax is likely over another axis than the classes', or it is a sigmoid"))
    } else {
        None
    }
}
