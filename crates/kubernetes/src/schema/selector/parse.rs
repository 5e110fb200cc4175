//! Reads a label selector from its text.

use std::iter::Peekable;
use std::str::FromStr;

use super::{Selector, SelectorError, Test};
use crate::schema::names;

const SYMBOLS: [&str; 9] = ["==", "!=", "=", "!", "(", ")", ",", ">", "<"];

struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.0.trim_ascii_start();
        let word = || text.find(|c: char| c.is_ascii_whitespace() || "=!(),><".contains(c)).unwrap_or(text.len());
        let length = SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)).map_or_else(word, |symbol| symbol.len());
        let (token, rest) = text.split_at(length);
        self.0 = rest;
        (!token.is_empty()).then_some(token)
    }
}

struct Parser<'a>(Peekable<Tokens<'a>>);

impl<'a> Parser<'a> {
    fn eat(&mut self, symbol: &str) -> bool {
        self.0.next_if_eq(&symbol).is_some()
    }

    fn word(&mut self) -> Option<&'a str> {
        self.0.next_if(|token| !SYMBOLS.contains(token))
    }

    fn at_end_of_term(&mut self) -> bool {
        matches!(self.0.peek(), None | Some(&","))
    }

    fn expected(&mut self, what: &str) -> String {
        format!("found '{}', expected: {what}", self.0.peek().unwrap_or(&""))
    }

    fn term(&mut self) -> Result<(String, Test), String> {
        let negated = self.eat("!");
        let key = self.word().ok_or_else(|| self.expected("identifier"))?;
        if let faults @ [_, ..] = names::qualified_name(key).as_slice() {
            return Err(format!("<nil>: Invalid value: {key:?}: {}", faults.join("; ")));
        }
        let test = match (negated, self.at_end_of_term()) {
            (true, _) => Test::Absent,
            (_, true) => Test::Exists,
            _ if self.eat("=") || self.eat("==") => Test::Equals(self.value(key)?),
            _ if self.eat("!=") => Test::NotEquals(self.value(key)?),
            _ if self.eat("in") => Test::In(self.values(key)?),
            _ if self.eat("notin") => Test::NotIn(self.values(key)?),
            _ if self.eat(">") => Test::Above(self.number(key)?),
            _ if self.eat("<") => Test::Below(self.number(key)?),
            _ => return Err(self.expected("in, notin, =, ==, !=, gt, lt")),
        };
        Ok((key.to_owned(), test))
    }

    fn value(&mut self, key: &str) -> Result<String, String> {
        let value = self.word().unwrap_or_default();
        match names::label_value(value).as_slice() {
            [] => Ok(value.to_owned()),
            faults => Err(format!("values[0][{key}]: Invalid value: {value:?}: {}", faults.join("; "))),
        }
    }

    fn number(&mut self, key: &str) -> Result<i64, String> {
        let value = self.value(key)?;
        let fault = "for 'Gt', 'Lt' operators, the value must be an integer";
        value.parse().map_err(|_| format!("values[0]: Invalid value: {value:?}: {fault}"))
    }

    fn values(&mut self, key: &str) -> Result<Vec<String>, String> {
        if !self.eat("(") {
            return Err(self.expected("'('"));
        }
        let mut values = vec![self.value(key)?];
        while self.eat(",") {
            values.push(self.value(key)?);
        }
        if self.eat(")") { Ok(values) } else { Err(self.expected("',' or ')'")) }
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let mut parser = Parser(Tokens(text).peekable());
        let mut terms = Vec::new();
        while parser.0.peek().is_some() {
            if !terms.is_empty() && !parser.eat(",") {
                return Err(SelectorError(parser.expected("',' or 'end of string'")));
            }
            terms.push(parser.term().map_err(|why| SelectorError(format!("unable to parse requirement: {why}")))?);
        }
        Ok(Self(terms))
    }
}
