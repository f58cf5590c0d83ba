#[global_allocator]
static ALLOCATOR: surefoot::cli::Allocator = surefoot::cli::Allocator;

fn main() -> std::process::ExitCode {
    surefoot::cli::main_with(surefoot::model::Registry::builtin())
}
