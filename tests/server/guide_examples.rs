//! The examples of docs/guides/testing.md, run by the commands that the guide prints.

use std::path::{Path, PathBuf};
use std::{env, fs};

use lodger_harness::{Run, Scratch, tools};
use serde_json::Value;

use crate::{BINARY, assert_contains, in_project};

const EXAMPLES: &str = "examples/testing";

/// Runs a script among the examples, with the `lodger` in `folder`, and with none of the user's Helm or kubectl state.
fn shell(script: &str, folder: &Path, scratch: &Scratch) -> Run {
    let provisioned = tools::path("kubectl").parent().unwrap().to_owned();
    let inherited = env::var_os("PATH").unwrap_or_default();
    let search = env::join_paths([folder.to_owned(), provisioned].into_iter().chain(env::split_paths(&inherited)));
    let run = Run::new("bash", "-e -o pipefail -c").arg(script).current_dir(in_project(EXAMPLES));
    let state = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"];
    let run = state.into_iter().fold(run, |run, variable| run.env(variable, scratch.path(variable)));
    run.env("PATH", search.unwrap()).env("NO_PROXY", "*")
}

fn built_folder() -> &'static Path {
    Path::new(BINARY).parent().unwrap()
}

/// The guide's `lodger run` line that has `text` in it.
fn command_in_guide(text: &str) -> String {
    let guide = fs::read_to_string(in_project("docs/guides/testing.md")).unwrap();
    let found = guide.lines().find(|line| line.starts_with("lodger run ") && line.contains(text));
    found.unwrap_or_else(|| panic!("the guide has no command with {text:?}")).to_owned()
}

#[test]
fn the_go_example_passes() {
    if !tools::available(&["go", "kubectl"]) {
        return;
    }
    let scratch = Scratch::new("go-example");
    // Vetting would go through the standard library a second time.
    let output = shell(&command_in_guide("go test"), built_folder(), &scratch).env("GOFLAGS", "-v -vet=off").run();
    assert_contains(&output, &["--- PASS: TestPodsLeaveAFailedNode"]);
}

#[test]
fn the_pytest_example_passes() {
    if !tools::available(&["pytest", "helm", "kubectl"]) {
        return;
    }
    let scratch = Scratch::new("pytest-example");
    let pytest = shell(&command_in_guide("pytest"), built_folder(), &scratch);
    let output = pytest.env("PYTHONDONTWRITEBYTECODE", "1").env("PYTEST_ADDOPTS", "-p no:cacheprovider").run();
    assert_contains(&output, &["2 passed"]);
}

#[test]
fn the_github_job_installs_lodger_and_then_the_chart() {
    if !tools::available(&["curl", "helm", "kubectl"]) {
        return;
    }
    let text = fs::read_to_string(in_project(&format!("{EXAMPLES}/github-job.yaml"))).unwrap();
    let workflow: Value = serde_saphyr::from_str(&text).unwrap();
    let steps = workflow["jobs"]["chart"]["steps"].as_array().unwrap();
    let scripts: Vec<_> = steps.iter().filter_map(|step| step["run"].as_str()).collect();
    let [install, test] = scripts[..] else { panic!("{scripts:?}") };
    assert_eq!(test, command_in_guide("./chart"));

    // The archive holds a link, as the binary is slow to compress.
    let scratch = Scratch::new("github-job");
    let (release, archive) = (PathBuf::from(scratch.subfolder()), scratch.path("release.tar.gz"));
    std::os::unix::fs::symlink(BINARY, release.join("lodger")).unwrap();
    Run::new("tar", "-czf").arg(&archive).arg("lodger").current_dir(&release).run();
    let additions = scratch.path("github-path");
    shell(install, Path::new(&scratch.subfolder()), &scratch)
        .env("LODGER_ARCHIVE", format!("file://{archive}"))
        .env("RUNNER_TEMP", scratch.subfolder())
        .env("GITHUB_PATH", &additions)
        .run();

    let added = fs::read_to_string(additions).unwrap();
    assert_contains(&shell(test, Path::new(added.trim_end()), &scratch).run(), &["STATUS: deployed"]);
}
