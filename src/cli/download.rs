use super::terminal::Terminal;
use crate::diagnostic::Result;
use crate::fetch::{Fetch, ISIC_2017, Source};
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
    let (dataset, usual) = (&ISIC_2017, Path::new("data").join(&name));
    let (out, from) = (out.unwrap_or_else(|| usual.clone()), from.unwrap_or_else(|| dataset.address.into()));
    let source = if from.contains("://") { Source::Address(from.clone()) } else { Source::Folder(from.clone().into()) };
    terminal.fact("from", from);
    let fetch = Fetch::plan(dataset, source, &out)?;
    if let kept @ 1.. = dataset.archives.len() - fetch.missing.len() {
        terminal.fact("kept", format!("{} already unpacked; to fetch one again, delete it", count(kept, "folder")));
    }
    if !fetch.missing.is_empty() {
        let size = fetch.bytes.map_or_else(|| "of a size that the server doesn't tell".into(), bytes);
        terminal.fact("size", format!("{}, {size}", count(fetch.missing.len(), "archive")));
    }
    let warnings = fetch.run(ignore_checksums, terminal)?;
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
