use super::terminal::Terminal;
use crate::diagnostic::Result;
use serde_json::json;
use surefoot_core::cache::{self, Kind};
use surefoot_core::words::bytes;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Remove all that was made from data, unless a run is using it
    Clean,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<()> {
    let folder = cache::default_cache();
    let freed = args.action.map(|Action::Clean| cache::trim(&folder, 0));
    let entries = cache::entries(&folder);
    let of_kind = |kind| entries.iter().filter(|entry| entry.kind == kind).map(|entry| entry.bytes).sum::<u64>();
    let [samples, arrays, facts] = Kind::ALL.map(of_kind);
    let bounded = samples + arrays + facts;
    let other = cache::total_bytes(&folder).saturating_sub(bounded);

    let mut lines = Vec::from_iter(freed.map(|freed| format!("Freed {}.", bytes(freed))));
    lines.extend(freed.filter(|_| !entries.is_empty()).map(|_| "What is left is in use, or someone else's.".into()));
    lines.extend([
        format!("The cache is {}.", folder.display()),
        format!("{:>10}  resized samples", bytes(samples)),
        format!("{:>10}  unpacked arrays", bytes(arrays)),
        format!("{:>10}  facts about files", bytes(facts)),
        format!("{:>10}  their bound, which SUREFOOT_CACHE_GB sets", bytes(cache::bound())),
        format!("{:>10}  downloaded weights, compiled kernels and the demo's data, which are kept", bytes(other)),
    ]);
    let document = json!({
        "ok": true, "folder": folder.to_string_lossy(), "bytes": bounded, "bound_bytes": cache::bound(),
        "other_bytes": other, "entries": entries.len(), "freed_bytes": freed,
    });
    terminal.result(&lines, &document);
    Ok(())
}
