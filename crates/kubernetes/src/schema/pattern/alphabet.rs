//! Shrinks a regular expression by giving one symbol to all the characters that it cannot tell apart.
//!
//! An automaton reads UTF-8, so a class such as `\p{L}` takes hundreds of states each time that it is repeated. Over
//! the symbols it takes two or three. ASCII characters stand for themselves.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

const FIRST_SYMBOL: char = '\u{80}';
/// Keeps the symbols below the surrogates.
const MAX_INTERVALS: usize = 50_000;
/// Bounds the work, which is the number of classes times the number of intervals.
const MAX_STEPS: usize = 1_000_000;

/// The code points beyond ASCII of a class or a literal character.
type Members = Vec<(u32, u32)>;

pub struct Alphabet {
    /// The first code point of each interval, in order.
    starts: Box<[u32]>,
    symbols: Box<[char]>,
}

impl Alphabet {
    /// `None` for an expression with very many different classes.
    pub fn of(expression: &Hir) -> Option<Self> {
        let mut classes = BTreeSet::new();
        collect(expression, &mut classes);
        let edges = classes.iter().flatten().flat_map(|(start, end)| [*start, *end]);
        let starts: BTreeSet<_> = edges.chain([FIRST_SYMBOL.into()]).collect();
        if starts.len() > MAX_INTERVALS || starts.len() * classes.len() > MAX_STEPS {
            return None;
        }
        let mut alphabet = Self { starts: starts.into_iter().collect(), symbols: Box::default() };
        // Each class splits every group of intervals into those within it and the rest.
        let (mut groups, mut count) = (vec![0; alphabet.starts.len()], 0);
        for class in &classes {
            let mut within = HashMap::new();
            for at in class.iter().flat_map(|range| alphabet.intervals(*range)) {
                groups[at] = *within.entry(groups[at]).or_insert_with(|| {
                    count += 1;
                    count
                });
            }
        }
        let (mut symbols, mut unused) = (HashMap::new(), FIRST_SYMBOL..);
        let symbol = |group: &usize| *symbols.entry(*group).or_insert_with(|| unused.next().unwrap_or(char::MAX));
        alphabet.symbols = groups.iter().map(symbol).collect();
        Some(alphabet)
    }

    fn intervals(&self, (start, end): (u32, u32)) -> Range<usize> {
        self.starts.partition_point(|own| *own < start)..self.starts.partition_point(|own| *own < end)
    }

    /// The text in symbols, one for each character.
    pub fn spell(&self, text: &str) -> String {
        let symbol = |letter: char| match self.starts.partition_point(|start| *start <= letter.into()) {
            0 => letter,
            after => self.symbols[after - 1],
        };
        text.chars().map(symbol).collect()
    }

    /// The same expression over the symbols.
    pub fn rewrite(&self, expression: &Hir) -> Hir {
        let all = |parts: &[Hir]| parts.iter().map(|part| self.rewrite(part)).collect();
        match expression.kind() {
            HirKind::Literal(literal) => Hir::literal(self.spell(&String::from_utf8_lossy(&literal.0)).into_bytes()),
            HirKind::Class(Class::Unicode(class)) => {
                let ascii = class.iter().filter(|range| range.start().is_ascii());
                let ascii = ascii.map(|range| ClassUnicodeRange::new(range.start(), range.end().min('\x7f')));
                let symbols = members(class).into_iter().flat_map(|range| &self.symbols[self.intervals(range)]);
                let symbols = BTreeSet::from_iter(symbols).into_iter().map(|own| ClassUnicodeRange::new(*own, *own));
                Hir::class(Class::Unicode(ClassUnicode::new(ascii.chain(symbols))))
            }
            HirKind::Repetition(repetition) => Hir::repetition(repetition.with(self.rewrite(&repetition.sub))),
            HirKind::Capture(group) => self.rewrite(&group.sub),
            HirKind::Concat(parts) => Hir::concat(all(parts)),
            HirKind::Alternation(parts) => Hir::alternation(all(parts)),
            HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => expression.clone(),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.starts) + size_of_val(&*self.symbols)
    }
}

fn members(class: &ClassUnicode) -> Members {
    let beyond = class.iter().filter(|range| !range.end().is_ascii());
    beyond.map(|range| (range.start().max(FIRST_SYMBOL).into(), u32::from(range.end()) + 1)).collect()
}

fn collect(expression: &Hir, classes: &mut BTreeSet<Members>) {
    match expression.kind() {
        HirKind::Literal(literal) => {
            let text = String::from_utf8_lossy(&literal.0);
            let beyond = text.chars().filter(|letter| !letter.is_ascii()).map(u32::from);
            classes.extend(beyond.map(|letter| vec![(letter, letter + 1)]));
        }
        HirKind::Class(Class::Unicode(class)) => classes.extend([members(class)]),
        other => other.subs().iter().for_each(|part| collect(part, classes)),
    }
}
