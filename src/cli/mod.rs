//! The command line: flags in, a library call, text out. Only this module prints for the user.

mod bench;
mod cache;
mod check;
mod doctor;
mod download;
mod eval;
mod events;
mod explain;
mod export;
mod generate;
mod hosted;
mod init;
mod memory;
mod options;
mod predict;
mod report;
mod sweep;
mod terminal;
mod train;

pub use memory::Allocator;

use crate::api::Session;
use crate::diagnostic::{Code, Diagnostic, Diagnostics, Result};
use crate::model::Registry;
use crate::supervisor::of_panic;
use clap::{CommandFactory, Parser, Subcommand};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};
use terminal::Terminal;

/// Trains an image-segmentation model, or stops and names the file, the cause and the fix.
#[derive(Parser)]
#[command(version, after_help = "Try it: surefoot train --config demo.toml")]
struct Cli<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    /// Print one JSON document on stdout, and everything else on stderr
    #[arg(long, global = true)]
    json: bool,
    /// CPU threads [default: the cores that this process may use]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    threads: Option<u16>,
}

// With those that the man page and the completions leave out.
#[derive(Subcommand)]
enum AnyCommand {
    #[command(flatten)]
    Public(Box<Command>),
    #[command(subcommand, hide = true)]
    Hosted(hosted::Command),
}

#[derive(Subcommand)]
enum Command {
    /// Check the data, then train
    Train(train::Args),
    /// Check a config and its data, or a data folder alone
    Check(check::Args),
    /// Look at a data folder and write a commented config
    Init(init::Args),
    /// Score a model, or a folder of predicted masks
    Eval(eval::Args),
    /// Write masks for images or volumes
    Predict(predict::Args),
    /// Write a model as ONNX
    Export(export::Args),
    /// Write the report of a run, or compare several
    Report(report::Args),
    /// Train folds and settings side by side, here or on Slurm
    Sweep(sweep::Args),
    /// Fetch a public data set
    Download(download::Args),
    /// Measure speed and memory by batch size
    Bench(bench::Args),
    /// Examine the machine, and test the device
    Doctor(doctor::Args),
    /// Show the cache, or clean it
    Cache(cache::Args),
    /// Explain a diagnostic's code, or an error line from PyTorch or CUDA
    Explain(explain::Args),
    /// Print the config's JSON Schema, the man page or shell completions
    Generate(generate::Args),
}

/// Surefoot's whole command line, with the registry's models and losses. Call it first in `main`: workers are this same
/// program, so they know them too.
pub fn main_with(registry: Registry) -> ExitCode {
    crate::supervisor::survive_file_size_limit();
    let session = Session::new(registry);
    let Cli { command, json, threads } = match Cli::<AnyCommand>::try_parse() {
        Ok(cli) => cli,
        Err(error) if hosted::is_hosted() => return fail(&Terminal::new(true), &hosted::usage_error(&error).into()),
        Err(error) => error.exit(),
    };
    if hosted::is_hosted() {
        hosted::end_with_the_host();
    }
    memory::report_failed_allocations(json);
    let terminal = Arc::new(Terminal::new(json));
    let result = without_panics(|| {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads.map_or(0, usize::from))
            .use_current_thread()
            .build_global();
        pool.map_err(|cause| {
            Diagnostic::error(Code::Memory, format!("can't start the threads: {cause}"))
                .help("pass a lower `--threads`")
        })?;
        let session = session?;
        let screen = terminal.clone();
        let canceller = session.canceller();
        let session = session.on_event(move |event| events::show(event, &screen, &canceller));
        match command {
            AnyCommand::Public(command) => run(*command, session, &terminal),
            AnyCommand::Hosted(command) => hosted::run(command, session, &terminal),
        }
    });
    result
        .and_then(|()| terminal.check_printed())
        .map_or_else(|failure| fail(&terminal, &failure), |()| ExitCode::SUCCESS)
}

fn run(command: Command, session: Session, terminal: &Terminal) -> Result<()> {
    match command {
        Command::Train(args) => train::run(args, session, terminal),
        Command::Check(args) => check::run(args, session, terminal),
        Command::Init(args) => init::run(args, session, terminal),
        Command::Eval(args) => eval::run(args, session, terminal),
        Command::Predict(args) => predict::run(args, session, terminal),
        Command::Export(args) => export::run(args, session, terminal),
        Command::Report(args) => report::run(args, session, terminal),
        Command::Sweep(args) => sweep::run(args, session, terminal),
        Command::Download(args) => download::run(args, terminal),
        Command::Generate(args) => generate::run(args, Cli::<Command>::command()),
        Command::Bench(args) => bench::run(args, session, terminal),
        Command::Doctor(args) => doctor::run(args, session, terminal),
        Command::Cache(args) => cache::run(args, terminal),
        Command::Explain(args) => explain::run(args, terminal),
    }
}

fn fail(terminal: &Terminal, diagnostics: &Diagnostics) -> ExitCode {
    terminal.fail(diagnostics);
    diagnostics.first_error().map_or(1, |error| error.code.exit_code()).into()
}

/// A panic becomes a diagnostic. Those that are caught on the way, as a decoder's are, print nothing.
fn without_panics(run: impl FnOnce() -> Result<()>) -> Result<()> {
    static LAST: Mutex<String> = Mutex::new(String::new());
    let last = || LAST.lock().unwrap_or_else(PoisonError::into_inner);
    panic::set_hook(Box::new(move |panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        *last() = format!("{place}: {}", panic.payload_as_str().unwrap_or_default());
    }));
    panic::catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err(of_panic(&last()).into()))
}
