use std::process::ExitCode;

// The HANA driver allocates for every value that it reads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    spile::cli::main()
}
