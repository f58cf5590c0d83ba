use crate::support::*;
use serde_json::json;
use surefoot_core::diagnostic::Code;

const NAMES: [&str; 5] = ["1", "10", "2", "a.b", "c d"];

/// Each image must have got the mask that was written with it.
#[track_caller]
fn assert_paired(project: &Project, config: &str, pairs: u64) {
    assert_eq!(project.reads(config), disc_pixels(pairs, 1));
    let data = project.check(config).into_checked().unwrap();
    for sample in &data.samples {
        let number = xxhash_rust::xxh3::xxh3_64(sample.pair.name.as_bytes()) as u32;
        assert_eq!(
            data.load_labels(sample, &data.reading().labels, data.reading().size).unwrap(),
            *mask(number, &[0, 1]).as_raw()
        );
    }
}

#[test]
fn common_layouts_need_no_config() {
    for (image, mask) in [
        ("images/*.jpg", "masks/*.png"),
        ("images/*.JPG", "masks/*_mask.png"),
        ("imgs/*.png", "labels/*_L.png"),
        ("Images/*.png", "Ground Truth/*_Segmentation.bmp"),
        ("img/image_*.png", "gt/mask_*.png"),
        ("photos/*.jpg", "masks/*.jpg.png"),
        ("frames/*_sat.png", "annotations/*_roads.png"),
        ("*.jpg", "*_mask.png"),
        ("*.bmp", "*.png"),
        ("seg_*.png", "seg_*_gt.png"),
        ("cases/*/image.png", "cases/*/mask.png"),
        ("*/images/slice.png", "*/masks/slice.png"),
        ("Kvasir-SEG/images/*.png", "Kvasir-SEG/masks/*.png"),
        ("JPEGImages/*.jpg", "SegmentationClass/*.png"),
    ] {
        println!("{image} {mask}");
        assert_paired(&Project::named(image, mask, &NAMES), "", 5);
    }
}

#[test]
fn suffixes_may_be_mixed() {
    let project = Project::named("images/*.jpg", "masks/*_mask.png", &["1", "10"]);
    assert_paired(
        project.add("images/*.jpg", "masks/*_segmentation.png", &["2"]).add("images/*.JPG", "masks/*_L.png", &["a.b"]),
        "",
        4,
    );
}

#[test]
fn split_folders_may_repeat_names() {
    for (image, mask) in [
        ("@/images/*.png", "@/masks/*.png"),
        ("images/@/*.png", "labels/@/*.png"),
        ("@/*.png", "@annot/*.png"),
        ("@_images/*.png", "@_masks/*.png"),
    ] {
        let project = Project::empty();
        for (split, count) in [("train", 5), ("val", 2), ("test", 3)] {
            project.add(&image.replace('@', split), &mask.replace('@', split), &NAMES[..count]);
        }
        assert_paired(&project, "", 10);
        assert_eq!(split_sizes(&project.check("")), [5, 2, 3]);
    }
}

#[test]
fn isic_reads_as_unzipped() {
    let project = Project::empty();
    for (split, names) in [
        ("Training", &["0000001", "0000002", "0000003"][..]),
        ("Validation", &["0000004"]),
        ("Test_v2", &["0000005", "0000006"]),
    ] {
        let images = format!("ISIC-2017_{split}_Data");
        project.add(
            &format!("{images}/ISIC_*.jpg"),
            &format!("ISIC-2017_{split}_Part1_GroundTruth/ISIC_*_segmentation.png"),
            names,
        );
        project.save(&format!("{images}/ISIC_{}_superpixels.png", names[0]), photo(0));
        project.write(&format!("{images}/{images}_metadata.csv"), "image_id,age_approximate,sex\n");
    }
    assert_paired(&project, include_str!("../../../../configs/isic2017.toml").replace("size = 256", "").as_str(), 6);
    assert_eq!(split_sizes(&project.check("")), [3, 1, 2]);
}

#[test]
fn litter_is_skipped_and_listed() {
    let project = Project::clean();
    for name in
        &["images/.DS_Store", "images/._0.png", "masks/Thumbs.db", "images/0_superpixels.png", "__MACOSX/images/0.png"]
    {
        _ = project.write(name, "junk");
    }
    assert_eq!(project.reads(""), disc_pixels(10, 1));
    assert_eq!(project.check("").diagnostics.with_code(Code::LeftOut).unwrap().files.len(), 5);
}

#[test]
fn a_missing_mask_names_the_image_and_the_nearest_mask() {
    let project = Project::clean();
    assert_says(&project.remove("masks/2.png").stops("", Code::Unpaired).0, &["1 image has no mask", "images/2.png"]);
    let inspection = project.save("masks/2x.png", mask(2, &[0, 255])).check("");
    assert_says(inspection.diagnostics.first_error().unwrap(), &["nearest mask without a partner is 2x.png"]);
    assert_eq!(project.reads("data.skip_unpaired = true"), disc_pixels(9, 1));
}

