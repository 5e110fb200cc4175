//! `lodger connect`.

use std::path::Path;

use lodger_harness::{Credential, Kubeconfig};

use crate::{SECRETS, SHARED, named, refused};

#[test]
fn the_command_gets_a_private_kubeconfig_that_goes_when_it_ends() {
    SHARED.tenant("visited").client().post(SECRETS, &named("a")).ok();
    let script = r#"echo "$KUBECONFIG"; stat -c %a "$KUBECONFIG"; echo "$LODGER_TENANT"; read _; exit 7"#;
    let mut shell = SHARED.cli("connect visited --token -- sh -c").arg(script).spawn();
    let path = shell.line();
    assert_eq!([shell.line(), shell.line()], ["600", "visited"]);
    let kubeconfig = Kubeconfig::read(&path);
    assert!(matches!(kubeconfig.credential(), Credential::Token(_)));
    kubeconfig.client().get(&format!("{SECRETS}/a")).ok();
    assert_eq!(shell.wait().code, Some(7));
    assert!(!Path::new(&path).exists());
}

#[test]
fn arguments_stay_as_they_are_and_no_command_means_a_shell() {
    assert_eq!(SHARED.cli("connect default -- printf %s| '$HOME; a b' --help").run(), "$HOME; a b|--help|");
    assert_eq!(SHARED.cli("connect default").env("SHELL", "sh").stdin("echo $LODGER_TENANT").run(), "default\n");
    refused(SHARED.cli("connect default -- no-such-program"), &["cannot run no-such-program"]);
}

#[test]
fn a_signal_is_passed_on() {
    assert_eq!(SHARED.cli("connect default -- sh -c 'kill $PPID; exec sleep 600'").output().code, Some(128 + 15));
}
