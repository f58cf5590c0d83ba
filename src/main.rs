fn main() -> std::process::ExitCode {
    surefoot::cli::main_with(surefoot::model::Registry::builtin())
}
