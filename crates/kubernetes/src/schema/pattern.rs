//! Regular expressions in Go's dialect, which is what schemas and CEL rules are written in.
//!
//! Schemas and rules keep only the source. It is compiled when it is used, and kept for a while among the recent ones.

mod alphabet;
mod dialect;
mod recent;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use regex_automata::Input;
use regex_automata::meta::{Cache, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::util::iter::Searcher;

use self::alphabet::Alphabet;

const MAX_AUTOMATON_BYTES: usize = 4 << 20;
const MAX_PARSED_BYTES: usize = 32 << 20;
const MAX_NESTING: u32 = 64;
/// What a compiled expression and its search state take beside what they report.
const OVERHEAD_BYTES: usize = 4 << 10;
const TOO_LARGE: &str = "it is too large, alone or with the other regular expressions";

pub struct Pattern {
    regex: Regex,
    /// Absent if the expression reads the text itself.
    alphabet: Option<Alphabet>,
    /// The state of the last search, unless that grew large.
    scratch: Mutex<Option<Box<Cache>>>,
    bytes: usize,
    /// The memory that compiling it took, which also measures the time.
    cost: usize,
}

/// Also returns the cost of compiling, in bytes. That is 0 for an expression that has been used recently.
pub fn compile(source: &str) -> (Result<Arc<Pattern>, String>, usize) {
    if let Some(pattern) = recent::find(source) {
        return (Ok(pattern), 0);
    }
    match Pattern::new(source).map(Arc::new) {
        Ok(pattern) => {
            recent::keep(source, &pattern);
            (Ok(pattern.clone()), pattern.cost)
        }
        Err((fault, cost)) => (Err(fault), cost),
    }
}

/// Estimates the size of a syntax tree, in which a Unicode class or one that ignores case lists all of its ranges.
fn parsed_size(source: &str) -> usize {
    let flags = source.split("(?").skip(1).flat_map(|rest| rest.chars().take_while(char::is_ascii_alphabetic));
    let folded = if flags.into_iter().any(|flag| flag == 'i') { source.matches('[').count() } else { 0 };
    source.len() * 128 + (source.matches(r"\p").count() + source.matches(r"\P").count() + folded) * (8 << 10)
}

impl Pattern {
    /// A failure comes with its cost.
    fn new(source: &str) -> Result<Self, (String, usize)> {
        let parsed_bytes = parsed_size(source);
        if parsed_bytes > MAX_PARSED_BYTES {
            return Err((TOO_LARGE.to_owned(), 0));
        }
        let mut parser = regex_syntax::ParserBuilder::new().octal(true).nest_limit(MAX_NESTING).build();
        let mut expression = parser.parse(&dialect::translate(source)).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            (format!("error parsing regexp: {cause}: `{source}`"), parsed_bytes)
        })?;
        let alphabet = Alphabet::of(&expression);
        if let Some(alphabet) = &alphabet {
            expression = alphabet.rewrite(&expression);
        }
        let config = Regex::config().which_captures(WhichCaptures::Implicit).nfa_size_limit(Some(MAX_AUTOMATON_BYTES));
        let config = config.dfa(false).onepass(false).backtrack(false).pool_capacity(1);
        let regex = Regex::builder().configure(config).build_from_hir(&expression);
        let regex = regex.map_err(|_| (TOO_LARGE.to_owned(), parsed_bytes.max(MAX_AUTOMATON_BYTES)))?;
        let bytes = OVERHEAD_BYTES + regex.memory_usage() + alphabet.as_ref().map_or(0, Alphabet::bytes);
        Ok(Self { regex, alphabet, scratch: Mutex::default(), bytes, cost: bytes.max(parsed_bytes) })
    }

    fn most_scratch_bytes(&self) -> usize {
        2 * self.bytes
    }

    fn most_bytes(&self) -> usize {
        self.bytes + self.most_scratch_bytes()
    }

    /// Runs `search` on the text as the expression reads it.
    fn search<T>(&self, text: &str, search: impl FnOnce(&str, &mut Cache) -> T) -> T {
        let spelled = self.alphabet.as_ref().filter(|_| !text.is_ascii()).map(|alphabet| alphabet.spell(text));
        let kept = self.scratch.lock().ok().and_then(|mut kept| kept.take());
        let mut scratch = kept.unwrap_or_else(|| Box::new(self.regex.create_cache()));
        let found = search(spelled.as_deref().unwrap_or(text), &mut scratch);
        if scratch.memory_usage() <= self.most_scratch_bytes()
            && let Ok(mut kept) = self.scratch.lock()
        {
            *kept = Some(scratch);
        }
        found
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.search(text, |text, scratch| self.regex.is_match_with(scratch, &Input::new(text)))
    }

    /// Passes the matches to `take`, which decides how many are searched for.
    pub fn find_all<'t, T>(&self, text: &'t str, take: impl FnOnce(&mut dyn Iterator<Item = &'t str>) -> T) -> T {
        self.search(text, |spelled, scratch| {
            let (mut searcher, mut read, mut rest) = (Searcher::new(Input::new(spelled)), 0, text);
            let mut read_to = |end: usize| {
                let letters = spelled[std::mem::replace(&mut read, end)..end].chars().count();
                let passed;
                (passed, rest) = rest.split_at(rest.chars().take(letters).map(char::len_utf8).sum());
                passed
            };
            take(&mut std::iter::from_fn(|| {
                let found = searcher.advance(|input| Ok(self.regex.search_with(scratch, input)))?;
                read_to(found.start());
                Some(read_to(found.end()))
            }))
        })
    }
}

