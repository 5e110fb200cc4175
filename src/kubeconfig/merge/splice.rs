//! Edits a kubeconfig's text line by line, which keeps its comments, order and line endings. It understands only YAML's
//! block style, so the caller must parse the result to verify it.

use encoding_rs::Encoding;
use serde_json::{Value, json};

use crate::schema::decode::to_yaml;

struct Lines {
    /// The byte-order mark, which is written back.
    mark: String,
    lines: Vec<String>,
    end: &'static str,
}

impl Lines {
    fn of(text: &str) -> Self {
        let (mark, text) = text.split_at(Encoding::for_bom(text.as_bytes()).map_or(0, |(_, length)| length));
        Self {
            mark: mark.to_owned(),
            lines: text.lines().map(String::from).collect(),
            end: if text.contains("\r\n") { "\r\n" } else { "\n" },
        }
    }

    /// Replaces the line of a top-level key with `line`, or else appends it, and returns its index.
    fn set(&mut self, key: &str, line: &str) -> usize {
        let Some(at) =
            self.lines.iter().position(|own| own.strip_prefix(key).is_some_and(|rest| rest.starts_with(':')))
        else {
            self.lines.push(line.to_owned());
            return self.lines.len() - 1;
        };
        self.lines[at] = comment(&self.lines[at]).map_or(line.to_owned(), |comment| format!("{line} {comment}"));
        at
    }

    fn join(&self) -> String {
        format!("{}{}{}", self.mark, self.lines.join(self.end), self.end)
    }
}

fn comment(line: &str) -> Option<&str> {
    let starts = |(at, _): &(usize, &str)| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
    line.match_indices('#').find(starts).map(|(at, _)| &line[at..])
}

fn says_something(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

pub fn set(text: &str, key: &str, value: &str) -> String {
    let mut lines = Lines::of(text);
    lines.set(key, to_yaml(&json!({key: value})).trim_end());
    lines.join()
}

/// Replaces the entry at `position` in a top-level list, or appends one. The old entry's comments move above the new
/// one.
pub fn put(text: &str, list: &str, position: Option<usize>, entry: &Value) -> Option<String> {
    let mut whole = Lines::of(text);
    let first = whole.set(list, &format!("{list}:")) + 1;
    let lines = &mut whole.lines;
    let is_inside = |at: &usize| !says_something(&lines[*at]) || lines[*at].starts_with([' ', '-']);
    let content: Vec<_> = (first..lines.len()).take_while(is_inside).filter(|at| says_something(&lines[*at])).collect();
    let indent = content.first().map_or(0, |at| lines[*at].len() - lines[*at].trim_start_matches(' ').len());
    let indent = " ".repeat(indent);
    let starts: Vec<_> = content.iter().copied().filter(|at| lines[*at].starts_with(&format!("{indent}-"))).collect();
    let end_before = |next: usize| content.iter().rfind(|at| **at < next).map_or(first, |last| last + 1);
    let replaced = match position {
        Some(at) => *starts.get(at)?..end_before(starts.get(at + 1).copied().unwrap_or(usize::MAX)),
        None => end_before(usize::MAX)..end_before(usize::MAX),
    };
    let (comments, written) =
        (lines[replaced.clone()].iter().filter_map(|line| comment(line)), to_yaml(&json!([entry])));
    let new: Vec<_> = comments.chain(written.lines()).map(|line| format!("{indent}{line}")).collect();
    lines.splice(replaced, new);
    Some(whole.join())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_but_the_entry_stays_as_it_was() {
        for (text, position, expected) in [
            ("kind: Config", None, "kind: Config\nusers:\n- name: new\n"),
            ("\u{feff}users: [] # none\r\nb: 1\r\n", None, "\u{feff}users: # none\r\n- name: new\r\nb: 1\r\n"),
            ("users:\n  - name: a\n\n# next\nb: 1\n", None, "users:\n  - name: a\n  - name: new\n\n# next\nb: 1\n"),
            (
                "users:\n- name: a # mine\n  args:\n  - c#d\n# b's\n- name: b\n",
                Some(0),
                "users:\n# mine\n- name: new\n# b's\n- name: b\n",
            ),
        ] {
            assert_eq!(put(text, "users", position, &json!({"name": "new"})).unwrap(), expected);
        }
    }
}
