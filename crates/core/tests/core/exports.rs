//! What labelling tools and competitions export.

use crate::support::*;
use serde_json::json;
use surefoot_core::diagnostic::Code;

fn with_images(folder: &str) -> Project {
    let project = Project::empty();
    for number in 0..5 {
        _ = project.save(&format!("{folder}/s{number}.png"), photo(number));
    }
    project
}

#[track_caller]
fn assert_classes(project: &Project, classes: &[(&str, u64)]) {
    let inspection = project.check("");
    let per_image = pixels(&inspection).into_iter().map(|pixels| pixels / 5);
    assert_eq!(Vec::from_iter(names(&inspection).into_iter().zip(per_image))[1..], *classes);
}

#[test]
fn cvat_gives_boxes_and_brush_masks() {
    let shapes = r#"<box label="plate" xtl="8" ytl="8" xbr="17" ybr="27"/>
        <mask label="chip" left="40" top="40" width="4" height="3" rle="1, 6, 5"/><tag label="plate"/>"#;
    let images = (0..5).map(|n| format!(r#"<image name="s{n}.png" width="64" height="64">{shapes}</image>"#));
    let text = format!("<annotations>{}</annotations>", String::from_iter(images));
    assert_classes(with_images("images").write("annotations.xml", text), &[("chip", 6), ("plate", 9 * 19)]);
}

#[test]
fn via_gives_the_attribute_as_the_class() {
    let shape = json!({"name": "rect", "x": 8, "y": 8, "width": 9, "height": 19});
    let regions = json!([{"shape_attributes": shape, "region_attributes": {"what": "plate"}}]);
    let entries = (0..5).map(|n| (format!("s{n}.png99"), json!({"filename": format!("s{n}.png"), "regions": regions})));
    let text = serde_json::Value::from_iter(entries).to_string();
    assert_classes(with_images("images").write("via_region_data.json", text), &[("plate", 9 * 19)]);
}

#[test]
fn run_lengths_go_down_the_columns_from_1() {
    let rows = String::from_iter((0..5).map(|n| format!("s{n}.png,3.0,1 2 66 3\n")));
    let project = with_images("train_images");
    project.write("train.csv", format!("ImageId,ClassId,EncodedPixels\n{rows}"));
    assert_classes(&project, &[("class 3", 5)]);
    for (config, expected) in [("", [0, 64, 65, 129, 193]), ("data.runs = 'rows'", [0, 1, 65, 66, 67])] {
        let data = project.check(config).into_checked().unwrap();
        let labels = data.load_labels(&data.samples[0], &data.reading().labels, data.reading().size).unwrap();
        assert_eq!(Vec::from_iter((0..labels.len()).filter(|&pixel| labels[pixel] == 1)), expected);
    }
}

#[test]
fn a_thin_polygon_keeps_its_outline() {
    let project = with_images("images");
    let shapes = json!([{"label": "crack", "points": [[10, 20], [49, 20], [49, 21], [10, 21]]}]);
    for number in 0..5 {
        project.write(&format!("images/s{number}.json"), json!({"shapes": shapes}).to_string());
    }
    assert_classes(&project, &[("crack", 80)]);
    assert_eq!(pixels(&project.check("data.polygons = 'inside'"))[1], 5 * 39);
}

#[test]
fn yolos_own_lists_decide_the_splits() {
    let project = with_images("images");
    for number in 0..5 {
        _ = project.write(&format!("labels/s{number}.txt"), "0 .1 .1 .6 .1 .6 .6");
    }
    project.write("a.txt", "./images/s0.png\n./images/s1.png").write("b.txt", "./images/s2.png");
    project.write("c.txt", "./images/s3.png\n./images/s4.png");
    project.write("data.yaml", "path: /elsewhere\ntrain: a.txt\nval: b.txt\ntest: c.txt\nnames:\n  0: wedge\n");
    assert_eq!(split_sizes(&project.check("")), [2, 1, 2]);
}

#[test]
fn an_export_in_a_famous_layout_keeps_its_own_classes() {
    for (images, masks) in [("JPEGImages", "SegmentationClass/*.png"), ("imgsFine", "gtFine/*_gtFine_labelIds.png")] {
        let project = with_images(images);
        for n in 0..5 {
            _ = project.save(&masks.replace('*', &format!("s{n}")), mask(n, &[0, 1, 2]));
        }
        let config = format!("data.images = '{images}'");
        assert_eq!(names(&project.check(&config))[1..], ["class 1", "class 2"]);
        project.write("labelmap.txt", "background:0,0,0::\nweed:9,9,9::\ncrop:0,99,0::\n");
        assert_eq!(names(&project.check(&config)), ["background", "weed", "crop"]);
    }
}

#[test]
fn text_in_a_national_encoding_keeps_its_names() {
    let project = with_images("images");
    let shapes = ["混凝土裂缝", "钢筋锈蚀区域"]
        .into_iter()
        .zip([8, 40])
        .map(|(label, at)| json!({"label": label, "shape_type": "rectangle", "points": [[at, at], [at + 8, at + 8]]}));
    let text = json!({"shapes": Vec::from_iter(shapes)}).to_string();
    for number in 0..5 {
        _ = project.write(&format!("images/s{number}.json"), encoding_rs::GBK.encode(&text).0);
    }
    assert_eq!(names(&project.check(""))[1..], ["混凝土裂缝", "钢筋锈蚀区域"]);
}

#[test]
fn matlab_files_are_refused_with_a_conversion() {
    let project = with_images("images");
    for number in 0..5 {
        _ = project.write(&format!("masks/s{number}.mat"), "MATLAB 5.0 MAT-file");
    }
    assert_says(&project.stops("", Code::Unsupported).0, &["loadmat"]);
}
