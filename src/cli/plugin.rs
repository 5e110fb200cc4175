//! Installed as `kubectl-lodger`, the command calls itself `kubectl lodger`.

use std::path::Path;

use clap::Command;

/// The name of the command as the user types it.
pub fn name() -> &'static str {
    let is_plugin = std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("kubectl-lodger"));
    if is_plugin { "kubectl lodger" } else { "lodger" }
}

/// Replaces `lodger` with [`name`] wherever it begins a command in the text.
pub fn rename_command(text: &str) -> String {
    let before = ["\n  ", "`", "| ", "<(", "&& "];
    before
        .iter()
        .fold(text.to_owned(), |text, own| text.replace(&format!("{own}lodger "), &format!("{own}{} ", name())))
}

pub fn rename_in_examples(command: Command) -> Command {
    let examples = command.get_after_help().map(|text| rename_command(&text.to_string()));
    examples.into_iter().fold(command, Command::after_help).mut_subcommands(rename_in_examples)
}
