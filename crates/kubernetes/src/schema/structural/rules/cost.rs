//! Refuses a schema whose rules could cost too much.

use std::cmp::Reverse;

use super::Programs;
use crate::schema::cel::Program;
use crate::schema::field::{Path, Report};
use crate::schema::structural::Node;

/// For one rule on all the values that it applies to, and for one message.
const MOST_FOR_ONE: u64 = 10_000_000;
const MOST_FOR_ALL: u64 = 100_000_000;
const CULPRITS_NAMED: usize = 4;

impl Node {
    /// Of a root schema whose rules have been checked.
    pub(in crate::schema::structural) fn check_costs(&self, path: &Path, report: &mut Report) {
        let mut costs = Vec::new();
        self.estimate(path, Some(1), &mut costs);
        for (what, path, cost) in costs.iter().filter(|(.., cost)| *cost > MOST_FOR_ONE) {
            report.forbidden(path, excess(&format!("estimated {what} cost"), *cost, MOST_FOR_ONE));
        }
        let total = costs.iter().map(|(.., cost)| *cost).fold(0, u64::saturating_add);
        if total > MOST_FOR_ALL {
            costs.sort_by_key(|(.., cost)| Reverse(*cost));
            for (_, path, _) in costs.iter().take(CULPRITS_NAMED).filter(|(.., cost)| *cost >= MOST_FOR_ALL / 100) {
                let why = "contributed to estimated rule cost total exceeding cost limit for entire OpenAPIv3 schema";
                report.forbidden(path, why);
            }
            let what = "x-kubernetes-validations estimated rule cost total for entire OpenAPIv3 schema";
            report.forbidden(path, excess(what, total, MOST_FOR_ALL));
        }
    }

    /// `count` is how many values of this schema an object can hold, if the schemas around it say.
    fn estimate(&self, path: &Path, count: Option<u64>, costs: &mut Vec<(&'static str, Path, u64)>) {
        if !self.has_rules {
            return;
        }
        let times = count.unwrap_or_else(|| self.most_in_a_request());
        for (index, rule) in self.rules().iter().enumerate() {
            // One that was not compiled has been reported for something else.
            let Some(Programs { rule: Ok(test), message }) = rule.programs.get().map(AsRef::as_ref) else { continue };
            let mut note = |field, program: &Program, times| {
                let cost = program.most_cost(self, &rule.variables(self)).saturating_mul(times);
                costs.push((field, path.child("x-kubernetes-validations").index(index).child(field), cost));
            };
            note("rule", test, times);
            message.iter().flatten().for_each(|message| note("messageExpression", message, 1));
        }
        let count = count.zip(self.most_of_each_child()).map(|(count, each)| count.saturating_mul(each));
        self.children(path).for_each(|(path, child)| child.estimate(&path, count, costs));
    }
}

fn excess(what: &str, cost: u64, limit: u64) -> String {
    let factor = match cost as f64 / limit as f64 {
        factor if factor > 100.0 => "more than 100x".to_owned(),
        factor if factor < 1.5 => format!("{factor:.6}x"),
        factor => format!("{factor:.1}x"),
    };
    format!(
        "{what} exceeds budget by factor of {factor} (try simplifying the rule, or adding maxItems, maxProperties, and \
         maxLength where arrays, maps, and strings are declared)"
    )
}
