//! Running kubectl, Helm and other programs as a user would.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Instant;

use serde_json::Value;

use crate::daemon::spawn;
use crate::scratch::Scratch;
use crate::wait::PATIENCE;

/// A command that has yet to run.
#[must_use = "nothing runs until `run`, `fails`, `output` or `spawn`"]
#[derive(Debug)]
pub struct Run {
    command: Command,
    input: Vec<u8>,
}

/// How a command ended.
#[derive(Debug)]
pub struct Output {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    /// `arguments` is split at white space, but for what is in single quotes.
    pub fn new(program: impl AsRef<OsStr>, arguments: &str) -> Self {
        let mut command = Scratch::of_process().command(program);
        command.args(split(arguments));
        Self { command, input: Vec::new() }
    }

    /// Adds one argument as it is.
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn current_dir(mut self, folder: impl AsRef<std::path::Path>) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub fn stdin(mut self, input: impl AsRef<[u8]>) -> Self {
        self.input = input.as_ref().to_vec();
        self
    }

    /// Runs it to its end, whatever that is.
    pub fn output(self) -> Output {
        self.spawn().wait()
    }

    /// Its standard output if it succeeds, and else an account of the failure.
    pub fn try_run(self) -> Result<String, String> {
        let running = self.spawn();
        let line = running.line.clone();
        match running.wait() {
            Output { code: Some(0), stdout, .. } => Ok(stdout),
            Output { code, stdout, stderr } => Err(format!("`{line}` ended with {code:?}:\n{stdout}{stderr}")),
        }
    }

    /// Demands success, and returns the standard output.
    #[track_caller]
    pub fn run(self) -> String {
        match self.try_run() {
            Ok(stdout) => stdout,
            Err(failure) => panic!("{failure}"),
        }
    }

    /// Demands success, and parses the standard output.
    #[track_caller]
    pub fn json(self) -> Value {
        let stdout = self.run();
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in:\n{stdout}"))
    }

    /// Demands failure, and returns the standard error.
    #[track_caller]
    pub fn fails(self) -> String {
        let running = self.spawn();
        let line = running.line.clone();
        let output = running.wait();
        assert_ne!(output.code, Some(0), "`{line}` should have failed:\n{}", output.stdout);
        output.stderr
    }

    /// Starts it, and leaves its input open.
    pub fn spawn(mut self) -> Background {
        let words = std::iter::once(self.command.get_program()).chain(self.command.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let mut child = spawn(self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        let stdout = lines_of(child.stdout.take().expect("a pipe"));
        let stderr = lines_of(child.stderr.take().expect("a pipe"));
        let mut running = Background { line, child, stdout, stderr };
        // A program may fail before it reads, and then its exit code tells more than the broken pipe.
        let _ = running.try_write(&self.input);
        running
    }
}

/// A command that is running. Dropping it kills it.
#[derive(Debug)]
pub struct Background {
    line: String,
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
}

impl Background {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The next line of its standard output, without the line's end.
    #[track_caller]
    pub fn line(&mut self) -> String {
        self.line_containing("")
    }

    /// Skips to the next line that has `text` in it.
    #[track_caller]
    pub fn line_containing(&mut self, text: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        let mut skipped = String::new();
        while let Ok(line) = self.stdout.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            if line.contains(text) {
                return line.trim_end_matches(['\r', '\n']).to_owned();
            }
            skipped += &line;
        }
        panic!(
            "`{}` printed no line with {text:?}:\n{skipped}{}",
            self.line,
            String::from_iter(self.stderr.try_iter())
        );
    }

    /// Sends to its standard input.
    #[track_caller]
    pub fn write(&mut self, input: impl AsRef<[u8]>) {
        self.try_write(input.as_ref()).expect("the program reads its input");
    }

    /// Closes its input and waits for its end. Lines already taken are not in the result.
    pub fn wait(mut self) -> Output {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + PATIENCE;
        let [stdout, stderr] = [&self.stdout, &self.stderr].map(|lines| {
            let mut text = String::new();
            loop {
                match lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                    Ok(line) => text += &line,
                    Err(RecvTimeoutError::Disconnected) => return text,
                    Err(RecvTimeoutError::Timeout) => {
                        panic!("`{}` hangs:\n{text}{}", self.line, String::from_iter(self.stderr.try_iter()))
                    }
                }
            }
        });
        Output { code: self.child.wait().expect("a child of this process").code(), stdout, stderr }
    }

    fn try_write(&mut self, input: &[u8]) -> std::io::Result<()> {
        self.child.stdin.as_mut().expect("only `wait` closes the input").write_all(input)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn lines_of(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    std::thread::spawn(move || {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while pipe.read_until(b'\n', &mut line).is_ok_and(|read| read > 0)
            && sender.send(String::from_utf8_lossy(&line).into_owned()).is_ok()
        {
            line.clear();
        }
    });
    receiver
}

fn split(arguments: &str) -> Vec<String> {
    let (mut words, mut word, mut quoted) = (Vec::new(), None::<String>, false);
    for character in arguments.chars() {
        match character {
            '\'' => {
                quoted = !quoted;
                word.get_or_insert_default();
            }
            _ if character.is_whitespace() && !quoted => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    assert!(!quoted, "an unclosed quote in: {arguments}");
    words.extend(word);
    words
}

#[cfg(test)]
mod tests {
    #[test]
    fn single_quotes_keep_words_together() {
        assert_eq!(super::split(" a  'b c'd '' -p='{\"e\": 1}'"), ["a", "b cd", "", "-p={\"e\": 1}"]);
    }
}
