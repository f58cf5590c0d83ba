//! The library does what the command line does.

use crate::support::*;
use std::sync::{Arc, Mutex};
use surefoot::api::*;
use surefoot::config::typed::{Config, Loss, Model, Train};
use surefoot::config::{Binary, Precision};
use surefoot::device::{Request, Target};
use surefoot::diagnostic::Code;
use surefoot::infer::Outputs;
use surefoot::run::Start;

fn session(place: &Workplace) -> Session {
    let session = Session::with_worker(env!("CARGO_BIN_EXE_surefoot").into());
    session.with_device(Request::Named(Target::Cpu)).with_cache(place.path("cache"))
}

/// small.toml, in types.
fn small(place: &Workplace) -> ConfigSource {
    let config = Config {
        model: Model { widths: Some(vec![4, 8]), ..Model::default() },
        train: Train { epochs: Some(6), learning_rate: Some(0.03), ..Train::default() },
        ..Config::new(place.path("data"), Loss::bce(Binary).with_dice())
    };
    ConfigSource::try_from(config).unwrap().set("train.batch_size = 4")
}

#[test]
fn a_session_goes_from_data_to_masks_as_the_command_line_does() {
    let place = Workplace::with_discs(10, 16, 16);
    let losses = Arc::new(Mutex::new(Vec::new()));
    let heard = losses.clone();
    let session = session(&place).on_event(move |event| {
        if let Event::Epoch { record, .. } = event {
            heard.lock().unwrap().push(record.loss.unwrap());
        }
    });
    let report = session.check(CheckRequest { config: small(&place), ..CheckRequest::default() }).unwrap();
    assert_eq!((report.samples, report.splits, report.classes.len()), (10, [8, 2, 0], 2));

    let trained =
        session.train(TrainRequest { out: Some(place.path("run")), ..TrainRequest::new(small(&place)) }).unwrap();
    place.run("train --config small.toml").exits(0, &[]);
    assert_eq!(
        *losses.lock().unwrap(),
        Vec::from_iter(place.metrics("runs/small").iter().map(|row| number(&row["loss"])))
    );

    let evaluated = session.evaluate(EvaluateRequest::new(Scored::Models(vec![trained.run.clone()]))).unwrap();
    assert_eq!(evaluated.evaluation.json()["dice"], place.json("eval --run runs/small")["dice"]);

    let outputs = Outputs { folder: place.path("masks"), overlays: false, probabilities: false, overwrite: false };
    let inputs = vec![place.path("data/images")];
    let request = PredictRequest {
        runs: vec![trained.model],
        inputs,
        outputs,
        options: Default::default(),
        extras: Default::default(),
    };
    assert_eq!(session.predict(request).unwrap().masks, 10);
    assert!(
        session
            .export(surefoot::api::ExportRequest { runs: vec![trained.run], ..Default::default() })
            .unwrap()
            .file
            .is_file()
    );
}

#[test]
fn a_session_cross_validates_benchmarks_and_examines_the_machine() {
    let place = Workplace::with_discs(10, 16, 16);
    let session = session(&place);
    let config = small(&place).set("data.folds = 2").set("train.epochs = 1");
    let request = TrainRequest { out: Some(place.path("folds")), ..TrainRequest::new(config.clone()) };
    let validated = session.cross_validate(request, Folds::All).unwrap();
    assert!(validated.folds.len() == 2 && validated.spread.unwrap().deviation.is_some());

    let precisions = vec![Precision::F32];
    let request = BenchRequest {
        config,
        batch_sizes: vec![2],
        precisions,
        seconds: 0.0,
        out: place.path("bench"),
        sizes: vec![],
    };
    assert!(session.bench(request).unwrap().rows[0].images_per_second.unwrap() > 0.0);
    assert!(session.doctor().self_test.unwrap().passed.is_some());
}

#[test]
fn cancelling_saves_a_checkpoint_to_go_on_from() {
    let place = Workplace::with_discs(10, 16, 16);
    let first = session(&place);
    let canceller = first.canceller();
    let first = first.on_event(move |event| {
        if let Event::Epoch { .. } = event {
            canceller.cancel();
        }
    });
    let config = small(&place).set("train.epochs = 100000");
    let request = TrainRequest { config, out: Some(place.path("run")), start: Start::Resume };
    assert!(first.train(request.clone()).unwrap_err().with_code(Code::Interrupted).is_some());

    let steps = 2 * place.metrics("run").len() + 4;
    let config = request.config.clone().set(format!("train.max_steps = {steps}"));
    assert_eq!(session(&place).train(TrainRequest { config, ..request }).unwrap().summary.steps, steps);
}
