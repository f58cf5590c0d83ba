use super::terminal::Terminal;
use crate::diagnostic::{Code, Diagnostic, Result, explain};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// A code such as D004, or a pasted error line; with none, lists the codes
    #[arg(value_name = "CODE_OR_ERROR")]
    words: Vec<String>,
}

pub fn run(Args { words }: Args, terminal: &Terminal) -> Result<()> {
    let asked = words.join(" ");
    let describe = |error: &explain::KnownError| {
        format!("{}\n\nLikely causes: {}\n\nTo tell them apart: {}", error.text, error.causes, error.next_step)
    };
    let text = match (explain::code(&asked), &explain::foreign_error(&asked)[..]) {
        _ if asked.trim().is_empty() => {
            Vec::from_iter(explain::sections().filter_map(|(_, section)| section.lines().next())).join("\n")
        }
        (Some(section), _) => section.into(),
        (None, []) => {
            let error = Diagnostic::error(Code::Usage, "that is neither a code nor an error that Surefoot knows");
            return Err(error
                .help("`surefoot explain` lists the codes; `surefoot check --data DIR` finds faults in the data")
                .into());
        }
        (None, errors) => Vec::from_iter(errors.iter().map(describe)).join("\n\n\n"),
    };
    terminal.result(&Vec::from_iter(text.lines().map(String::from)), &json!({ "ok": true, "explanation": text }));
    Ok(())
}
