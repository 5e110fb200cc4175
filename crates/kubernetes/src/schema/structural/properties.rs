//! The properties of a schema node, in one sorted slice.

use super::Node;

#[derive(Debug, Default)]
pub struct Properties(pub(super) Box<[(Box<str>, Node)]>);

impl Properties {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.0.binary_search_by(|(own, _)| (**own).cmp(name)).ok().map(|at| &self.0[at].1)
    }

    pub fn contains_key(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.0.iter().map(|(name, node)| (&**name, node))
    }
}
