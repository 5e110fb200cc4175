//! Lodger as people install it: from git, from its package, and as a kubectl plugin.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use lodger_harness::{Kubeconfig, Lodger, Run, Scratch, tools};
use regex::Regex;

use crate::{BINARY, SHARED, assert_contains, in_project};

/// Runs cargo for as long as it takes.
fn cargo(folder: &str, arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO")).current_dir(folder).args(arguments).stderr(Stdio::inherit()).output();
    let output = output.unwrap();
    assert!(output.status.success(), "cargo {arguments:?} failed");
    String::from_utf8(output.stdout).unwrap()
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn the_package_has_every_file_that_the_build_reads_and_no_tests() {
    let listed = cargo(&in_project(""), &["package", "--list", "--locked", "--allow-dirty"]);
    assert!(!listed.lines().any(|file| file.starts_with("tests/") || file.starts_with("harness/")), "{listed}");
    assert_contains(&listed, &["Cargo.lock\n", "LICENSE\n"]);
    let packed: BTreeSet<_> = listed.lines().flat_map(|file| std::fs::canonicalize(in_project(file))).collect();

    // Any form but a plain path is caught too, as a file that does not exist.
    let inclusion = Regex::new(r#"include(?:_str|_bytes)?!\(\s*"?([^"]*)"#).unwrap();
    let mut read = files_under(in_project("src").as_ref());
    for source in read.clone().iter().filter(|file| file.extension().is_some_and(|extension| extension == "rs")) {
        let text = std::fs::read_to_string(source).unwrap();
        read.extend(inclusion.captures_iter(&text).map(|found| source.parent().unwrap().join(&found[1])));
    }
    assert!(read.iter().any(|file| file.ends_with("../generated/types.tsv")), "the search finds no inclusion");
    read.retain(|file| !file.canonicalize().is_ok_and(|file| packed.contains(&file)));
    assert!(read.is_empty(), "`include` in Cargo.toml leaves out {read:?}");
}

#[test]
fn no_dependency_runs_protoc() {
    let locked = std::fs::read_to_string(in_project("Cargo.lock")).unwrap();
    let generators = Regex::new(r#"(?m)^name = "(prost-build|protobuf-codegen|protobuf-src|protoc.*)"$"#).unwrap();
    assert_eq!(generators.find(&locked).map(|found| found.as_str()), None);
}

/// Uses the program by way of kubectl, which finds it on its `PATH`.
fn works_as_a_plugin(program: &str, server: &Lodger) {
    let (scratch, admin) = (Scratch::new("plugin"), server.admin());
    std::os::unix::fs::symlink(program, scratch.path("kubectl-lodger")).unwrap();
    std::os::unix::fs::symlink(tools::path("kubectl"), scratch.path("kubectl")).unwrap();
    let kubectl = |arguments: &str| -> Run {
        let run = admin.kubectl(arguments).env("PATH", scratch.path("")).env("LODGER_DATA_DIR", server.data_dir());
        run.current_dir(scratch.path(""))
    };
    assert_contains(&kubectl("plugin list").run(), &["kubectl-lodger"]);
    kubectl("lodger tenant create plugged").run();
    kubectl("lodger connect plugged -- kubectl create configmap hello").run();
    let tenant = Kubeconfig::parse(&kubectl("lodger tenant kubeconfig plugged").run());
    assert_eq!(tenant.kubectl("get configmap hello -o name").run(), "configmap/hello\n");
    assert_contains(&tenant.kubectl("explain pods.spec.nodeName").run(), &["nodeName <string>"]);
    assert_contains(&kubectl("lodger tenant delete unplugged").fails(), &["error: ", "unplugged"]);
}

#[test]
fn under_the_name_kubectl_lodger_it_is_a_kubectl_plugin() {
    if tools::available(&["kubectl"]) {
        works_as_a_plugin(BINARY, &SHARED);
    }
}

#[test]
#[ignore = "it builds Lodger twice more"]
fn installed_from_git_or_from_the_package_it_works_outside_the_checkout() {
    let scratch = Scratch::new("install");
    let (here, project) = (scratch.path(""), in_project(""));
    let target = std::env::var("LODGER_TEST_INSTALL_TARGET").unwrap_or_else(|_| scratch.path("target"));
    let install = |name: &str, source: &[&str]| {
        let root = scratch.path(name);
        cargo(&here, &[&["install", "--locked", "--debug", "--target-dir", &target, "--root", &root], source].concat());
        format!("{root}/bin/lodger")
    };
    cargo(&project, &["package", "--locked", "--allow-dirty", "--no-verify", "--target-dir", &target]);
    let package = format!("lodger-{}", env!("CARGO_PKG_VERSION"));
    Run::new("tar", "--extract --file").arg(format!("{target}/package/{package}.crate")).current_dir(&here).run();
    let from_git = install("from-git", &["--git", &format!("file://{project}"), "lodger"]);
    let from_package = install("from-package", &["--path", &package]);
    std::fs::remove_dir_all(scratch.path(&package)).unwrap();
    for program in [from_git, from_package] {
        works_as_a_plugin(&program, &Lodger::start(&program, &[]));
    }
}
