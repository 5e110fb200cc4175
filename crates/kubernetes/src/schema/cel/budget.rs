//! The limits on an evaluation. Costs are in Kubernetes' units: about one for an operation, or for ten bytes of text.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::{Error, Result};
use crate::schema::pattern::{self, Pattern};

const MAX_EXPRESSION_COST: u64 = 1_000_000;
/// How deep evaluation may recurse, through all the expressions that wait for one another.
const MAX_DEPTH: u32 = 200;
const PATTERN_COST: usize = 5_000;
const COMPILED_BYTES_PER_COST: usize = 256;

/// The cost that a series of evaluations may still spend. A nested evaluation, as of a lazy variable, uses the same
/// budget.
#[derive(Debug)]
pub struct CostBudget {
    left: Cell<u64>,
    depth: Cell<u32>,
}

impl CostBudget {
    /// For all the rules on one custom object, or all the expressions of one policy binding.
    pub const RULES: u64 = 10_000_000;
    /// For the match conditions of one webhook or policy.
    pub const MATCH_CONDITIONS: u64 = 2_500_000;

    pub fn new(cost: u64) -> Self {
        Self { left: Cell::new(cost), depth: Cell::new(0) }
    }

    pub fn left(&self) -> u64 {
        self.left.get()
    }

    pub fn charge(&self, cost: u64) -> Result<()> {
        let left = self.left.get().checked_sub(cost);
        self.left.set(left.unwrap_or(0));
        left.map(drop).ok_or(Error::OutOfBudget)
    }
}

/// Tracks the cost of one evaluation.
pub(super) struct Meter<'b> {
    budget: &'b CostBudget,
    spent: Cell<u64>,
    /// The last pattern that was not a literal.
    pattern: RefCell<Option<(String, Arc<Pattern>)>>,
}

impl<'b> Meter<'b> {
    pub fn new(budget: &'b CostBudget) -> Self {
        Self { budget, spent: Cell::new(0), pattern: RefCell::new(None) }
    }

    pub fn charge(&self, cost: usize) -> Result<()> {
        self.spent.set(self.spent.get().saturating_add(cost as u64));
        if self.spent.get() > MAX_EXPRESSION_COST { Err(Error::TooCostly) } else { self.budget.charge(cost as u64) }
    }

    pub fn charge_bytes(&self, bytes: usize) -> Result<()> {
        self.charge(bytes / 10)
    }

    pub fn nested<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let depth = self.budget.depth.get();
        if depth >= MAX_DEPTH {
            return Err(Error::failed("the evaluation nests too deeply"));
        }
        self.budget.depth.set(depth + 1);
        let result = work();
        self.budget.depth.set(depth);
        result
    }

    /// Charges only if the expression has to be compiled.
    pub fn literal_pattern(&self, source: &str) -> Result<Arc<Pattern>> {
        let (pattern, cost) = pattern::compile(source);
        self.charge(cost / COMPILED_BYTES_PER_COST)?;
        pattern.map_err(Error::Failed)
    }

    pub fn compile(&self, source: &str) -> Result<Arc<Pattern>> {
        if let Some((_, regex)) = self.pattern.borrow().as_ref().filter(|(known, _)| known == source) {
            return Ok(regex.clone());
        }
        self.charge(PATTERN_COST + source.len())?;
        let regex = self.literal_pattern(source)?;
        self.pattern.replace(Some((source.to_owned(), regex.clone())));
        Ok(regex)
    }
}
