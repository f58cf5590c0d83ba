use crate::support::*;
use image::imageops::{FilterType, flip_horizontal, resize, rotate90};
use surefoot_core::data::{Inspection, Split};
use surefoot_core::diagnostic::Code;

fn names(inspection: &Inspection, split: Split) -> Vec<String> {
    inspection.split(split).map(|sample| sample.pair.stem()).collect()
}

#[test]
fn a_list_reads_as_people_save_it() {
    let project = Project::clean();
    project.write("val.txt", "images/8.png masks/8.png\n/elsewhere/images/9.png\n");
    let warning =
        project.write("train.txt", "\u{feff}0\r\n\r\n 1.png \r\n# two\r\n2\r\n0\r\n").warns("", Code::SplitList);
    assert_says(&warning, &["listed again", "images/0.png"]);
    assert_eq!(
        [Split::Train, Split::Val].map(|split| names(&project.check(""), split)),
        [vec!["0", "1", "2"], vec!["8", "9"]]
    );
    assert_says(&project.write("train.txt", "0\n1\n77\n").stops("", Code::Unpaired).0, &["train.txt:3: \"77\""]);
}

#[test]
fn an_empty_split_stops_with_the_resolved_path() {
    let project = Project::clean();
    assert_says(
        &project.stops("data.val = 'nowhere.txt'", Code::EmptySplit).0,
        &[project.path("nowhere.txt").to_str().unwrap()],
    );
    Project::named("val/images/*.png", "val/masks/*.png", &["a", "b"]).stops("", Code::EmptySplit);
    Project::empty().stops("", Code::NoData);
    Project::at("no such folder".into()).stops("", Code::NoData);
}

#[test]
fn a_seeded_split_gives_validation_at_least_one() {
    let project = Project::named("images/*.png", "masks/*.png", &["a", "b", "c", "d", "e"]);
    assert_eq!(split_sizes(&project.check("data.val_fraction = 0.01")), [4, 1, 0]);
    assert_eq!(split_sizes(&project.check("data.val_fraction = 0.2\ndata.test_fraction = 0.4")), [2, 1, 2]);
    Project::named("images/*.png", "masks/*.png", &["a"]).warns("", Code::EmptySplit);
}

#[test]
fn a_seeded_split_depends_on_the_seed_and_not_on_the_order() {
    let project = Project::clean();
    let from_folders = names(&project.check(""), Split::Val);
    assert_ne!(from_folders, names(&project.check("seed = 1"), Split::Val));
    let rows: String = (0..10).rev().map(|n| format!("images/{n}.png,masks/{n}.png\n")).collect();
    assert_eq!(
        from_folders,
        names(&project.write("manifest.csv", format!("image,mask\n{rows}")).check(""), Split::Val)
    );
}

#[test]
fn copies_across_splits_are_found_however_they_were_changed() {
    let original = photo_sized(3, 256, 256);
    let small = resize(&original, 100, 100, FilterType::Triangle);
    for (name, copy, kind) in [
        ("same.png", original.clone(), "a copy"),
        ("jpeg.jpg", original.clone(), "a near copy"),
        ("small.jpg", small.clone(), "a near copy"),
        ("flipped.png", flip_horizontal(&small), "a near copy"),
        ("turned.png", rotate90(&original), "a near copy"),
    ] {
        let project = Project::clean();
        let sized = |side| resize(&mask(0, &[0, 255]), side, side, FilterType::Nearest);
        project
            .save("images/3.png", original.clone())
            .save("masks/3.png", sized(256))
            .save(&format!("masks/{}.png", &name[..name.len() - 4]), sized(copy.width()));
        project.save(&format!("images/{name}"), copy);
        for seed in 0..6 {
            let val = names(&project.check(&format!("seed = {seed}\ndata.val_fraction = 0.5")), Split::Val);
            assert_eq!(val.contains(&"3".into()), val.iter().any(|stem| name.starts_with(stem)), "{name}, seed {seed}");
        }
        assert_says(
            &project.write("val.txt", format!("{name}\n0")).warns("", Code::Copies),
            &[name, kind, "images/3.png in train"],
        );
    }
}

#[test]
fn patients_in_names_are_offered_as_groups() {
    let slices: Vec<_> =
        (1..=4).flat_map(|patient| (1..=5).map(move |slice| format!("p0{patient}_s{slice}"))).collect();
    let project = Project::named("images/*.png", "masks/*.png", &Vec::from_iter(slices.iter().map(String::as_str)));
    let fix = project.warns("", Code::Groups).help[0].settings[0].clone();
    let val = names(&project.check(&fix), Split::Val);
    assert!(val.len() == 5 && val.iter().all(|name| name[..3] == val[0][..3]));
    assert_says(&project.write("val.txt", "p02_s1").warns(&fix, Code::Groups), &["group p02, in val"]);
}

#[test]
fn a_test_split_that_is_the_validation_split_is_called_so() {
    let project = Project::named("train/images/*.png", "train/masks/*.png", &["a", "b"]);
    project
        .add("val/images/*.png", "val/masks/*.png", &["c"])
        .warns("[data]\nval = 'val'\ntest = 'val'", Code::TestIsValidation);
    Project::clean().write("val.txt", "1\n2").write("test.txt", "2\n1").warns("", Code::TestIsValidation);
}

#[test]
fn splits_are_taken_from_a_table_each_or_from_any_column() {
    let row = |number: usize| format!("images/{number}.png,masks/{number}.png");
    let table =
        |numbers: std::ops::Range<usize>| format!("image,mask\n{}", Vec::from_iter(numbers.map(row)).join("\n"));
    let project = Project::clean();
    project.write("train.csv", table(0..6)).write("val.csv", table(6..10));
    for config in ["", "[data]\ntrain = 'train.csv'\nval = 'val.csv'"] {
        assert_eq!((project.reads(config).len(), split_sizes(&project.check(config))), (2, [6, 4, 0]));
    }
    let rows =
        String::from_iter((0..9).map(|number| format!("{},{}\n", row(number), ["train", "val", "test"][number % 3])));
    assert_eq!(
        split_sizes(&Project::clean().write("pairs.csv", format!("image,mask,phase\n{rows}")).check("")),
        [3, 3, 3]
    );
    Project::clean().write("pairs.csv", table(0..9) + "\nimages/9.png,masks/0.png").warns("", Code::SplitList);
    assert_says(&Project::clean().write("manifest.csv", "image,mask\n").stops("", Code::SplitList).0, &["no rows"]);
}

#[test]
fn a_folder_beside_train_is_never_pooled_in_silence() {
    let project = Project::named("train/images/*.png", "train/masks/*.png", &["a", "b", "c"]);
    project.add("unseen/images/*.png", "unseen/masks/*.png", &["d", "e"]).warns("", Code::SplitList);
    assert_eq!(
        (project.reads("data.val = 'unseen'").len(), split_sizes(&project.check("data.val = 'unseen'"))),
        (2, [3, 2, 0])
    );
}

#[test]
fn roboflows_copies_of_an_image_stay_together() {
    let copies: Vec<_> = (0..15).map(|copy| format!("im{}_jpg.rf.{copy:x}", copy / 3)).collect();
    let project = Project::named("train/*.jpg", "train/*_mask.png", &Vec::from_iter(copies.iter().map(String::as_str)));
    let val = names(&project.check(""), Split::Val);
    assert!(val.len() == 3 && val.iter().all(|name| name[..3] == val[0][..3]));
}
