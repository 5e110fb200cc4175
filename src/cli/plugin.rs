//! Installed as `kubectl-lodger`, the command calls itself `kubectl lodger`.

use std::path::Path;

use clap::Command;

/// What a user types.
pub fn name() -> &'static str {
    let is_plugin = std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("kubectl-lodger"));
    if is_plugin { "kubectl lodger" } else { "lodger" }
}

/// Puts that name wherever `lodger` begins a command in a text.
pub fn respell(text: &str) -> String {
    let before = ["\n  ", "`", "| ", "<(", "&& "];
    before
        .iter()
        .fold(text.to_owned(), |text, own| text.replace(&format!("{own}lodger "), &format!("{own}{} ", name())))
}

pub fn respell_examples(command: Command) -> Command {
    let examples = command.get_after_help().map(|text| respell(&text.to_string()));
    examples.into_iter().fold(command, Command::after_help).mut_subcommands(respell_examples)
}
