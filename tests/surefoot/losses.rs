use crate::support::*;
use proptest::prelude::*;
use surefoot::config::{Binary, Head, HeadKind, LossPlan, Multiclass};
use surefoot::data::IGNORE;
use surefoot::loss::Loss;
use surefoot::model::{Labels, Logits};
use surefoot::nn::{Engine, download};

#[derive(Clone, Debug, serde::Deserialize)]
struct Case {
    outputs: usize,
    dice: bool,
    class_weights: Option<Vec<f64>>,
    focal: f64,
    tversky: f64,
    logits: Vec<f32>,
    labels: Vec<u8>,
}

impl Case {
    /// The loss of a batch of two, and its gradient.
    fn on(&self, engine: &Engine) -> (f32, Vec<f32>) {
        let head = Head::try_from(self.outputs).unwrap();
        let loss = Loss::planned(
            head,
            &LossPlan {
                dice: self.dice,
                class_weights: self.class_weights.clone(),
                focal: self.focal,
                tversky: self.tversky,
                weights_are_auto: false,
            },
        )
        .unwrap();
        let tensor =
            engine.upload(self.logits.clone(), [2, 1, self.labels.len() / 2, self.outputs]).autodiff().require_grad();
        let value = loss.of(
            engine,
            Logits::new(head, tensor.clone()).unwrap(),
            &Labels::new(head, self.labels.clone(), 2).unwrap(),
        );
        let gradient = tensor.grad(&value.backward()).unwrap();
        (download(value).unwrap()[0], download(gradient).unwrap())
    }
}

#[test]
fn values_and_gradients_match_pytorch() {
    compare_with_pytorch(&engines());
}

pub fn compare_with_pytorch(engines: &[Engine]) {
    #[derive(serde::Deserialize)]
    struct Recorded {
        #[serde(flatten)]
        case: Case,
        loss: f32,
        gradient: Vec<f32>,
    }
    let recorded: Vec<Recorded> = from_pytorch("losses");
    assert_eq!(recorded.len(), 12);
    for (Recorded { case, loss, gradient }, engine) in
        recorded.iter().flat_map(|recorded| engines.iter().map(move |engine| (recorded, engine)))
    {
        let found = case.on(engine);
        assert_close(&[found.0], &[*loss], 1e-5, "loss");
        assert_close(&found.1, gradient, 1e-5, "gradient");
    }
}

fn extreme_cases() -> impl Strategy<Value = Case> {
    (1..5_usize, any::<bool>(), prop::sample::select(&[(0.0, 0.5), (0.5, 0.7), (2.0, 0.1)])).prop_flat_map(
        |(outputs, dice, (focal, tversky))| {
            let logit = prop_oneof![Just(1e4_f32), Just(-1e4), Just(100.0), Just(-100.0), -5.0..5.0_f32];
            let label = prop_oneof![Just(IGNORE), 0..outputs.max(2) as u8];
            let labels = prop_oneof![Just(vec![0; 12]), Just(vec![IGNORE; 12]), proptest::collection::vec(label, 12)];
            (proptest::collection::vec(logit, 12 * outputs), labels).prop_map(move |(logits, labels)| Case {
                outputs,
                dice,
                class_weights: None,
                focal,
                tversky,
                logits,
                labels,
            })
        },
    )
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn extreme_logits_and_empty_or_ignored_batches_stay_finite(case in extreme_cases()) {
        let results: Vec<_> = engines().iter().map(|engine| case.on(engine)).collect();
        for (loss, gradient) in &results {
            prop_assert!(loss.is_finite() && *loss >= -1e-6 && gradient.iter().all(|slope| slope.is_finite()));
            prop_assert!(gradient.chunks(case.outputs).zip(&case.labels).all(|(slopes, &label)| label != IGNORE || slopes.iter().all(|&slope| slope == 0.0)));
            prop_assert!((loss - results[0].0).abs() <= 1e-5 * loss.max(1.0));
            prop_assert!(gradient.iter().zip(&results[0].1).all(|(a, b)| (a - b).abs() < 1e-4));
        }
    }

    #[test]
    fn a_nan_anywhere_is_reported(mut case in extreme_cases(), at: prop::sample::Index) {
        *at.get_mut(&mut case.logits) = f32::NAN;
        prop_assert!(engines().iter().all(|engine| case.on(engine).0.is_nan()));
    }
}

#[test]
fn a_confidently_wrong_pixel_keeps_its_gradient() {
    let case = Case {
        outputs: 1,
        dice: false,
        class_weights: None,
        focal: 0.0,
        tversky: 0.5,
        logits: vec![-1e4, 1e4],
        labels: vec![1, 0],
    };
    for engine in &engines() {
        assert_eq!(case.on(engine), (1e4, vec![-0.5, 0.5]));
    }
}

#[test]
fn a_large_mask_that_is_all_foreground_is_summed_accurately() {
    let case = Case {
        outputs: 1,
        dice: true,
        class_weights: None,
        focal: 0.0,
        tversky: 0.5,
        logits: vec![0.0; 2 * 512 * 512],
        labels: vec![1; 2 * 512 * 512],
    };
    for engine in &engines() {
        assert_close(&[case.on(engine).0], &[2_f32.ln() + 1.0 / 3.0], 1e-4, "loss");
    }
}

#[test]
fn probabilities_are_checked_and_then_clamped() {
    let engine = &engines()[0];
    let of = |logits: Vec<f32>| Logits::new(Binary, engine.upload(logits, [1, 1, 3, 1])).unwrap().probabilities();
    assert_eq!(of(vec![-1e4, 0.0, 1e4]).unwrap().values(), [f32::EPSILON, 0.5, 1.0 - f32::EPSILON]);
    assert!(of(vec![0.0, f32::NAN, 0.0]).is_err());
    let three =
        Logits::new(Multiclass::softmax::<3>(), engine.upload(vec![0.0, 0.0, 2_f32.ln()], [1, 1, 1, 3])).unwrap();
    assert_close(three.probabilities().unwrap().values(), &[0.25, 0.25, 0.5], 1e-6, "softmax");
}

#[test]
fn labels_past_the_last_class_cannot_be_made() {
    let head = Multiclass::softmax::<3>();
    assert!(Labels::new(head, vec![0, 2, IGNORE], 1).is_ok() && Labels::new(head, vec![0, 3], 1).is_err());
    assert!(Labels::new(Binary, vec![Binary.classes() as u8], 1).is_err());
}