/// Checks a series of expressions, and bounds what they cost together. One that is repeated counts once.
#[derive(Debug)]
pub struct PatternBudget {
    left: Cell<usize>,
    accepted: RefCell<HashSet<String>>,
}

impl PatternBudget {
    pub fn new(bytes: usize) -> Self {
        Self { left: Cell::new(bytes), accepted: RefCell::default() }
    }

    pub fn left(&self) -> usize {
        self.left.get()
    }

    /// Takes `bytes` from the budget, and returns whether that much was left.
    pub fn take(&self, bytes: usize) -> bool {
        self.left.replace(self.left().saturating_sub(bytes)) >= bytes
    }

    pub fn check(&self, source: &str) -> Result<(), String> {
        if self.accepted.borrow().contains(source) {
            return Ok(());
        }
        if self.left() > 0 {
            let (pattern, cost) = compile(source);
            let is_paid = self.take(pattern.as_ref().map_or(cost, |pattern| pattern.cost));
            if pattern.map(|_| is_paid)? {
                self.accepted.borrow_mut().insert(source.to_owned());
                return Ok(());
            }
        }
        Err(TOO_LARGE.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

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
            let regex = compile(pattern).0.unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{pattern}");
        }
    }

    #[test]
    fn symbols_find_what_characters_find() {
        let parts = [r"\pL", r"\PL", r"[\p{Greek}1]", "[^é]", ".", "é", "ß", "(?i:k)", "(?i:σ)", r"\b", "a", "語", "|"];
        let letters: Vec<_> = "aK1 \n\u{80}\u{81}éÉßασςΣ語\u{212a}\u{d7ff}\u{e000}😀\u{10ffff}".chars().collect();
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..100 {
            let mut part = || match *parts.choose(&mut random).unwrap() {
                bare @ ("|" | r"\b") => bare.to_owned(),
                part => [part, *["", "", "*", "+?", "{1,2}"].choose(&mut random).unwrap()].concat(),
            };
            let source = [part(), part(), part()].concat();
            let (ours, plain) = (compile(&source).0.unwrap(), regex::Regex::new(&dialect::translate(&source)).unwrap());
            for length in 0..12 {
                let text: String = (0..length).map(|_| letters.choose(&mut random).unwrap()).collect();
                let expected: Vec<_> = plain.find_iter(&text).map(|found| found.as_str()).collect();
                assert_eq!(ours.find_all(&text, |found| Vec::from_iter(found)), expected, "{source} on {text:?}");
                assert_eq!(ours.is_match(&text), !expected.is_empty(), "{source} on {text:?}");
            }
        }
    }

    #[test]
    fn repeated_unicode_classes_are_small() {
        let name = compile(r"^[\p{L}\p{N} ]{1,60}$").0.unwrap();
        assert!(name.bytes < 48 << 10, "{}", name.bytes);
        let longest = compile(r"^[\p{L}\p{N} ]{1,1000}$").0.unwrap();
        assert_eq!([1000, 1001].map(|length| longest.is_match(&"語".repeat(length))), [true, false]);
    }

    #[test]
    fn an_allowance_runs_out_and_counts_a_repeat_once() {
        let budget = PatternBudget::new(compile("a+").0.unwrap().cost * 5 / 2);
        assert_eq!(["a+", "b+", "c+", "a+"].map(|pattern| budget.check(pattern).is_ok()), [true, true, false, true]);
    }

    #[test]
    fn broken_and_huge_patterns_are_refused() {
        for pattern in ["(", "[a", "\\", "(?=a)", "((a{1000}){1000}){1000}", &r"\pL".repeat(100_000)] {
            assert!(compile(pattern).0.is_err(), "{pattern}");
        }
    }
}
