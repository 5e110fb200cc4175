use std::cell::Cell;
use std::rc::Rc;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::*;

fn run(source: &str) -> Result<Option<bool>> {
    let object = json!({"text": "a".repeat(100_000), "numbers": Vec::from_iter(0..1000)});
    let program = Program::compile(source, &[("object", Type::Dyn)]).map_err(Error::failed)?;
    program
        .evaluate(&[("object", Value::json(&object))], &CostBudget::new(CostBudget::RULES))
        .map(|value| value.as_bool())
}

#[test]
fn errors_give_way_to_a_decisive_operand() {
    assert_eq!(run("object.none == 1 || true"), Ok(Some(true)));
    assert_eq!(run("[0, 1].all(n, 1 / n == 2)"), Ok(Some(false)));
    assert_eq!(run("object.none == 1 || false"), Err(Error::failed("no such key: none")));
}

#[test]
fn costly_expressions_are_stopped() {
    for source in [
        "object.numbers.all(a, object.numbers.all(b, object.numbers.all(c, true))) || true",
        "object.text.replace('a', object.text) == ''",
        "object.numbers.map(n, object.text).join() == ''",
        "object.numbers.exists(n, 'a'.matches('b' + string(n)))",
        &format!("[[1]]{}.all(a, a == a)", ".map(a, [a, a])".repeat(30)),
        &format!("['aa']{}.size() == 0", ".map(a, a + a)".repeat(40)),
    ] {
        assert_eq!(run(source), Err(Error::TooCostly), "{source}");
    }
}

#[test]
fn a_budget_spans_evaluations() {
    let (program, budget) = (Program::compile("[1, 2, 3].all(n, n > 0)", &[]).unwrap(), CostBudget::new(35));
    let outcomes = [(); 3].map(|()| program.evaluate(&[], &budget).err());
    assert_eq!(outcomes, [None, None, Some(Error::OutOfBudget)]);
}

#[test]
fn deep_expressions_are_refused_and_the_deepest_allowed_ones_run() {
    let shapes: [fn(usize) -> String; 5] = [
        |depth| format!("{}true{}", "!(".repeat(depth), ")".repeat(depth)),
        |depth| format!("1{} > 0", " + 1".repeat(depth)),
        |depth| format!("{}true{}", "[1].all(a, ".repeat(depth), ")".repeat(depth)),
        |depth| format!("{}true", "false ? false : ".repeat(depth)),
        |depth| format!("has(object{}.a) || true", ".a".repeat(depth)),
    ];
    for shape in shapes {
        assert!(run(&shape(30)).is_ok(), "{}", shape(30));
        assert!([60, 63].iter().all(|depth| run(&shape(*depth)) != Err(Error::NoOverload)));
        assert!(run(&shape(1000)).unwrap_err().to_string().starts_with("compilation failed"));
    }
}

#[test]
fn faults_name_their_place() {
    let variables = [("self", Type::record("spec", [("size", Type::INT)]))];
    assert_eq!(
        Program::compile("true &&\n self.szie > 1", &variables).unwrap_err().to_string(),
        "compilation failed: ERROR: <input>:2:6: undefined field 'szie'\n |  self.szie > 1\n | .....^"
    );
}

#[test]
fn an_extern_is_asked_only_when_it_is_needed() {
    struct Checks<'c>(&'c Cell<u32>);
    impl Extern for Checks<'_> {
        fn call<'a>(&self, method: &str, _: &[Value]) -> Result<Value<'a>>
        where
            Self: 'a,
        {
            self.0.set(self.0.get() + 1);
            Ok(if method == "allowed" { true.into() } else { Value::Extern(Rc::new(Self(self.0))) })
        }
    }
    let source = "authorizer.requestResource.check('get').allowed() || authorizer.path('/').check('get').allowed()";
    let types = [("authorizer", Type::AUTHORIZER), ("authorizer.requestResource", Type::RESOURCE_CHECK)];
    let (program, calls) = (Program::compile(source, &types).unwrap(), Cell::new(0));
    let values = types.map(|(name, _)| (name, Value::Extern(Rc::new(Checks(&calls)))));
    assert_eq!(program.evaluate(&values, &CostBudget::new(100)).unwrap().as_bool(), Some(true));
    assert_eq!(calls.get(), 2);
}

const OPERANDS: &[&str] = &[
    "0",
    "-1",
    "2",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615u",
    "1e308",
    "0.0/0.0",
    "''",
    "'é%s%.999f%'",
    "'-99:99'",
    "b'\\xff'",
    "null",
    "[]",
    "[[2, 1]]",
    "['é', '']",
    "{'a': 1}",
    "optional.none()",
    "duration('-2562047h')",
    "timestamp('9999-12-30T00:00:00Z')",
    "quantity('9e99')",
    "url('/é?%')",
    "cidr('::/0')",
];
const CALLS: &[&str] = &[
    "$+$",
    "$-$",
    "$*$",
    "$/$",
    "$%$",
    "-$",
    "$<$",
    "$==$",
    "$ in $",
    "$[$]",
    "int($)",
    "uint($)",
    "string($)",
    "timestamp($)",
    "duration($)",
    "$.charAt($)",
    "$.substring($,$)",
    "$.indexOf($,$)",
    "$.lastIndexOf($,$)",
    "$.split($,$)",
    "$.replace($,$,$)",
    "$.findAll($,$)",
    "$.format([$,$])",
    "[$,$].max()",
    "[$,$].sum()",
    "$.getHours($)",
    "$.add($)",
    "$.asInteger()",
    "$.getQuery()",
    "semver($,true)",
];

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_call_on_extreme_operands_gives_a_value_or_an_error(
        call in proptest::sample::select(CALLS),
        operands in proptest::collection::vec(proptest::sample::select(OPERANDS), 4),
    ) {
        let source = operands.iter().fold(call.to_owned(), |call, own| call.replacen('$', &format!("dyn({own})"), 1));
        let program = Program::compile(&source, &[]).unwrap();
        prop_assert_ne!(program.evaluate(&[], &CostBudget::new(CostBudget::RULES)).err(), Some(Error::OutOfBudget));
    }
}
