//! Lodger's development tasks, run as `cargo xtask TASK`.

mod generate;

use anyhow::{Result, bail};

const USAGE: &str = "usage: cargo xtask generate

Starts the kube-apiserver that the tests use, and rewrites the tables in crates/kubernetes/src/schema/generated.";

fn main() -> Result<()> {
    match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [task] if task == "generate" => generate::run(),
        _ => bail!(USAGE),
    }
}
