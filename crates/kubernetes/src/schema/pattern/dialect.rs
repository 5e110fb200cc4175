//! Translates a regular expression from Go's syntax into that of the `regex` crates.

use std::iter::Peekable;
use std::str::Chars;

/// In Go the short classes are ASCII, a stray brace is a literal, and classes neither nest nor have operators.
pub fn translate(pattern: &str) -> String {
    let (mut out, mut rest) = (String::new(), pattern);
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        match next {
            '\\' if rest.starts_with('Q') => {
                let (quoted, after) = rest[1..].split_once(r"\E").unwrap_or((&rest[1..], ""));
                out.push_str(&regex_syntax::escape(quoted));
                rest = after;
            }
            '\\' | '[' => {
                let mut chars = rest.chars().peekable();
                let taken = if next == '[' { class(&mut chars, &mut out) } else { escape(&mut chars, &mut out).0 };
                rest = &rest[taken..];
            }
            '{' if !opens_count(rest) => out.push_str(r"\{"),
            _ => out.push(next),
        }
    }
    out
}

fn opens_count(rest: &str) -> bool {
    let after_least = rest.trim_start_matches(|c: char| c.is_ascii_digit());
    let after_most = after_least.strip_prefix(',').unwrap_or(after_least);
    after_least.len() < rest.len() && after_most.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('}')
}

/// Translates what follows a backslash. Returns the bytes that it read, and whether they stand for a class.
fn escape(chars: &mut Peekable<Chars>, out: &mut String) -> (usize, bool) {
    let Some(letter) = chars.next() else {
        out.push('\\');
        return (0, false);
    };
    let mut taken = letter.len_utf8();
    match letter {
        'd' => out.push_str("[0-9]"),
        'D' => out.push_str("[^0-9]"),
        'w' => out.push_str("[0-9A-Za-z_]"),
        'W' => out.push_str("[^0-9A-Za-z_]"),
        's' => out.push_str(r"[\t\n\f\r ]"),
        'S' => out.push_str(r"[^\t\n\f\r ]"),
        'b' | 'B' => out.push_str(&format!(r"(?-u:\{letter})")),
        '<' | '>' => out.push(letter),
        _ => out.extend(['\\', letter]),
    }
    if matches!(letter, 'p' | 'P' | 'x') && chars.peek() == Some(&'{') {
        taken += copy_through('}', chars, out);
    }
    (taken, "dDwWsSpP".contains(letter))
}

fn copy_through(last: char, chars: &mut Peekable<Chars>, out: &mut String) -> usize {
    let before = out.len();
    for next in chars {
        out.push(next);
        if next == last {
            break;
        }
    }
    out.len() - before
}

/// Translates what follows an opening bracket, and returns the bytes that it read.
fn class(chars: &mut Peekable<Chars>, out: &mut String) -> usize {
    out.push('[');
    let mut taken = chars.next_if_eq(&'^').map_or(0, |negation| {
        out.push(negation);
        1
    });
    let (first, mut may_open_range, mut in_range) = (taken + 1, false, false);
    while let Some(next) = chars.next() {
        taken += next.len_utf8();
        let mut is_single = true;
        match next {
            ']' if taken > first => {
                out.push(']');
                break;
            }
            '-' if may_open_range && chars.peek() != Some(&']') => {
                out.push('-');
                (may_open_range, in_range) = (false, true);
                continue;
            }
            '\\' => {
                let (bytes, is_class) = escape(chars, out);
                (taken, is_single) = (taken + bytes, !is_class);
            }
            '[' if chars.peek() == Some(&':') && opens_named_class(chars.clone()) => {
                out.push('[');
                (taken, is_single) = (taken + copy_through(']', chars, out), false);
            }
            '[' | ']' | '&' | '~' | '-' => out.extend(['\\', next]),
            _ => out.push(next),
        }
        may_open_range = is_single && !std::mem::take(&mut in_range);
    }
    taken
}

fn opens_named_class(chars: Peekable<Chars>) -> bool {
    chars.skip(1).skip_while(|c| c.is_ascii_lowercase() || *c == '^').take(2).eq([':', ']'])
}
