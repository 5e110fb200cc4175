//! Lodger's development tasks, run as `cargo xtask TASK`.

mod generate;

use std::path::Path;

use anyhow::{Result, bail};

const USAGE: &str = "usage: cargo xtask generate KUBE_APISERVER_BINARY

Rewrites src/schema/generated. KUBECONFIG must point at a fresh server started from that binary.";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [task, binary] if task == "generate" => generate::run(Path::new(binary)),
        _ => bail!(USAGE),
    }
}
