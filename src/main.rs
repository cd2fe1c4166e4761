fn main() -> std::process::ExitCode {
    llamatty::cli::main()
}
