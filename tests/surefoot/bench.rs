use crate::support::*;

const BENCH: &str = "bench --config small.toml --seconds 0 --set train.precision=f32";

#[test]
fn a_sweep_gives_a_table_csv_and_chart() {
    let place = Workplace::with_discs(50, 16, 16);
    let results = place
        .run(&format!("{BENCH} --batch-sizes 4,2 --sizes 16,32x24 --json"))
        .exits(0, &["Recommended: train.batch_size = 4, because"])
        .json();
    let rows = results["rows"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| [&row["width"], &row["batch_size"]].map(number))),
        [[16.0, 2.0], [16.0, 4.0], [32.0, 2.0], [32.0, 4.0]]
    );
    for row in rows {
        let [low, step, high, rate, epoch] =
            ["step_seconds_q1", "step_seconds", "step_seconds_q3", "images_per_second", "epoch_seconds"]
                .map(|key| number(&row[key]));
        assert!(
            low <= step
                && step <= high
                && (rate * step - number(&row["batch_size"])).abs() < 1e-9
                && epoch >= 39.9 / rate,
            "{row}"
        );
        assert!(row["loading_keeps_up"].is_boolean());
    }
    let device = results["device"].as_str().unwrap();
    let csv = place.text("bench/bench.csv");
    let chart = place.text("bench/bench.svg");
    assert!(csv.lines().count() == 5 && csv.contains(device) && csv.contains("f32,24,32,4,ok,"), "{csv}");
    assert!([device, env!("CARGO_PKG_VERSION"), "32×24, f32"].iter().all(|text| chart.contains(text)), "{chart}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_sweep_needs_no_data_and_never_tries_more_than_the_host_holds() {
    let words = "bench --config isic2017.toml --seconds 0 --set model.widths=[16] --sizes 1024 --precisions f32 --batch-sizes 65536,1";
    let results = Workplace::empty().json(words);
    let rows = &results["rows"];
    assert!(
        rows[0]["status"] == "ok" && rows[0]["epoch_seconds"].is_null() && rows[1]["status"] == "out_of_memory",
        "{results}"
    );
    assert!(number(&rows[0]["peak_bytes"]) > 64e6);
}

#[test]
fn an_automatic_batch_size_is_recorded_and_kept_by_resume() {
    let place = Workplace::with_discs(10, 16, 16);
    let train = "train --config small.toml --set train.batch_size=auto";
    place.run(&format!("{train} --set train.epochs=1")).exits(0, &["batch   4, because"]);
    let config = place.text("runs/small/config.toml");
    assert!(config.contains("batch_size = 4"));
    // As if the probe had chosen otherwise.
    for name in ["runs/small/config.toml", "runs/small/.surefoot-settings"] {
        place.write(name, config.replace("batch_size = 4", "batch_size = 5"));
    }
    place.run(&format!("{train} --set train.epochs=2 --resume")).exits(0, &["batch 5,"]);
}