#[test]
fn names_are_never_paired_by_order() {
    let project = Project::empty();
    for n in 0..4 {
        _ = project.save(&format!("images/10{n}.png"), photo(n)).save(&format!("masks/20{n}.png"), mask(n, &[0, 1]))
    }
    assert!(project.check("").samples.is_empty());
}

#[test]
fn two_masks_for_one_image_stop() {
    let project = Project::clean();
    assert_eq!(project.save("masks/3.bmp", mask(3, &[0, 255])).asks("", Code::DoublePartner), disc_pixels(9, 1));
    assert_eq!(project.reads("data.exclude = ['masks/3.bmp']"), disc_pixels(10, 1));
}

#[test]
fn folders_that_could_each_be_the_masks_are_a_question() {
    let project = Project::named("images/*_test.png", "1st_manual/*_manual1.png", &["01", "02", "03"]);
    for name in &["01", "02", "03"] {
        _ = project.save(&format!("mask/{name}_test_mask.png"), mask(0, &[0, 255, 255]));
    }
    assert_eq!(project.asks("", Code::Layout), disc_pixels(3, 1));
}

#[test]
fn the_config_can_name_folders_and_patterns() {
    let project = Project::named("A/*.png", "B/*.png", &NAMES);
    assert_eq!(project.stops("", Code::Layout).0.help.len(), 2);
    assert_paired(&project, "[data]\nimages = 'A'\nmasks = 'B'", 5);
    assert_paired(
        &Project::named("t1-*.png", "*-outline.png", &NAMES),
        "[data]\nimage_pattern = 't1-*'\nmask_pattern = '*-outline.png'",
        5,
    );
    project.stops("data.masks = 'C'", Code::NoData);
}

#[test]
fn voc_ignores_255_and_uses_its_lists() {
    let project = Project::empty();
    for n in 0..4 {
        project.save(&format!("JPEGImages/2007_00000{n}.jpg"), photo(n));
        (n < 3).then(|| {
            project
                .save(&format!("SegmentationClass/2007_00000{n}.png"), mask(n, &[0, 15, 255]))
                .save(&format!("SegmentationObject/2007_00000{n}.png"), mask(n, &[0, 1]))
        });
    }
    project
        .write("ImageSets/Segmentation/train.txt", "2007_000000\n2007_000002\n")
        .write("ImageSets/Segmentation/val.txt", "2007_000001\n");
    let inspection = project.write("ImageSets/Main/train.txt", "2007_000003\n").check("");
    assert_eq!(
        (pixels(&inspection).len(), pixels(&inspection)[15], split_sizes(&inspection)),
        (21, 3 * 305, [2, 1, 0])
    );
}

#[test]
fn cityscapes_gives_its_19_classes() {
    let project = Project::empty();
    for (n, split) in (0..).zip(["train", "train", "val", "test"]) {
        let name = format!("{split}/ulm/ulm_00000{n}_000019");
        project
            .save(&format!("leftImg8bit/{name}_leftImg8bit.png"), photo(n))
            .write(&format!("gtFine/{name}_gtFine_polygons.json"), "{}");
        project
            .save(&format!("gtFine/{name}_gtFine_labelIds.png"), mask(n, &[7, 26, 4]))
            .save(&format!("gtFine/{name}_gtFine_color.png"), photo(n));
    }
    let inspection = project.check("");
    assert_eq!(
        (pixels(&inspection).len(), pixels(&inspection)[13], split_sizes(&inspection)),
        (19, 3 * 305, [2, 1, 0])
    );
}

#[test]
fn nnunet_joins_channel_files() {
    let project = Project::empty();
    for n in 0..5 {
        for channel in 0..2 {
            _ = project.save(
                &format!("imagesTr/case_{n}_000{channel}.png"),
                image::imageops::grayscale(&photo(2 * n + channel)),
            )
        }
        project.save(&format!("labelsTr/case_{n}.png"), mask(n, &[0, 1, 2]));
    }
    project
        .save("imagesTs/case_9_0000.png", photo(99))
        .write("dataset.json", json!({"labels": {"background": 0, "road": 1, "ignore": 2}}).to_string());
    assert_eq!(project.reads("")[1..], [5 * 305]);
    let reading = project.check("").reading.unwrap();
    assert_eq!((reading.channels, reading.labels.classes[1].name.as_str()), (2, "road"));
}

