//! Installed as `kubectl-lodger`, the command calls itself `kubectl lodger`.

use std::path::Path;

use clap::Command;

/// The file name under which the program was started.
pub fn program() -> String {
    let path = std::env::args_os().next().unwrap_or_default();
    Path::new(&path).file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The name of the command as the user types it.
pub fn name() -> &'static str {
    if program() == "kubectl-lodger" { "kubectl lodger" } else { "lodger" }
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
