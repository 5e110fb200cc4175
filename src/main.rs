//! The `lodger` command.

/// Its background thread gives freed memory back to the system, even while the server is idle.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    lodger::cli::main()
}
