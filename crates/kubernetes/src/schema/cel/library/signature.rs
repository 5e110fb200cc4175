//! Signatures, and the tables that they are written in.
//!
//! A line is `names: parameters -> result`. A name with a dot before it is a method of the first parameter. `A` and `B`
//! stand for any type, `[A]` is a list, `{A,B}` a map and `?A` an optional. `a|b` makes an overload for each, and in
//! those `=` repeats the first parameter.

use std::sync::Arc;

use crate::schema::cel::Type;

const LONG_NAMES: [&str; 11] = [
    "kubernetes.URL",
    "kubernetes.Quantity",
    "kubernetes.Semver",
    "kubernetes.NamedFormat",
    "net.IP",
    "net.CIDR",
    "kubernetes.authorization.Authorizer",
    "kubernetes.authorization.PathCheck",
    "kubernetes.authorization.GroupCheck",
    "kubernetes.authorization.ResourceCheck",
    "kubernetes.authorization.Decision",
];

pub struct Signature {
    is_method: bool,
    parameters: Vec<Type<'static>>,
    result: Type<'static>,
}

pub fn read_all(table: &'static str) -> Vec<(&'static str, Signature)> {
    let mut signatures = Vec::new();
    for (names, types) in table.lines().filter_map(|line| line.split_once(": ")) {
        let mut overloads = vec![Vec::new()];
        for word in types.split_whitespace().filter(|word| *word != "->") {
            let extended = |known: &Vec<Type<'static>>, choice| {
                [&known[..], &[if choice == "=" { known[0].clone() } else { read(choice) }]].concat()
            };
            overloads =
                overloads.iter().flat_map(|known| word.split('|').map(|choice| extended(known, choice))).collect();
        }
        for name in names.split_whitespace() {
            signatures.extend(overloads.iter().filter_map(|types| types.split_last()).map(|(result, parameters)| {
                let is_method = name.starts_with('.');
                (
                    name.trim_start_matches('.'),
                    Signature { is_method, parameters: parameters.to_vec(), result: result.clone() },
                )
            }));
        }
    }
    signatures
}

fn read(word: &'static str) -> Type<'static> {
    let inner = || &word[1..word.len() - 1];
    match word.as_bytes() {
        [b'?', ..] => Type::optional(read(&word[1..])),
        [b'[', .., b']'] => Type::list(read(inner())),
        [b'{', .., b'}'] => inner().split_once(',').map_or(Type::Dyn, |(key, value)| Type::map(read(key), read(value))),
        [letter @ (b'A' | b'B')] => Type::Parameter(letter - b'A'),
        b"dyn" => Type::Dyn,
        _ => Type::Named(LONG_NAMES.into_iter().find(|long| long.rsplit('.').next() == Some(word)).unwrap_or(word)),
    }
}

impl Signature {
    /// The type of the result, if it takes these arguments.
    pub fn apply<'s>(&self, is_method: bool, arguments: &[Type<'s>]) -> Option<Type<'s>> {
        let mut bound = [Type::UNKNOWN; 2];
        let fits = (is_method, arguments.len()) == (self.is_method, self.parameters.len())
            && self.parameters.iter().zip(arguments).all(|(parameter, argument)| bind(parameter, argument, &mut bound));
        fits.then(|| substitute(&self.result, &bound))
    }
}

fn bind<'s>(parameter: &Type<'s>, argument: &Type<'s>, bound: &mut [Type<'s>; 2]) -> bool {
    let is_open = matches!(argument, Type::Dyn | Type::Parameter(_));
    match (parameter, argument) {
        (Type::Parameter(index), _) => {
            let own = &mut bound[usize::from(*index)];
            own.join(argument).map(|joined| *own = joined).is_some()
        }
        (Type::List(inner) | Type::Optional(inner), _) if is_open => bind(inner, argument, bound),
        (Type::Map(key, value), _) if is_open => bind(key, argument, bound) && bind(value, argument, bound),
        (Type::List(inner), Type::List(given)) | (Type::Optional(inner), Type::Optional(given)) => {
            bind(inner, given, bound)
        }
        (Type::Map(key, value), Type::Map(given_key, given)) => {
            bind(key, given_key, bound) && bind(value, given, bound)
        }
        _ => parameter.join(argument).is_some(),
    }
}

fn substitute<'s>(declared: &Type<'s>, bound: &[Type<'s>; 2]) -> Type<'s> {
    let inner = |inner: &Arc<Type<'s>>| substitute(inner, bound);
    match declared {
        Type::Parameter(index) => bound[usize::from(*index)].clone(),
        Type::List(item) => Type::list(inner(item)),
        Type::Optional(value) => Type::optional(inner(value)),
        Type::Map(key, value) => Type::map(inner(key), inner(value)),
        other => other.clone(),
    }
}
