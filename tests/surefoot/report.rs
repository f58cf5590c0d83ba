use crate::support::*;

pub const ODD_NAME: &str = "=<img src=x onerror=alert(1)>&\"";

/// A run whose class and file names look like markup, and one of whose training masks is wrong.
pub fn with_odd_names() -> Workplace {
    let place = Workplace::with_discs(30, 48, 32);
    for folder in ["images", "masks"] {
        std::fs::rename(
            place.path(&format!("data/{folder}/0.png")),
            place.path(&format!("data/{folder}/{ODD_NAME}.png")),
        )
        .unwrap();
    }
    disc_pair(99, 48, 32).1.save(place.path(&format!("data/masks/{ODD_NAME}.png"))).unwrap();
    std::fs::write(place.path("data/val.txt"), String::from_iter((1..11).map(|number| format!("{number}\n")))).unwrap();
    std::fs::write(
        place.path("small.toml"),
        place.text("small.toml") + &format!("data.names = ['ground', '{ODD_NAME}']\n"),
    )
    .unwrap();
    place.json("train --config small.toml --set train.epochs=12");
    place
}

#[test]
#[cfg(unix)]
fn the_report_finds_the_wrong_mask_and_names_stay_text() {
    let place = with_odd_names();
    let page = place.text("runs/small/report.html");
    let escaped = "=&lt;img src=x onerror=alert(1)&gt;&amp;&quot;";
    let suspects = page.split_once("Likely label mistakes").unwrap().1;
    assert!(
        suspects.split_once("<figcaption>").unwrap().1.starts_with(&format!("images/{escaped}"))
            && !page.contains("<img src=x")
    );
    let dice = format!("<strong>{:.4}</strong>", number(&place.json("eval --run runs/small --csv scores.csv")["dice"]));
    let parts = [
        &dice,
        "Curves",
        "HD95",
        "Confusion",
        "Worst",
        "Median",
        "Best",
        "What the network sees",
        "D036",
        "Data fingerprint",
        "epochs = 12",
    ];
    assert!(parts.map(|part| page.find(part).expect(part)).is_sorted());
    place.json("eval --run runs/small --split train --csv scores.csv");
    place.json("predict --run runs/small data/images");
    assert!(
        place.text("scores.csv").contains("\n\"images/=<img")
            && place.text("predictions/areas.csv").contains(",\"'=<img")
    );
}

#[test]
fn report_compares_runs_and_does_without_their_data() {
    let place = Workplace::with_halves(20, 32, 32);
    place.json("train --config small.toml");
    place.json("train --config small.toml --set train.max_steps=1 --out weak");
    std::fs::rename(place.path("data"), place.path("moved")).unwrap();
    place.json("report --run runs/small weak");
    assert!(
        ["weak minus runs/small", "runs/small is better", "train.max_steps = 1"]
            .iter()
            .all(|text| place.text("comparison.html").contains(text))
    );
    std::fs::remove_file(place.path("weak/review.json")).unwrap();
    place.run("report --run weak").exits(0, &["the report has no pictures"]);
    assert!(
        place.text("weak/report.html").contains("Training loss") && !place.text("weak/report.html").contains("<img")
    );
    place.json("report --run weak --data moved");
    assert!(place.text("weak/report.html").contains("<img"));
    place.run("report --run weak --out small.toml").exits(2, &["must end in .html"]);
    std::fs::write(place.path("index.html"), "<title>My page</title>").unwrap();
    place.run("report --run weak --out index.html").exits(2, &["C007", "Surefoot didn't write it"]);
    assert_eq!(place.text("index.html"), "<title>My page</title>");
}
