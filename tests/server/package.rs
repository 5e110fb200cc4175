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

/// Each published package, and its folder in the project.
const PACKAGES: [(&str, &str); 2] = [("lodger-kubernetes", "crates/kubernetes"), ("lodger", "")];

#[test]
fn the_packages_have_every_file_that_the_build_reads_and_no_tests() {
    // Any form but a plain path is caught too, as a file that does not exist.
    let inclusion = Regex::new(r#"include(?:_str|_bytes)?!\(\s*"?([^"]*)"#).unwrap();
    let mut finds_inclusions = false;
    for (package, folder) in PACKAGES {
        let folder = PathBuf::from(in_project(folder));
        let listed = cargo(&in_project(""), &["package", "--list", "--locked", "--allow-dirty", "--package", package]);
        assert!(!listed.lines().any(|file| file.starts_with("tests/") || file.starts_with("harness/")), "{listed}");
        assert_contains(&listed, &["Cargo.lock\n", "LICENSE\n"]);
        let packed: BTreeSet<_> = listed.lines().flat_map(|file| folder.join(file).canonicalize()).collect();

        let mut read = files_under(&folder.join("src"));
        for source in read.clone().iter().filter(|file| file.extension().is_some_and(|extension| extension == "rs")) {
            let text = std::fs::read_to_string(source).unwrap();
            read.extend(inclusion.captures_iter(&text).map(|found| source.parent().unwrap().join(&found[1])));
        }
        finds_inclusions |= read.iter().any(|file| file.ends_with("../generated/types.tsv"));
        read.retain(|file| !file.canonicalize().is_ok_and(|file| packed.contains(&file)));
        assert!(read.is_empty(), "`include` in the Cargo.toml of {package} leaves out {read:?}");
    }
    assert!(finds_inclusions, "the search finds no inclusion");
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
    let [library, package] = PACKAGES.map(|(name, _)| format!("{name}-{}", env!("CARGO_PKG_VERSION")));
    for name in [&library, &package] {
        Run::new("tar", "--extract --file").arg(format!("{target}/package/{name}.crate")).current_dir(&here).run();
    }
    let from_git = install("from-git", &["--git", &format!("file://{project}"), "lodger"]);
    // The unpacked library stands in for the published one.
    let patch = format!("patch.crates-io.lodger-kubernetes.path={:?}", scratch.path(&library));
    let from_package = install("from-package", &["--path", &package, "--config", &patch]);
    for name in [&library, &package] {
        std::fs::remove_dir_all(scratch.path(name)).unwrap();
    }
    for program in [from_git, from_package] {
        works_as_a_plugin(&program, &Lodger::start(&program, &[]));
    }
}
