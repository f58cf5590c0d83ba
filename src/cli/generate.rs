use super::terminal::print_file;
use crate::diagnostic::Result;
use clap_complete::Shell;
use std::io::Write;

#[derive(clap::Args)]
pub struct Args {
    what: What,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    /// The config's JSON Schema, for editors
    Schema,
    /// The man page
    Man,
    /// Completions for bash
    Bash,
    /// Completions for zsh
    Zsh,
    /// Completions for fish
    Fish,
}

pub fn run(Args { what }: Args, mut program: clap::Command) -> Result<()> {
    let mut text = Vec::new();
    match what {
        What::Schema => text.extend(format!("{:#}\n", crate::config::schema()).bytes()),
        What::Man => manual(program, &mut text).expect("memory can be written"),
        What::Bash => clap_complete::generate(Shell::Bash, &mut program, "surefoot", &mut text),
        What::Zsh => clap_complete::generate(Shell::Zsh, &mut program, "surefoot", &mut text),
        What::Fish => clap_complete::generate(Shell::Fish, &mut program, "surefoot", &mut text),
    }
    print_file(&text)
}

/// One page, with a section for each command.
fn manual(program: clap::Command, text: &mut Vec<u8>) -> std::io::Result<()> {
    let page = clap_mangen::Man::new(program.clone());
    page.render_title(text)?;
    page.render_name_section(text)?;
    page.render_synopsis_section(text)?;
    page.render_options_section(text)?;
    for command in program.get_subcommands() {
        let page = clap_mangen::Man::new(command.clone());
        let mut body = Vec::new();
        page.render_description_section(&mut body)?;
        page.render_options_section(&mut body)?;
        writeln!(text, ".SH SUREFOOT {}", command.get_name().to_uppercase())?;
        let body = String::from_utf8_lossy(&body);
        body.lines().filter(|line| !line.starts_with(".SH")).try_for_each(|line| writeln!(text, "{line}"))?;
    }
    Ok(())
}
