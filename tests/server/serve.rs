//! `lodger serve`, its settings, and what all commands share.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use lodger_harness::{Background, Kubeconfig, Lodger, Run, Scratch, tools};

use crate::{BINARY, SHARED, assert_contains, in_project, refused, start};

fn lodger(folder: &Scratch, arguments: &str) -> Run {
    Run::new(BINARY, arguments).current_dir(folder.path(""))
}

fn listening(serve: Run) -> (Background, String) {
    let mut server = serve.spawn();
    let url = server.line_containing("listening on").rsplit(' ').next().unwrap().to_owned();
    (server, url)
}

#[test]
fn a_first_start_prints_commands_that_work() {
    if !tools::available(&["kubectl"]) {
        return;
    }
    let folder = Scratch::new("first");
    let (mut server, _) = listening(lodger(&folder, "serve --listen 127.0.0.1:0").env("LODGER_DATA_DIR", "it's mine"));
    for (program, expected) in [("kubectl ", "kube-system"), ("lodger ", "tenant/acme created"), ("kubectl ", "acme")] {
        let line = server.line_containing(program).replace("NAME", "acme");
        let script = format!("lodger() {{ \"$0\" \"$@\"; }}; {}", &line[line.find(program).unwrap()..]);
        let shell = Run::new("sh", "-c").arg(script).arg(BINARY).env("HOME", folder.path(""));
        assert_contains(&shell.current_dir(folder.path("")).run(), &[expected]);
    }
    for (name, mode) in [("", 0o700), ("admin.kubeconfig", 0o600), ("default.kubeconfig", 0o600), ("log.redb", 0o600)] {
        let permissions = fs::metadata(folder.path(&format!("it's mine/{name}"))).unwrap().permissions();
        assert_eq!(permissions.mode() & 0o777, mode, "{name}");
    }
}

#[test]
fn the_users_own_kubeconfig_is_neither_a_host_nor_the_management_api() {
    let folder = Scratch::new("home");
    let own = folder.write(".kube/config", fs::read(SHARED.admin().path()).unwrap());
    let at_home = |arguments| lodger(&folder, arguments).env("HOME", folder.path("")).env("KUBECONFIG", &own);
    refused(at_home("tenant list"), &["there is no .lodger/admin.kubeconfig", "start `lodger serve`"]);
    let (mut server, _) = listening(at_home("serve --listen 127.0.0.1:0"));
    assert_contains(&server.line(), &["There is no host"]);
    assert_eq!(at_home("tenant list").run().lines().count(), 2);
}

#[test]
fn flags_win_over_the_config_file() {
    let folder = Scratch::new("config");
    folder.write("etc/lodger.yaml", "\u{feff}# Mine\r\ndataDir: state\r\nlisten: 127.0.0.2:0 # any port\r\n");
    let (_server, url) = listening(lodger(&folder, "serve --config etc/lodger.yaml"));
    assert!(url.starts_with("https://127.0.0.2:"), "{url}");
    Kubeconfig::read(&folder.path("etc/state/default.kubeconfig")).ready().unwrap();

    let (_server, url) = listening(lodger(&folder, "serve --config etc/lodger.yaml --listen 127.0.0.3:0 --data-dir d"));
    assert!(url.starts_with("https://127.0.0.3:"), "{url}");
    Kubeconfig::read(&folder.path("d/default.kubeconfig")).ready().unwrap();
}

#[test]
fn the_sample_config_is_valid_also_with_every_key_turned_on() {
    let sample = in_project("config/lodger.yaml");
    assert_eq!(lodger::Config::read(&sample).unwrap().listen, lodger::Config::default().listen);
    let commented_key = regex::Regex::new(r"(?m)^( *)# ([a-z]\w+: )").unwrap();
    let folder = Scratch::new("sample");
    let all = folder.write("all.yaml", &*commented_key.replace_all(&fs::read_to_string(sample).unwrap(), "$1$2"));
    let config = lodger::Config::read(all).unwrap();
    assert_eq!(config.data_dir, Path::new("/var/lib/lodger"));
    assert_eq!(config.host_kubeconfig.unwrap(), Path::new(&folder.path("host.yaml")));
    assert!(config.tls.ca_key_file.is_some());
}

#[test]
fn it_also_listens_at_the_advertised_address() {
    let server = Lodger::start(BINARY, &["--advertise-address", "127.0.0.4"]);
    let tenant = server.default_tenant();
    let advertised = format!("https://127.0.0.4:{}", server.address().port());
    Kubeconfig::new(&advertised, tenant.authority(), tenant.credential().clone()).ready().unwrap();
}

