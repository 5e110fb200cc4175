//! Reads optional fields as Kubernetes does, where an absent string or list equals an empty one.

use std::collections::BTreeMap;

use crate::schema::field::Path;

pub trait OptionalText {
    fn text(&self) -> &str;

    /// The text, unless it is absent or empty.
    fn given(&self) -> Option<&str> {
        Some(self.text()).filter(|text| !text.is_empty())
    }
}

impl OptionalText for Option<String> {
    fn text(&self) -> &str {
        self.as_deref().unwrap_or_default()
    }
}

pub trait OptionalList<T> {
    fn items(&self) -> &[T];

    /// Each item with its path, given the path of the list.
    fn at<'a>(&'a self, list: &Path) -> impl Iterator<Item = (Path, &'a T)> + use<'a, Self, T>
    where
        T: 'a,
    {
        let list = list.clone();
        self.items().iter().enumerate().map(move |(index, item)| (list.index(index), item))
    }
}

impl<T> OptionalList<T> for Option<Vec<T>> {
    fn items(&self) -> &[T] {
        self.as_deref().unwrap_or_default()
    }
}

impl<T> OptionalList<T> for [T] {
    fn items(&self) -> &[T] {
        self
    }
}

pub trait OptionalMap<T> {
    fn entries(&self) -> &BTreeMap<String, T>;
}

impl<T: 'static> OptionalMap<T> for Option<BTreeMap<String, T>> {
    fn entries(&self) -> &BTreeMap<String, T> {
        self.as_ref().unwrap_or(const { &BTreeMap::new() })
    }
}
