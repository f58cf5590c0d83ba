//! Samples of public data sets, which can't be shipped. SUREFOOT_TEST_DATA names their folder.

use crate::support::*;
use surefoot_core::data::Inspection;
use surefoot_core::diagnostic::{Code, Severity};

/// A folder, its samples, the question that it raises, its classes, and its warnings.
type Expected = (&'static str, usize, Option<Code>, &'static str, &'static [Code]);

fn project(folder: &str) -> Project {
    Project::at(
        std::path::Path::new(&std::env::var_os("SUREFOOT_TEST_DATA").expect("SUREFOOT_TEST_DATA is set")).join(folder),
    )
}

/// Each class that occurs, as `stored value` or `stored value=name`, then the ignored values.
fn present(inspection: &Inspection) -> String {
    let labels = &inspection.reading.as_ref().unwrap().labels;
    let classes =
        labels.classes.iter().zip(pixels(inspection)).filter(|(_, pixels)| *pixels > 0).map(|(class, _)| class);
    let classes = classes.map(|class| match class.values[0].to_string() {
        value if value == class.name || class.name.starts_with("class ") || class.name.ends_with("ground") => value,
        value => format!("{value}={}", class.name),
    });
    Vec::from_iter(classes.chain(labels.ignore.iter().map(|value| format!("!{value}")))).join(" ")
}

#[test]
#[ignore = "needs SUREFOOT_TEST_DATA"]
fn every_folder_reads_as_its_makers_describe_after_at_most_one_question() {
    use Code::*;
    // Each warning here is true: the samples are too few to hold every class or to spare one for validation, Kvasir's
    // masks are JPEGs, CamVid's buildings lie above its roads, food lies in bowls, and the official
    // splits of ISIC and DeepCrack share photographs.
    let folders: [Expected; 19] = [
        ("isic2017", 2750, None, "0 255", &[Copies]),
        ("isic-fullsize", 9, None, "0 255", &[]),
        ("kvasir-seg", 1000, None, "0 255", &[]),
        ("deepcrack", 537, None, "0 255", &[Copies]),
        ("camvid", 701, None, "0 1 2 3 4 5 6 7 8 9 10 11", &[Sides]),
        ("formats/voc", 1, None, "0 9=chair 12=dog !255 !-1", &[EmptySplit, AbsentClass]),
        (
            "formats/voc-labelme-export",
            3,
            None,
            "0 5=bottle 6=bus 7=car 9=chair 15=person 18=sofa !255 !-1",
            &[AbsentClass],
        ),
        ("formats/npy", 1, None, "0 5=bottle 15=person !255 !-1", &[EmptySplit, AbsentClass]),
        ("formats/labelme-json", 3, None, "0 bottle bus car chair person sofa !__ignore__", &[AbsentClass]),
        ("formats/coco-json", 3, None, "0 bottle bus car chair person sofa !__ignore__", &[AbsentClass]),
        (
            "formats/yolo-seg",
            6,
            None,
            "0 person dog horse giraffe umbrella bowl orange broccoli potted plant vase !__ignore__",
            &[Shapes, AbsentClass],
        ),
        ("formats/ade20k", 3, Some(NeedsLabelMap), "0 1 2 3 5 7 10 12 14 18 21 44 81 88 97 103", &[AbsentClass]),
        ("formats/oxford-pets", 5, Some(NeedsLabelMap), "2 1 3", &[]),
        ("formats/drive-tiff-gif", 3, Some(Layout), "0 255", &[]),
        ("formats/kvasir-jpeg-masks", 5, None, "..127.5 127.5..", &[SoftMasks]),
        ("formats/wbc-bmp", 5, Some(NeedsLabelMap), "0 128 255", &[]),
        ("formats/rgb-colour-masks", 1, Some(NeedsLabelMap), "0 #00ff00 #ff0000", &[EmptySplit]),
        ("formats/nuclei-16bit-tiff", 1, Some(NeedsLabelMap), "0 other", &[EmptySplit]),
        ("formats/multipage-tiff", 31, Some(NeedsLabelMap), "0 other", &[EmptySplit]),
    ];
    let mut failures = Vec::new();
    for (folder, samples, question, classes, warnings) in folders {
        println!("{folder}");
        let project = project(folder);
        let inspection = question.map_or_else(|| project.check(""), |code| project.stops("", code).1.unwrap());
        let mut found = codes(&inspection, Severity::Warning);
        found.dedup();
        if (inspection.samples.len(), &*present(&inspection), &*found) != (samples, classes, warnings) {
            failures.push(format!(
                "{folder}: {} samples, {}, {found:?}",
                inspection.samples.len(),
                present(&inspection)
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs SUREFOOT_TEST_DATA"]
fn the_presets_fit_their_data() {
    assert_eq!(
        split_sizes(&project("isic2017").check(include_str!("../../../../configs/isic2017.toml"))),
        [2000, 150, 600]
    );
    let camvid = project("camvid").reads(include_str!("../../../../configs/camvid.toml"));
    let per_mille = camvid.iter().map(|&pixels| (1000.0 * pixels as f64 / (701.0 * 360.0 * 480.0)).round() as u32);
    assert_eq!(Vec::from_iter(per_mille), [158, 241, 10, 293, 67, 112, 11, 14, 46, 6, 5]);
}
