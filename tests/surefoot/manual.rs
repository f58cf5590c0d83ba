//! The manual's commands run, and its configs load.

use crate::support::*;
use std::path::Path;
use std::process::Command;
use surefoot::config::{Draft, Plan};

/// Stands in for the program: the same command, but small, on the CPU, and with no network or cluster.
const SHRUNK: &str = r#"
set -e
surefoot() {
    local small=(--set train.epochs=1 --set data.size=32 --set 'model.widths=[4,4,4,4,4]') words=("${@/#cuda/cpu}")
    [[ $* == *resnet* ]] && small+=(--set model.pretrained=false --set data.size=64)
    [[ $* == *camvid-* ]] && small+=(--set data.patch=64)
    case $1 in
        train) words+=("${small[@]}" --overwrite) ;;
        sweep) words+=("${small[@]}") && [[ $* == *--slurm* ]] && words+=(--dry-run) ;;
        bench) words=("${words[@]}" "${small[@]}" --seconds 0 --batch-sizes 1) ;;
        download) words+=(--from zips --ignore-checksums) ;;
    esac
    [[ $1 =~ train|sweep|eval|predict && $* != *--device* ]] && words+=(--device cpu)
    "$PROGRAM" "${words[@]}"
}
"#;

/// Each page's name, with its blocks in `language`.
pub fn blocks(language: &str) -> Vec<(String, Vec<String>)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages =
        root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([root.join("README.md")]);
    let of_page = |page: std::path::PathBuf| {
        let text = std::fs::read_to_string(&page).unwrap();
        let own =
            text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
        (page.display().to_string(), own.map(String::from).collect())
    };
    pages.filter(|page| page.extension().is_some_and(|ending| ending == "md")).map(of_page).collect()
}

#[test]
fn every_config_in_the_manual_loads() {
    let configs = Vec::from_iter(
        blocks("toml").into_iter().flat_map(|(page, own)| own.into_iter().map(move |text| (page.clone(), text))),
    );
    assert!(configs.len() >= 3);
    for (page, text) in configs {
        let mut draft = Draft::parse(&page, &text, None).unwrap();
        draft.set_root(Path::new("data"));
        Plan::new(draft).unwrap();
    }
}

#[test]
#[cfg(unix)]
fn every_command_in_the_manual_runs() {
    let mut commands = 0;
    for (page, blocks) in blocks("sh") {
        let text = blocks.concat().replace("\\\n", "");
        let lines = Vec::from_iter(text.lines().filter(|line| line.starts_with("surefoot ")));
        if lines.is_empty() {
            continue;
        }
        let place = Workplace::with_discs(8, 64, 48);
        crate::download::save_archives(&place, "zips");
        let mut script = vec![
            SHRUNK,
            "mv data scans; cp -r scans other-hospital; cp -r scans corrected; cp -r scans/images photos; cp photos/0.png one.jpg",
        ];
        if !text.contains("surefoot download") {
            script.push("surefoot download isic2017");
        }
        if text.contains("runs/isic2017") && !lines.iter().any(|line| line.contains("--config isic2017")) {
            script.push("surefoot train --config isic2017.toml; cp -r runs/isic2017 runs/a; cp -r runs/a runs/b");
            script.push("surefoot predict --run runs/a data/isic2017/*Test_v2_Data --out their-masks");
        }
        commands += lines.len();
        let mut bash = Command::new("bash");
        bash.args(["-c", &[script, lines].concat().join("\n")]).current_dir(place.path("."));
        let finished =
            finish(bash.env("PROGRAM", env!("CARGO_BIN_EXE_surefoot")).env("SUREFOOT_CACHE", place.path("cache")));
        assert_eq!(finished.code, Some(0), "{page}\n{}", finished.stderr);
    }
    assert!(commands >= 15);
}