#[test]
fn a_manifest_reads_as_spreadsheets_save_it() {
    let project = Project::named("a/*.png", "b/other *.png", &["1", "2", "3,x"]);
    for text in [
        "image,mask,split,group\na/1.png,b/other 1.png,train,p\na/2.png,b/other 2.png,train,p\n\"a/3,x.png\",\"b/other 3,x.png\",val,q\n",
        "\u{feff}My study;;\r\n\r\nSplit;Mask Path;Image Path\r\nTrain; b\\other 1.png ;a\\1.png\r\n;;\r\ntraining;b/other 2.png;./a/2.png\r\nVALID;b/other 3,x.png;a/3,x.png",
    ] {
        assert_paired(project.write("pairs.csv", text), "", 3);
        assert_eq!(split_sizes(&project.check("")), [2, 1, 0]);
    }
    assert_says(
        &project.write("pairs.csv", "image,mask,split\na/1.png,b/other 1.png,trian\n").stops("", Code::SplitList).0,
        &["pairs.csv:2"],
    );
    project.write("pairs.csv", "image,mask\na/1.png,b/other 1.png\na/2.png,b/gone.png\n");
    assert_says(&project.stops("", Code::Unpaired).0, &["pairs.csv:3: \"b/gone.png\""]);
}

#[test]
fn polygons_cover_the_same_pixels_in_all_three_formats() {
    let [coco, labelme, yolo] = [(); 3].map(|()| Project::empty());
    for n in 0..3 {
        for project in &[&coco, &labelme, &yolo] {
            _ = project.save(&format!("images/{n}.png"), photo(n));
        }
        let shapes = json!([{"label": "box", "shape_type": "rectangle", "points": [[8, 8], [40, 24]]}, {"label": "wedge", "points": [[16, 16], [32, 16], [16, 48]]}]);
        labelme.write(
            &format!("images/{n}.json"),
            json!({"shapes": shapes, "imageHeight": 64, "imageWidth": 64}).to_string(),
        );
        yolo.write(
            &format!("labels/{n}.txt"),
            "1 .25 .25 .5 .25 .25 .75\r\n\r\n0 .125 .125 .625 .125 .625 .375 .125 .375",
        );
    }
    yolo.write("data.yaml", "nc: 2\nnames: ['box', wedge]\n");
    let shapes = [(9, json!([[16, 16, 32, 16, 16, 48]])), (4, json!([[8, 8, 40, 8, 40, 24, 8, 24]]))];
    let annotations = (0..3).flat_map(|n| {
        shapes.iter().map(move |(id, outline)| json!({"image_id": n, "category_id": id, "segmentation": outline}))
    });
    let images = (0..3).map(|n| json!({"id": n, "file_name": format!("{n}.png"), "height": 64, "width": 64}));
    let categories = json!([{"id": 0, "name": "project"}, {"id": 9, "name": "wedge", "supercategory": "project"}, {"id": 4, "name": "box"}]);
    coco.write(
        "annotations/instances.json",
        json!({"images": Vec::from_iter(images), "annotations": Vec::from_iter(annotations), "categories": categories})
            .to_string(),
    );
    // The wedge is 256 pixels, of which 112 lie on the 512-pixel box.
    for project in [&coco, &labelme, &yolo] {
        project.warns("", Code::Shapes);
        assert_eq!(pixels(&project.check(""))[1..], [3 * 400, 3 * 256]);
        assert_eq!(project.reads("data.precedence = ['box']")[1..], [3 * 512, 3 * 144]);
        assert_eq!(project.reads("model.task = 'multilabel'")[1..], [3 * 512, 3 * 256]);
        assert_eq!(pixels(&project.check("data.labels = [[0, 'box'], 'wedge']"))[1..], [3 * 256]);
        assert_eq!(project.asks("model.num_classes = 1", Code::ClassCount).len(), 3);
    }
    assert_says(&yolo.write("labels/1.txt", "0 .5 .5 .2 .2").stops("", Code::Unsupported).0, &["boxes"]);
    yolo.remove("labels/1.txt").warns("data.precedence = ['box']", Code::Unpaired);
}

#[test]
fn an_accent_fits_however_it_is_stored() {
    let project = Project::named("images/*.png", "masks/*.png", &["b", "c", "caf\u{e9}"]);
    project.copy("masks/caf\u{e9}.png", "masks/cafe\u{301}.png").remove("masks/caf\u{e9}.png");
    assert_paired(project.write("val.txt", "cafe\u{301}"), "", 3);
    let rows = ["b", "c", "cafe\u{301}"].map(|name| format!("images/{name}.png,masks/{name}.png\n"));
    assert_paired(project.write("pairs.csv", format!("image,mask\n{}", rows.concat())), "", 3);
    project.write("pairs.csv", "image,mask\n").stops("", Code::SplitList);
}
