//! The type checker.

use std::collections::HashMap;

use super::syntax::{Expr, ExprKind, FieldAccess, Gather, Literal, Loop, SyntaxError, undeclared};
use super::value::type_named;
use super::{Type, Value, library};

/// Deeper types count as `dyn`, so that variables which wrap one another cannot nest a type without bound.
const MAX_TYPE_DEPTH: usize = 32;

/// The type of the result, and the variables that are read.
pub fn check<'s>(root: &Expr, variables: &[(&str, Type<'s>)]) -> Result<(Type<'s>, Vec<String>), Vec<SyntaxError>> {
    let mut checker = Checker { variables, ..Checker::default() };
    let result = checker.expr(root);
    checker.faults.sort_by_key(|(at, _)| *at);
    if checker.faults.is_empty() { Ok((result, checker.used)) } else { Err(checker.faults) }
}

/// The type of each part of one expression, by the part's address.
#[derive(Default)]
pub struct Types<'s>(HashMap<*const Expr, Type<'s>>);

impl<'s> Types<'s> {
    pub fn of(&self, part: &Expr) -> Type<'s> {
        self.0.get(&std::ptr::from_ref(part)).cloned().unwrap_or(Type::Dyn)
    }
}

pub fn types<'s>(root: &Expr, variables: &[(&str, Type<'s>)]) -> Types<'s> {
    let mut checker = Checker { variables, ..Checker::default() };
    checker.expr(root);
    checker.types
}

#[derive(Default)]
struct Checker<'c, 's> {
    variables: &'c [(&'c str, Type<'s>)],
    locals: Vec<(&'c str, Type<'s>)>,
    used: Vec<String>,
    faults: Vec<SyntaxError>,
    types: Types<'s>,
}

