//! Random objects and patches, drawn from a menu.
//!
//! A menu looks like the objects that it stands for. Each field and item is taken or left, and items are shuffled. A
//! field whose name ends in `!` is always taken, and `{"|": [...]}` stands for one of its choices.

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value, json};

/// The merge keys of the lists in the menus.
const MERGE_KEYS: [&str; 4] = ["containerPort", "port", "type", "name"];

pub struct Dice(StdRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        choices.choose(&mut self.0).expect("there is a choice")
    }

    pub fn object(&mut self, menu: &Value) -> Value {
        match menu {
            Value::Object(fields) => match fields.get("|") {
                Some(Value::Array(choices)) => {
                    let choice = self.pick(choices);
                    self.object(choice)
                }
                _ => (fields.iter())
                    .filter_map(|(name, field)| {
                        let taken = name.ends_with('!') || self.chance(0.55);
                        taken.then(|| (name.trim_end_matches('!'), self.object(field)))
                    })
                    .collect(),
            },
            Value::Array(items) => {
                let mut items: Vec<_> = items.iter().collect();
                items.shuffle(&mut self.0);
                items.truncate(self.0.random_range(1..=items.len().max(1)));
                items.into_iter().map(|item| self.object(item)).collect()
            }
            scalar => scalar.clone(),
        }
    }

    /// Sets a few fields to null or empties them.
    pub fn blank_some(&mut self, value: &mut Value) {
        match value {
            Value::Object(fields) => {
                for (_, field) in fields.iter_mut().filter(|(name, _)| !MERGE_KEYS.contains(&name.as_str())) {
                    match field {
                        _ if !self.chance(0.05) => self.blank_some(field),
                        Value::Object(inner) if self.chance(0.5) => inner.clear(),
                        Value::Array(inner) if self.chance(0.5) => inner.clear(),
                        _ => *field = Value::Null,
                    }
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.blank_some(item)),
            _ => {}
        }
    }

    /// Makes a patch strategic. Directives go only where `live` has something for them to act on.
    pub fn add_directives(&mut self, patch: &mut Value, live: &Value) {
        let Value::Object(fields) = patch else { return };
        let mut directives = Map::new();
        for (name, field) in fields.iter_mut() {
            match (field, &live[name]) {
                (Value::Array(items), Value::Array(old)) => self.direct_list(name, items, old, &mut directives),
                (Value::Object(inner), Value::Object(_)) if name != "metadata" && self.chance(0.1) => {
                    let names: Vec<_> = inner.keys().cloned().collect();
                    let choices =
                        [("$patch", json!("replace")), ("$patch", json!("delete")), ("$retainKeys", json!(names))];
                    let (directive, argument) = self.pick(&choices).clone();
                    inner.insert(directive.to_owned(), argument);
                }
                (field, old @ Value::Object(_)) => self.add_directives(field, old),
                _ => {}
            }
        }
        fields.extend(directives);
    }

    fn direct_list(&mut self, name: &str, items: &mut Vec<Value>, live: &[Value], directives: &mut Map<String, Value>) {
        let key = MERGE_KEYS.into_iter().find(|key| live.iter().all(|item| item.get(key).is_some()));
        if key.is_none() && name != "finalizers" {
            return;
        }
        let identity = |item: &Value| key.map_or_else(|| item.clone(), |key| json!({key: item[key]}));
        let mut order: Vec<_> = items.iter().map(identity).collect();
        for item in items.iter_mut() {
            if let Some(old) = live.iter().find(|old| identity(old) == identity(item)) {
                self.add_directives(item, old);
            }
        }
        let unnamed: Vec<_> = live.iter().map(identity).filter(|old| !order.contains(old)).collect();
        for mut old in unnamed {
            match (self.0.random_range(0..3), key) {
                (0, Some(_)) => {
                    old["$patch"] = json!("delete");
                    items.push(old);
                }
                (0, None) => drop(directives.insert(format!("$deleteFromPrimitiveList/{name}"), json!([old]))),
                (1, _) => order.insert(self.0.random_range(0..=order.len()), old),
                _ => {}
            }
        }
        if self.chance(0.5) {
            directives.insert(format!("$setElementOrder/{name}"), json!(order));
        } else if key.is_some() && self.chance(0.1) {
            items.push(json!({"$patch": "replace"}));
        }
    }

    /// A JSON patch that takes its places and values from `other`, and mostly fits `live`.
    pub fn operations(&mut self, live: &Value, other: &Value) -> Value {
        let mut places = Vec::new();
        collect_places(other, "", &mut places);
        places.retain(|path| path.rsplit_once('/').is_some_and(|(parent, _)| live.pointer(parent).is_some()));
        places.shuffle(&mut self.0);
        places.truncate(self.0.random_range(1..=3));
        let operations = places.into_iter().map(|from| {
            let op = *self.pick(&["add", "add", "replace", "replace", "remove", "test", "move", "copy"]);
            let path = match from.rsplit_once('/') {
                Some((list, index)) if index.parse::<usize>().is_ok() => {
                    format!("{list}/{}", self.pick(&[index, index, "0", "-", "-1"]))
                }
                _ => from.clone(),
            };
            json!({"op": op, "path": path, "from": from, "value": other.pointer(&from)})
        });
        operations.collect()
    }
}

/// The JSON pointers to all that is inside `value`, but for its top-level fields.
fn collect_places(value: &Value, path: &str, places: &mut Vec<String>) {
    let fields = value.as_object().into_iter().flatten().map(|(name, field)| (name.replace('/', "~1"), field));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
    for (step, part) in fields.chain(items) {
        let inner = format!("{path}/{step}");
        collect_places(part, &inner, places);
        if !path.is_empty() {
            places.push(inner);
        }
    }
}
