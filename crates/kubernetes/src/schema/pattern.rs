//! Regular expressions in Go's dialect, which is what schemas and CEL rules are written in.

use std::cell::Cell;
use std::iter::Peekable;
use std::str::Chars;

use regex::{Regex, RegexBuilder};

/// The size classes that a compiled regular expression is charged as. Even a short source can compile to the largest.
const SIZES: [usize; 5] = [16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20];
const MAX_NESTING: u32 = 64;

/// The memory that a series of expressions may still take.
#[derive(Debug)]
pub struct PatternBudget(Cell<usize>);

impl PatternBudget {
    pub fn new(bytes: usize) -> Self {
        Self(Cell::new(bytes))
    }

    pub fn left(&self) -> usize {
        self.0.get()
    }

    /// Takes `bytes` from the budget, and returns whether that much was left.
    pub fn take(&self, bytes: usize) -> bool {
        self.0.replace(self.left().saturating_sub(bytes)) >= bytes
    }

    pub fn compile(&self, pattern: &str) -> Result<Regex, String> {
        let mut builder = RegexBuilder::new(&translate(pattern));
        for size in SIZES.into_iter().take_while(|size| self.take(*size)) {
            match builder.octal(true).size_limit(size).dfa_size_limit(size).nest_limit(MAX_NESTING).build() {
                Ok(regex) => return Ok(regex),
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(error) => {
                    let error = error.to_string();
                    let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    return Err(format!("error parsing regexp: {cause}: `{pattern}`"));
                }
            }
        }
        Err("it is too large, alone or with the other regular expressions".to_owned())
    }
}

pub fn compile(pattern: &str) -> Result<Regex, String> {
    PatternBudget::new(usize::MAX).compile(pattern)
}

/// In Go the short classes are ASCII, a stray brace is a literal, and classes neither nest nor have operators.
fn translate(pattern: &str) -> String {
    let (mut out, mut rest) = (String::new(), pattern);
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        match next {
            '\\' if rest.starts_with('Q') => {
                let (quoted, after) = rest[1..].split_once(r"\E").unwrap_or((&rest[1..], ""));
                out.push_str(&regex::escape(quoted));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_in_go() {
        for (pattern, matching, other) in [
            (r"^\d+$", "12", "١٢"),
            (r"^[\w-.]{1,253}$", "a-b.c", "é"),
            (r"^{a}$", "{a}", "a"),
            (r"^a{2,}b{,1}$", "aab{,1}", "aab"),
            (r"^[][]+$", "[]", "a"),
            (r"^[a&&b~~]+$", "a&~", "c"),
            (r"^[+--]+$", "+,-", "a"),
            (r"^[a-c-e]+$", "b-e", "d"),
            (r"^[[:alpha:]_]+\<$", "a_<", "1<"),
            (r"^\Qa.b\E\p{Greek}$", "a.bα", "axbα"),
            (r"^[^\s/]+\b", "ab", " "),
        ] {
            let regex = compile(pattern).unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{pattern}");
        }
    }

    #[test]
    fn an_allowance_runs_out() {
        let budget = PatternBudget::new(40 << 10);
        assert_eq!(["a+", "b+", "c+"].map(|pattern| budget.compile(pattern).is_ok()), [true, true, false]);
    }

    #[test]
    fn broken_and_huge_patterns_are_refused() {
        for pattern in ["(", "[a", "\\", "(?=a)", "((a{1000}){1000}){1000}"] {
            assert!(compile(pattern).is_err(), "{pattern}");
        }
    }
}