impl<'c, 's> Checker<'c, 's> {
    /// Records an error. The faulty expression gets the type `dyn`, so that the error is reported only once.
    fn fault(&mut self, at: usize, message: String) -> Type<'s> {
        self.faults.push((at, message));
        Type::Dyn
    }

    fn expr(&mut self, expr: &'c Expr) -> Type<'s> {
        let found = match &expr.form {
            ExprKind::Literal(literal) => literal_type(literal),
            ExprKind::Name(name) => self.name(expr.at, name),
            ExprKind::Select(operand, field, access) => self.select(expr.at, operand, field, *access),
            ExprKind::Call { name, is_method, arguments } => self.call(expr.at, name, *is_method, arguments),
            ExprKind::List(items) => {
                Type::list(self.common(items.iter().map(|(item, is_optional)| (item, *is_optional))))
            }
            ExprKind::Map(entries) => Type::map(
                self.common(entries.iter().map(|(key, ..)| (key, false))),
                self.common(entries.iter().map(|(_, value, is_optional)| (value, *is_optional))),
            ),
            ExprKind::Loop(looping) => self.looping(looping),
        };
        let found = if found.depth() > MAX_TYPE_DEPTH { Type::Dyn } else { found };
        self.types.0.insert(expr, found.clone());
        found
    }

    fn name(&mut self, at: usize, name: &str) -> Type<'s> {
        if let Some((_, local)) = self.locals.iter().rfind(|(local, _)| *local == name) {
            return local.clone();
        }
        match self.variables.iter().find(|(variable, _)| *variable == name) {
            Some((_, declared)) => {
                if !self.used.iter().any(|used| used == name) {
                    self.used.push(name.to_owned());
                }
                declared.clone()
            }
            None if type_named(name).is_some() => Type::Named("type"),
            None => self.fault(at, undeclared(name)),
        }
    }

    fn select(&mut self, at: usize, operand: &'c Expr, field: &str, access: FieldAccess) -> Type<'s> {
        // A variable's name may have a dot in it, as `authorizer.requestResource` has.
        if let (ExprKind::Name(first), FieldAccess::Plain) = (&operand.form, access) {
            let whole = format!("{first}.{field}");
            if self.variables.iter().any(|(name, _)| *name == whole)
                && self.locals.iter().all(|(name, _)| name != first)
            {
                return self.name(at, &whole);
            }
        }
        let (holder, is_optional) = match self.expr(operand) {
            Type::Optional(holder) => ((*holder).clone(), true),
            holder => (holder, access == FieldAccess::Optional),
        };
        let found = match &holder {
            Type::Dyn | Type::Parameter(_) => Type::Dyn,
            Type::Map(_, value) => (**value).clone(),
            Type::Object(_) | Type::Record(_) | Type::Builtin(_) => {
                holder.field(field).unwrap_or_else(|| self.fault(at, format!("undefined field '{field}'")))
            }
            other => self.fault(at, format!("type '{other}' does not support field selection")),
        };
        match access {
            FieldAccess::Has => Type::BOOL,
            _ if is_optional => Type::optional(found),
            _ => found,
        }
    }

    fn call(&mut self, at: usize, name: &str, is_method: bool, arguments: &'c [Expr]) -> Type<'s> {
        let mut types = Vec::new();
        for argument in arguments {
            types.push(match &argument.form {
                // The argument of `format` is the only list whose items may have different types.
                ExprKind::List(items) if name == "format" => {
                    items.iter().for_each(|(item, _)| drop(self.expr(item)));
                    Type::list(Type::Dyn)
                }
                _ => self.expr(argument),
            });
        }
        if let ("duration" | "timestamp", [Expr { at, form: ExprKind::Literal(Literal::String(text)) }]) =
            (name, arguments)
            && library::parse_time(name, text).is_none()
        {
            self.fault(*at, format!("invalid {name} argument"));
        }
        if !library::declares(name) {
            return self.fault(at, undeclared(name));
        }
        library::result_type(name, is_method, &types).unwrap_or_else(|| {
            let shown: Vec<_> = types.iter().map(Type::to_string).collect();
            let applied = match shown.split_first().filter(|_| is_method) {
                Some((receiver, rest)) => format!("{receiver}.({})", rest.join(", ")),
                None => format!("({})", shown.join(", ")),
            };
            self.fault(at, format!("found no matching overload for '{name}' applied to '{applied}'"))
        })
    }

    /// The one type of a literal's items, keys or values.
    fn common(&mut self, parts: impl Iterator<Item = (&'c Expr, bool)>) -> Type<'s> {
        let mut common = Type::UNKNOWN;
        for (part, is_optional) in parts {
            let mut own = self.expr(part);
            if is_optional {
                own = self.unwrapped(part.at, own);
            }
            common = self.expect(part.at, &common, &own);
        }
        common
    }

    fn expect(&mut self, at: usize, wanted: &Type<'s>, found: &Type<'s>) -> Type<'s> {
        wanted.join(found).unwrap_or_else(|| self.fault(at, format!("expected type '{wanted}' but found '{found}'")))
    }

    fn unwrapped(&mut self, at: usize, optional: Type<'s>) -> Type<'s> {
        match self.expect(at, &Type::optional(Type::UNKNOWN), &optional) {
            Type::Optional(value) => (*value).clone(),
            _ => Type::Dyn,
        }
    }

    fn looping(&mut self, Loop { gather, range, variables, filter, body }: &'c Loop) -> Type<'s> {
        let (key, value) = match self.expr(range) {
            optional if matches!(gather, Gather::OptMap | Gather::OptFlatMap) => {
                (None, self.unwrapped(range.at, optional))
            }
            Type::List(item) => (None, (*item).clone()),
            Type::Map(key, value) => (Some((*key).clone()), (*value).clone()),
            Type::Dyn | Type::Parameter(_) => (Some(Type::Dyn), Type::Dyn),
            other => {
                let rule = "cannot be range of a comprehension (must be list, map, or dynamic)";
                (Some(Type::Dyn), self.fault(range.at, format!("expression of type '{other}' {rule}")))
            }
        };
        let first = key.unwrap_or_else(|| if variables.len() == 2 { Type::INT } else { value.clone() });
        let outer = self.locals.len();
        self.locals.extend(variables.iter().map(String::as_str).zip([first.clone(), value]));
        if let Some(filter) = filter {
            let found = self.expr(filter);
            self.expect(filter.at, &Type::BOOL, &found);
        }
        let found = self.expr(body);
        self.locals.truncate(outer);
        if matches!(gather, Gather::All | Gather::Exists | Gather::ExistsOne | Gather::Filter) {
            self.expect(body.at, &Type::BOOL, &found);
        }
        match gather {
            Gather::All | Gather::Exists | Gather::ExistsOne => Type::BOOL,
            Gather::Filter => Type::list(first),
            Gather::List => Type::list(found),
            Gather::Values => Type::map(first, found),
            Gather::Entries => self.expect(body.at, &Type::map(Type::UNKNOWN, Type::UNKNOWN), &found),
            Gather::OptMap => Type::optional(found),
            Gather::OptFlatMap => Type::optional(self.unwrapped(body.at, found)),
        }
    }
}

fn literal_type<'s>(literal: &Literal) -> Type<'s> {
    if matches!(literal, Literal::Null) { Type::NULL } else { Type::Named(Value::from(literal).type_name()) }
}
