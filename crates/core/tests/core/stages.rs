//! Data flows one way.

use regex::Regex;

#[test]
fn no_stage_imports_from_a_later_one() {
    const STAGES: [&str; 6] = ["read", "discover", "labels", "audit", "load", "write"];
    let data = concat!(env!("CARGO_MANIFEST_DIR"), "/src/data");
    let exports = std::fs::read_to_string(format!("{data}/mod.rs")).unwrap();
    let imported = Regex::new(r"crate::data::(\{[^}]*\}|\w+)").unwrap();
    let word = Regex::new(r"\w+").unwrap();
    // A name is a stage, or what `data` re-exports from one.
    let stage_of = |name: &str| {
        let mentions = |line: &&str| word.find_iter(line).any(|found| found.as_str() == name);
        let export = exports.lines().filter(|line| line.contains("use ")).find(mentions)?;
        STAGES.iter().position(|stage| export.contains(&format!("use {stage}::")))
    };
    for (own, stage) in STAGES.iter().enumerate() {
        let files = walkdir::WalkDir::new(format!("{data}/{stage}")).into_iter().map(Result::unwrap);
        for file in files.filter(|file| file.file_type().is_file()) {
            let text = std::fs::read_to_string(file.path()).unwrap();
            for name in imported.captures_iter(&text).flat_map(|found| word.find_iter(found.get(1).unwrap().as_str())) {
                assert!(stage_of(name.as_str()).is_none_or(|other| other <= own), "{:?} imports {name:?}", file.path());
            }
        }
    }
}
