#[global_allocator]
static ALLOCATOR: llamatty::cli::Allocator = llamatty::cli::Allocator;

fn main() -> std::process::ExitCode {
    llamatty::cli::main()
}
