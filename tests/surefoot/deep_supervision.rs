use crate::support::*;
use surefoot::config::{Binary, HeadKind, Multiclass, Size};
use surefoot::loss::Loss;
use surefoot::model::{Architecture, Labels};
use surefoot::nn::{Engine, Images};
use surefoot::params::ParamStore;
use surefoot::train::Trainer;

/// No level divides it, so each has cells that lie partly in the padding.
const SIZE: Size = Size { height: 19, width: 27 };

fn architecture<H>(head: H, deep_supervision: bool) -> Architecture<H> {
    Architecture { deep_supervision, ..Architecture::new(1, vec![4; 5], head) }
}

/// The loss and then each gradient, for two images that have this mask.
fn gradients<H: HeadKind>(
    weights: ParamStore<H>,
    loss: Loss<H>,
    label: fn(usize, usize) -> u8,
) -> Vec<(String, Vec<f32>)> {
    let mask = Vec::from_iter((0..SIZE.pixels()).map(|at| label(at / SIZE.width, at % SIZE.width)));
    let labels = Labels::new(weights.architecture().head, mask.repeat(2), 2).unwrap();
    let images = Images::new(noise(2 * SIZE.pixels(), 3), SIZE, 1).unwrap();
    let trainer = Trainer::new(weights, loss);
    let numbers = trainer.explain(trainer.forward_backward(vec![(images, labels)]).unwrap().unwrap()).unwrap();
    numbers.into_iter().skip_while(|(what, _)| what != "the loss").collect()
}

#[test]
fn each_level_is_scored_on_the_middles_of_its_cells_at_half_the_weight_of_the_last() {
    let label = |y, x| if y < 5 { 255 } else { u8::from(x < 11) };
    // For each level: the logit that it will give everywhere, and the share of its columns whose middle is left of 11.
    let levels = [(1, 0.5_f32, 5.0 / 14.0), (2, -1.0, 3.0 / 7.0), (3, 2.0, 1.0 / 4.0)];
    for engine in engines() {
        let plain = gradients(ParamStore::initial(architecture(Binary, false), 0, &engine), Loss::bce(Binary), label);
        let mut arrays = architecture(Binary, true).initial(0);
        let mut expected = plain[0].1[0];
        for (level, logit, share) in levels {
            arrays.get_mut(&format!("up.{level}.head.weight")).unwrap().values.fill(0.0);
            arrays.get_mut(&format!("up.{level}.head.bias")).unwrap().values.fill(logit);
            expected += (logit.exp().ln_1p() - share * logit) / 2_f32.powi(level);
        }
        let weights = ParamStore::upload(architecture(Binary, true), arrays, &engine).unwrap();
        assert_close(&gradients(weights, Loss::bce(Binary), label)[0].1, &[expected / 1.875], 1e-5, "the loss");
    }
}

#[test]
fn fused_gradients_match_their_portable_forms() {
    compare(&engines()[0], &engines()[1..]);
}

pub fn compare(reference: &Engine, others: &[Engine]) {
    let head = Multiclass::softmax::<3>();
    // The second mask's only labels are in no cell's middle, so the coarser levels have nothing to score.
    let masks: [fn(usize, usize) -> u8; 2] =
        [|y, x| if y < 5 { 255 } else { ((x + y) / 7 % 3) as u8 }, |y, x| if y == 0 { (x % 3) as u8 } else { 255 }];
    for label in masks {
        let on = |engine| {
            gradients(
                ParamStore::initial(architecture(head, true), 0, engine),
                Loss::cross_entropy(head).with_dice(),
                label,
            )
        };
        let expected = on(reference);
        for ((what, found), (_, expected)) in others.iter().flat_map(on).zip(expected.iter().cycle()) {
            assert!(found.iter().all(|value| value.is_finite()), "{what}");
            assert_close(&found, expected, 5e-3, &what);
        }
    }
}

#[test]
fn a_run_learns_resumes_exactly_and_stores_a_plain_model() {
    let place = Workplace::with_discs(20, 30, 34);
    let plain = "train --config small.toml --set model.widths=[4,8,8] --set train.epochs=10 --set train.average=0.9";
    let deep = format!("{plain} --set model.deep_supervision=true");
    let summary = place.json(&deep);
    assert!(number(&summary["val"]["dice"]) > 0.85, "{summary}");
    place.json(&format!("{deep} --out broken --set train.max_steps=7"));
    place
        .run(&format!("{plain} --set model.deep_supervision=false --out broken --resume"))
        .exits(2, &["model.deep_supervision"]);
    place.json(&format!("{deep} --out broken --resume"));
    assert!(place.read("broken/model.safetensors") == place.read("runs/small/model.safetensors"));
    assert_eq!(place.json("eval --run runs/small")["dice"], summary["val"]["dice"]);

    place.json(&format!("{plain} --out plain"));
    assert!(place.history("plain") != place.history("runs/small"));
    let [with, without] = ["runs/small", "plain"]
        .map(|run| surefoot::run::ModelCard::read(&place.path(&format!("{run}/model.safetensors"))).unwrap());
    assert_eq!(with.architecture, without.architecture);
    place.json(&format!("{deep} --set model.init=plain --set train.max_steps=1 --out tuned"));
}
