//! The part of PCRE's syntax that a tenant may use. All of it compiles in PCRE and in PCRE2.
//!
//! The `regex` crate cannot judge this: it takes patterns that PCRE refuses, and lacks the lookaheads that charts use.

use std::sync::LazyLock;

use regex::Regex;

use crate::status::Result;

/// Not named groups, which define variables for all of nginx, nor lookbehinds, which must have a fixed length.
const GROUPS: [&str; 5] = ["(?:", "(?=", "(?!", "(?i:", "("];
const MOST_DEPTH: usize = 16;
/// PCRE writes a group out once for each counted repeat, into at most 64 KiB. One item takes up to 40 bytes.
const MOST_ITEMS: usize = 1200;
const MOST_COUNT: usize = 255;
const CLASS_ESCAPES: &str = "dDsSwW";

static COUNT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\{([0-9]{1,3})(?:,([0-9]{1,3})?)?\}").expect("a valid pattern"));

type Checked<T> = Result<T, &'static str>;

/// Says what is wrong with a pattern.
pub fn check(pattern: &str) -> Checked<()> {
    let mut parser = Parser { rest: pattern };
    parser.alternatives(0)?;
    if parser.rest.is_empty() { Ok(()) } else { Err("a `)` closes no group") }
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn take(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn take_any(&mut self, starts: &[&str]) -> bool {
        starts.iter().any(|start| self.take(start))
    }

    /// Reads up to a `)` or the end, and gives the number of items that this compiles to.
    fn alternatives(&mut self, depth: usize) -> Checked<usize> {
        if depth > MOST_DEPTH {
            return Err("its groups are nested too deeply");
        }
        let mut items = 1;
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            items += if self.take_any(&["|", "^", "$", r"\b", r"\B", "(?i)", "(?-i)"]) {
                1
            } else if self.take_any(&GROUPS) {
                let inner = self.alternatives(depth + 1)?;
                if !self.take(")") {
                    return Err("a `(` is not closed");
                }
                inner * self.repeat()?
            } else {
                self.atom()?;
                self.repeat()?;
                1
            };
            if items > MOST_ITEMS {
                return Err("it is too large once its repeats are written out");
            }
        }
        Ok(items)
    }

    fn atom(&mut self) -> Checked<()> {
        match self.next() {
            Some('?') => Err("a `?` repeats nothing, or begins a group other than (?: (?= (?! and (?i)"),
            Some('*' | '+') => Err("a `*` or `+` repeats nothing"),
            Some('{') if !self.rest.starts_with(|c: char| c.is_ascii_alphabetic()) => {
                Err("a `{` must follow what it repeats, as in a{2} or a{2,5}")
            }
            Some('[') => self.class(),
            Some('\\') => self.escape().map(drop),
            _ => Ok(()),
        }
    }

    /// Reads a quantifier, if there is one, and gives how often a group before it is written out.
    fn repeat(&mut self) -> Checked<usize> {
        let copies = if let Some(count) = COUNT.captures(self.rest) {
            let number = |at| count.get(at).and_then(|digits| digits.as_str().parse::<usize>().ok());
            let least = number(1).unwrap_or_default();
            let most = number(2).unwrap_or(least);
            if least > most || most > MOST_COUNT {
                return Err("the counts of a repeat must be in order, and at most 255");
            }
            self.take(&count[0]);
            most + 1
        } else if self.take_any(&["*", "+", "?"]) {
            1
        } else {
            return Ok(1);
        };
        self.take_any(&["?", "+"]);
        Ok(copies)
    }

    /// After a backslash. Gives the character, if it stands for just one. nginx itself reads `\\` and `\'` as escapes,
    /// and only some controllers allow for that.
    fn escape(&mut self) -> Checked<Option<char>> {
        match self.next() {
            Some(c) if CLASS_ESCAPES.contains(c) => Ok(None),
            Some(c) if c.is_ascii_punctuation() && !r#"\'""#.contains(c) => Ok(Some(c)),
            _ => Err(r"a `\` must come before punctuation, or be one of \d \s \w and \b"),
        }
    }

    /// After a `[`.
    fn class(&mut self) -> Checked<()> {
        // PCRE reads these as POSIX classes, which are an error here.
        let is_posix = |mark: &str| self.rest.starts_with(mark) && self.rest[1..].contains(&format!("{mark}]"));
        if [":", ".", "="].into_iter().any(is_posix) {
            return Err("a class must not begin and end with the same one of `:`, `.` and `=`");
        }
        self.take("^");
        loop {
            let first = self.member()?;
            if !self.rest.starts_with("-]") && self.take("-") {
                let range = first.zip(self.member()?);
                if !range.is_some_and(|(first, last)| first <= last && last.is_ascii()) {
                    return Err("a range must go from a lower ASCII character to a higher one");
                }
            }
            if self.take("]") {
                return Ok(());
            }
        }
    }

    fn member(&mut self) -> Checked<Option<char>> {
        match self.next() {
            None => Err("a `[` is not closed"),
            Some('[' | ']') => Err("a bracket within a class needs a backslash"),
            Some('\\') => self.escape(),
            member => Ok(member),
        }
    }
}
