//! Checks the imports between modules: siblings form no cycle, and no module imports from a higher layer.
//!
//! The layers are the rows of the table of modules in docs/architecture.md, the highest first. A parent and its children
//! may import each other. A re-exported name counts as an import of the module that defines it. Test code is exempt.

#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};

/// The segments of a path, such as `["store", "log"]`.
type Segments = Vec<String>;

/// Collects the paths that one file names, as they are written.
#[derive(Default)]
struct Source {
    /// Each imported path, and the name that it gets here.
    imports: Vec<(Segments, String)>,
    /// The paths in code that start with `crate` or `super`.
    mentions: Vec<Segments>,
    /// The child modules that have files of their own.
    children: Vec<String>,
}

impl Source {
    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.import(&with(&path.ident), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.import(prefix, tree)),
            UseTree::Name(name) if name.ident == "self" => {
                self.imports.push((prefix.to_vec(), prefix.last().unwrap().clone()));
            }
            UseTree::Name(name) => self.imports.push((with(&name.ident), name.ident.to_string())),
            UseTree::Rename(name) => self.imports.push((with(&name.ident), name.rename.to_string())),
            UseTree::Glob(_) => self.imports.push((prefix.to_vec(), "*".into())),
        }
    }

    fn mention(&mut self, path: Segments) {
        if path.len() > 1 && (path[0] == "crate" || path[0] == "super") {
            self.mentions.push(path);
        }
    }

    /// Finds the paths in a macro's arguments, which `syn` does not parse.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Segments::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => colons += 1,
                TokenTree::Ident(name) => {
                    if std::mem::take(&mut colons) != 2 {
                        self.mention(std::mem::take(&mut path));
                    }
                    path.push(name.to_string());
                }
                TokenTree::Group(group) => self.scan(group.stream()),
                _ => colons = 0,
            }
        }
        self.mention(path);
    }
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    attributes
        .iter()
        .any(|own| own.path().is_ident("cfg") && own.parse_args::<syn::Ident>().is_ok_and(|on| on == "test"))
}

impl Visit<'_> for Source {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if is_for_tests(&module.attrs) {
            return;
        }
        if module.content.is_none() {
            self.children.push(module.ident.to_string());
        }
        visit::visit_item_mod(self, module);
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.import(&[], &item.tree);
        }
    }

    /// `pub(in path)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.mention(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.scan(tokens.clone());
    }
}

/// The modules of one crate.
struct Modules(BTreeMap<Segments, Source>);

impl Modules {
    /// `text_of` gives the source of a module, whose path is empty for the crate's root.
    fn parse(text_of: impl Fn(&[String]) -> String) -> Self {
        let (mut modules, mut unread) = (BTreeMap::new(), vec![Segments::new()]);
        while let Some(module) = unread.pop() {
            let mut source = Source::default();
            source.visit_file(&syn::parse_file(&text_of(&module)).unwrap());
            unread.extend(source.children.iter().map(|child| [&module[..], std::slice::from_ref(child)].concat()));
            modules.insert(module, source);
        }
        Self(modules)
    }

    fn read(folder: &str) -> Self {
        Self::parse(|module| {
            let name = if module.is_empty() { "lib".into() } else { module.join("/") };
            std::fs::read_to_string(in_project(&format!("{folder}/{name}.rs"))).expect(&name)
        })
    }

    /// The module that defines what a path names when it is written in `from`. Nothing if that is in another crate.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Segments> {
        let mut module = from.to_vec();
        for (at, segment) in path.iter().enumerate() {
            let source = &self.0[&module];
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ if source.children.contains(segment) => module.push(segment.clone()),
                _ if at == 0 => return None,
                _ => {
                    let Some((origin, _)) = source.imports.iter().find(|(_, name)| name == segment) else { break };
                    return self.resolve(&module, &[origin, &path[at + 1..]].concat());
                }
            }
        }
        Some(module)
    }

    /// Each pair of siblings where the first, or a module within it, imports from the second; and one such import.
    fn edges(&self) -> BTreeMap<(Segments, Segments), String> {
        let mut edges = BTreeMap::new();
        for (from, source) in &self.0 {
            for path in source.imports.iter().map(|(path, _)| path).chain(&source.mentions) {
                let Some(to) = self.resolve(from, path) else { continue };
                if let Some(depth) = from.iter().zip(&to).position(|(one, other)| one != other) {
                    let example = format!("{} imports {}", from.join("::"), path.join("::"));
                    edges.entry((from[..=depth].to_vec(), to[..=depth].to_vec())).or_insert(example);
                }
            }
        }
        edges
    }

    /// The imports that are part of a cycle.
    fn cycles(&self) -> Vec<String> {
        let edges = self.edges();
        let reaches = |start: &Segments, goal: &Segments| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
            while let Some(module) = next.pop() {
                if seen.insert(module) {
                    next.extend(edges.keys().filter(|(from, _)| from == module).map(|(_, to)| to));
                }
            }
            seen.contains(goal)
        };
        edges.iter().filter(|((from, to), _)| reaches(to, from)).map(|(_, example)| example.clone()).collect()
    }

    /// The top-level modules that are in no layer, and the imports from a higher layer.
    fn layer_faults(&self, layers: &[Vec<String>]) -> Vec<String> {
        let layer = |module: &String| layers.iter().position(|layer| layer.contains(module));
        let unlisted = self.0[&Segments::new()].children.iter().filter(|module| layer(module).is_none());
        let upward = self.edges().into_iter().filter(|((from, to), _)| {
            from.len() == 1 && layer(&from[0]).zip(layer(&to[0])).is_some_and(|(from, to)| to < from)
        });
        unlisted.map(|module| format!("{module} is in no layer")).chain(upward.map(|(_, example)| example)).collect()
    }
}

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The names in backticks in the first cell of each row, in the section "Modules".
fn documented_layers() -> Vec<Vec<String>> {
    let page = std::fs::read_to_string(in_project("docs/architecture.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Modules\n")).expect("a section \"Modules\"");
    let cells = section.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    cells.map(|cell| cell.split('`').skip(1).step_by(2).map(String::from).collect()).collect()
}

#[test]
fn sibling_modules_form_no_import_cycle() {
    let cycles = ["src", "crates/kubernetes/src"].map(|folder| Modules::read(folder).cycles()).concat();
    assert!(cycles.is_empty(), "these imports form cycles:\n{}", cycles.join("\n"));
}

#[test]
fn no_module_imports_from_a_higher_layer() {
    let faults = Modules::read("src").layer_faults(&documented_layers());
    assert!(faults.is_empty(), "against the table of modules in docs/architecture.md:\n{}", faults.join("\n"));
}

#[test]
fn the_checks_see_through_re_exports_and_macros_and_exempt_parents_and_tests() {
    let modules = Modules::parse(|module| {
        String::from(match module.join("::").as_str() {
            "" => "mod high; mod low; mod other; pub use high::Thing;",
            "high" => "mod child; use self::child::Part; use crate::{low::{self}, other::*};",
            "high::child" => "use super::Thing;",
            "low" => r#"fn show() { println!("{}", crate::Thing::NAME) }"#,
            _ => "#[cfg(test)] mod tests { use crate::high; }",
        })
    });
    assert_eq!(modules.cycles(), ["high imports crate::low", "low imports crate::Thing::NAME"]);
    let layers = [vec!["high".to_owned()], vec!["low".to_owned()]];
    assert_eq!(modules.layer_faults(&layers), ["other is in no layer", "low imports crate::Thing::NAME"]);
}