#[test]
fn a_mistake_is_one_line_with_its_cause_and_cure() {
    let folder = Scratch::new("mistakes");
    folder.write("typo.yaml", "listne: 127.0.0.1:1");
    folder.write("half.yaml", "tls: {caCertFile: ca.crt}");
    folder.write("broken.kubeconfig", "users:\n- name: a\n  user: {token: hunter2, [\n");
    let (busy, in_use) = (format!("serve --listen {}", SHARED.address()), SHARED.data_dir());
    let cases: [(&str, &[&str]); 12] = [
        ("serve --lisen x", &["--lisen", "--listen"]),
        ("serve --listen 8443", &["8443", "IP:PORT"]),
        ("serve --config none.yaml", &["cannot read the config file none.yaml"]),
        ("serve --config typo.yaml", &["typo.yaml", "`listne`", "`listen`"]),
        ("serve --config half.yaml", &["caKeyFile", "set both"]),
        ("serve --host-namespace a", &["add --host-kubeconfig"]),
        ("serve --kubeconfig a", &["use --host-kubeconfig"]),
        ("serve --data-dir typo.yaml", &["typo.yaml", "another --data-dir"]),
        (&busy, &["in use", "--listen"]),
        (&format!("serve --listen 127.0.0.1:0 --data-dir '{in_use}'"), &["in use by another Lodger", "--data-dir"]),
        ("tenant list --kubeconfig none", &["cannot read the kubeconfig none"]),
        ("tenant list -o xml", &["xml", "json, yaml"]),
    ];
    for (arguments, expected) in cases {
        refused(lodger(&folder, arguments), expected);
    }
    refused(lodger(&folder, "serve").env("LODGER_LOG", "lodger=loud"), &["LODGER_LOG", "lodger=debug"]);
    let error = refused(lodger(&folder, "tenant list --kubeconfig broken.kubeconfig"), &["broken.kubeconfig", "line"]);
    assert!(!error.contains("hunter2"), "{error}");
}

#[test]
fn another_servers_kubeconfig_is_told_from_a_server_that_is_down() {
    let other = start().admin();
    let misdirected = Kubeconfig::new(SHARED.admin().server(), other.authority(), other.credential().clone());
    refused(SHARED.cli("tenant list --kubeconfig").arg(misdirected.path()), &["certificate", "current kubeconfig"]);
}

#[test]
fn a_signal_ends_watches_and_stops_it_cleanly() {
    let mut server = start();
    let mut watch = server.default_tenant().client().stream("/api/v1/secrets?watch=true");
    assert!(server.terminate().success());
    assert_eq!(watch.line(), None);
    refused(server.cli("tenant list"), &["cannot reach Lodger", "is `lodger serve` running?"]);
}

#[test]
fn a_restart_keeps_credentials_and_does_not_bring_back_the_default_tenant() {
    let mut server = start();
    let acme = server.tenant("acme");
    server.cli("tenant delete default --wait").run();
    fs::remove_file(format!("{}/admin.kubeconfig", server.data_dir())).unwrap();
    server.restart();
    acme.client().get("/api/v1/namespaces/default").ok();
    refused(server.cli("tenant list default"), &["not found"]);
    assert_eq!(server.log().matches("default.kubeconfig").count(), 1);
}

#[test]
fn every_command_has_help_with_examples() {
    for command in [
        "",
        "serve",
        "connect",
        "completions",
        "tenant",
        "tenant create",
        "tenant list",
        "tenant delete",
        "tenant kubeconfig",
    ] {
        let help = Run::new(BINARY, &format!("{command} --help")).run();
        assert_contains(help.split_once("Examples:").unwrap().1, &[&format!("lodger {command}")]);
    }
}

#[test]
fn shells_complete_commands() {
    for shell in ["zsh", "fish", "powershell", "elvish"] {
        assert_contains(&Run::new(BINARY, "completions").arg(shell).run(), &["if-not-exists"]);
    }
    let script = r#"source <("$0" completions bash); COMP_WORDS=(lodger tenant ku); COMP_CWORD=2
        _lodger lodger ku tenant; echo "${COMPREPLY[@]}""#;
    assert_eq!(Run::new("bash", "-c").arg(script).arg(BINARY).run(), "kubeconfig\n");
}

#[test]
fn git_is_offered_nothing_of_the_data_folder_and_all_of_the_users_own() {
    if !tools::available(&["git"]) {
        return;
    }
    let status = |folder: &Scratch, data_dir: &str| {
        drop(listening(lodger(folder, "serve --listen 127.0.0.1:0 --data-dir").arg(data_dir)));
        let git = |arguments| Run::new("git", arguments).current_dir(folder.path("")).run();
        git("init --quiet");
        git("status --porcelain --untracked-files=all")
    };
    let project = Scratch::new("git");
    project.write("main.go", "");
    let own = status(&project, ".lodger");
    assert!(own.contains("main.go") && !own.contains(".lodger"), "{own}");
    fs::remove_file(project.path(".lodger/.gitignore")).unwrap();
    assert_eq!(status(&project, ".lodger"), own);

    // The project's own folder, first with no .gitignore, and then with one from Windows.
    let with_gitignore = format!("?? .gitignore\n{own}");
    assert_eq!(status(&project, "."), with_gitignore);
    let written = "\u{feff}# Mine\r\n/lock\r\n*.exe";
    project.write(".gitignore", written);
    project.write("main.exe", "");
    assert_eq!(status(&project, "."), with_gitignore);
    let once = fs::read_to_string(project.path(".gitignore")).unwrap();
    assert!(once.starts_with(&format!("{written}\r\n")) && once.matches("/lock").count() == 1, "{once}");
    status(&project, ".");
    assert_eq!(fs::read_to_string(project.path(".gitignore")).unwrap(), once);
}
