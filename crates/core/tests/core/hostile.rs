//! Input that is damaged, huge or strange ends in a diagnostic: no panic, no hang, no text that acts on a terminal.

use crate::formats::{all_in, plain, project_of};
use crate::support::*;
use proptest::prelude::*;
use surefoot_core::config::Draft;
use surefoot_core::diagnostic::Code;

#[test]
fn a_huge_image_is_refused_from_its_header() {
    let mut header = Vec::new();
    drop(png::Encoder::new(&mut header, 100_000, 100_000).write_header().unwrap());
    assert_says(
        &Project::clean().write("images/0.png", header).stops("", Code::Unsupported).0,
        &["100000×100000", "limit"],
    );
}

#[test]
fn huge_or_deep_text_is_refused() {
    let project = Project::clean();
    assert_says(
        &Draft::load(&project.write("big.toml", vec![b'#'; 2 << 20]).path("big.toml")).unwrap_err().0[0],
        &["limit is 1 MiB"],
    );
    assert_eq!(
        Draft::parse("deep.toml", &format!("seed = {}", "[".repeat(100_000)), None).unwrap_err().0[0].code,
        Code::Syntax
    );

    let project = Project::empty();
    project
        .save("a.png", photo(0))
        .write("a.json", format!("{{\"shapes\": [{{\"label\": \"x\", \"points\": {}", "[".repeat(100_000)));
    project.check("").into_checked().err().unwrap().with_code(Code::Unreadable).unwrap();
}

#[cfg(unix)]
#[test]
fn link_loops_end_and_only_regular_files_are_read() {
    let project = Project::clean();
    std::os::unix::fs::symlink(&project.root, project.path("images/loop")).unwrap();
    std::os::unix::fs::symlink("itself", project.path("itself")).unwrap();
    assert_eq!(project.reads(""), disc_pixels(10, 1));
    assert!(
        std::process::Command::new("mkfifo")
            .arg(project.remove("images/1.png").path("images/1.png"))
            .status()
            .unwrap()
            .success()
    );
    std::os::unix::fs::symlink("gone", project.remove("masks/2.png").path("masks/2.png")).unwrap();
    assert_says(&project.stops("", Code::Unreadable).0, &["images/1.png: it is not a regular file", "masks/2.png"]);
}

#[cfg(unix)]
#[test]
fn a_file_name_stays_text() {
    let project = Project::clean();
    project.save("images/\x1b[2J\n\"'.png", photo(77)).save("masks/\x1b[2J\n\"'.png", mask(0, &[255, 0]));
    assert!(!project.warns("", Code::InvertedMask).render(false).contains('\x1b'));
}

/// The check of `project` with `name` replaced. It must end, and not by a decoder's caught panic in code of ours.
pub fn survives(project: &Project, name: &str, bytes: impl AsRef<[u8]>) -> Result<(), TestCaseError> {
    let inspection = project.write(name, bytes).check("");
    prop_assert!(inspection.reading.is_some() || inspection.diagnostics.first_error().is_some());
    prop_assert!(!inspection.diagnostics.render(false).contains("its data is damaged"), "{}", inspection.diagnostics);
    Ok(())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn changed_bytes_in_any_format(mask in proptest::sample::select(all_in("masks")), changes in proptest::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4)) {
        let mut bytes = std::fs::read(&mask).unwrap();
        let len = bytes.len();
        for (at, byte) in &changes { bytes[at.index(len)] = *byte; }
        let extension = mask.extension().unwrap().to_str().unwrap();
        let name = if extension == "json" { "annotations.json".into() } else { format!("masks/a.{extension}") };
        survives(&project_of(&plain()[0], &mask), &name, bytes)?;
    }

    #[test]
    fn any_yolo_line(text in r"([0-9] ((-?[01]?\.[0-9]|nan|1e9|x) ){4,9}\n){0,3}") {
        survives(Project::empty().copy(&plain()[0], "images/a.png"), "labels/a.txt", text)?;
    }

    #[test]
    fn any_run_lengths_or_polygon(counts in "[0-o]{0,12}", points in proptest::collection::vec(prop_oneof![-30.0..50.0, any::<f64>()], 0..12)) {
        for segmentation in [serde_json::json!({"size": [16, 20], "counts": counts}), serde_json::json!([points])] {
            let document = serde_json::json!({
                "images": [{"id": 1, "file_name": "a.png"}],
                "annotations": [{"image_id": 1, "category_id": 1, "segmentation": segmentation}],
                "categories": [{"id": 1, "name": "x"}],
            });
            survives(Project::empty().copy(&plain()[0], "a.png"), "annotations.json", document.to_string())?;
        }
    }

    #[test]
    fn any_list_or_manifest(name in proptest::sample::select(&["train.txt", "manifest.csv"][..]), text in "(image,mask,split\n)?(images/a.png|masks/a.png|a|train|[,;\"\r\n /.é\\\\]){0,12}") {
        survives(&project_of(&plain()[0], &plain()[1]), name, text)?;
    }
}
