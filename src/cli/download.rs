use super::terminal::Terminal;
use crate::api::only_warning;
use crate::diagnostic::{Code, Diagnostics, Result};
use crate::fetch::{Fetch, ISIC_2017, ISIC_2017_ADDRESSES, Source};
use std::path::{Path, PathBuf};
use surefoot_core::words::{bytes, count, shell_word};

#[derive(clap::Args)]
pub struct Args {
    /// The data set
    #[arg(value_parser = [ISIC_2017.name])]
    name: String,
    /// A mirror's address, or a folder that holds the archives
    #[arg(long, value_name = "URL|DIR")]
    from: Option<String>,
    /// [default: data/ and the data set's name, where its presets look]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Unpack archives whose checksums aren't the recorded ones
    #[arg(long)]
    ignore_checksums: bool,
}

pub fn run(Args { name, from, out, ignore_checksums }: Args, terminal: &Terminal) -> Result<()> {
    let dataset = &ISIC_2017;
    let usual = Path::new("data").join(&name);
    let out = out.unwrap_or_else(|| usual.clone());
    let [newer, older] = ISIC_2017_ADDRESSES;
    let warnings = match fetch(from.as_deref().unwrap_or(newer), &out, ignore_checksums, terminal) {
        Err(failure) if from.is_none() && failure.with_code(Code::Download).is_some() => {
            terminal.report(&only_warning(failure, "trying the older address"));
            fetch(older, &out, ignore_checksums, terminal)?
        }
        result => result?,
    };
    terminal.report(&warnings);
    let data = if out == usual { String::new() } else { format!(" --data {}", shell_word(&out)) };
    let lines = [
        format!("The data is in {}.", out.display()),
        format!("Licence: {}.", dataset.licence),
        format!("Cite: {}.", dataset.citation),
        format!("Train with: surefoot train --config {name}.toml{data}"),
    ];
    let document = serde_json::json!({
        "ok": true, "out": out.to_string_lossy(), "licence": dataset.licence, "citation": dataset.citation, "diagnostics": warnings
    });
    terminal.result(&lines, &document);
    Ok(())
}

/// Returns warnings.
fn fetch(from: &str, out: &Path, ignore_checksums: bool, terminal: &Terminal) -> Result<Diagnostics> {
    let source = if from.contains("://") { Source::Address(from.into()) } else { Source::Folder(from.into()) };
    terminal.fact("from", from);
    let fetch = Fetch::plan(&ISIC_2017, source, out)?;
    if let kept @ 1.. = ISIC_2017.archives.len() - fetch.missing.len() {
        terminal.fact("kept", format!("{} already unpacked; to fetch one again, delete it", count(kept, "folder")));
    }
    if !fetch.missing.is_empty() {
        let size = fetch.bytes.map_or_else(|| "of a size that the server doesn't tell".into(), bytes);
        terminal.fact("size", format!("{}, {size}", count(fetch.missing.len(), "archive")));
    }
    fetch.run(ignore_checksums, terminal)
}
