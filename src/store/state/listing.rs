//! Lists a range of a tenant's objects, now or at a past revision, by merging its own objects with the defaults and
//! with past versions from the history.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use compact_str::{CompactString, format_compact};

use super::{Compacted, Event, Slot, State};
use crate::store::{Object, Revision};

#[derive(Clone, Copy, Debug, Default)]
pub struct Range<'a> {
    pub resource: &'a str,
    /// Empty for all namespaces.
    pub namespace: &'a str,
    /// Only objects whose [`Key::path`] sorts after this.
    pub after: &'a str,
    pub at: Option<Revision>,
}

#[derive(Debug)]
pub struct Listing {
    pub objects: Vec<Arc<Object>>,
    pub revision: Revision,
}

impl Range<'_> {
    fn within<'m, V>(
        &self,
        map: &'m BTreeMap<CompactString, V>,
    ) -> impl Iterator<Item = (&'m str, &'m V)> + use<'m, V> {
        // `0` is the character after `/`.
        let [first, end] = ['/', '0'].map(|last| format_compact!("{}{last}", self.namespace));
        let bounds = match self.namespace {
            "" => (Bound::Excluded(self.after), Bound::Unbounded),
            _ => (Bound::Excluded(self.after.clamp(&first, &end)), Bound::Included(end.as_str())),
        };
        map.range::<str, _>(bounds).map(|(path, value)| (path.as_str(), value))
    }

    fn has(&self, event: &Event) -> bool {
        (self.namespace.is_empty() || event.key.namespace() == self.namespace) && event.key.path() > self.after
    }
}

/// The default objects and past versions that override the tenant's own slots in a range, by path.
type Overlay<'a> = BTreeMap<&'a str, Option<&'a Arc<Object>>>;

impl State {
    pub(in crate::store) fn list(&self, resource: &str, namespace: &str, stamped: bool) -> Vec<Arc<Object>> {
        self.collect(&Range { resource, namespace, ..Range::default() }, &[], usize::MAX, stamped)
    }

    pub(in crate::store) fn page(&self, range: &Range, most: usize) -> Result<Listing, Compacted> {
        let (undone, revision) = self.since(range)?;
        Ok(Listing { objects: self.collect(range, &undone, most, true), revision })
    }

    pub(in crate::store) fn count(&self, range: &Range) -> Result<usize, Compacted> {
        let (undone, _) = self.since(range)?;
        let own = self.collections.get(range.resource).map_or(0, |own| match (range.namespace, range.after) {
            ("", "") => own.counts.values().sum(),
            (namespace, "") => own.counts.get(namespace).copied().unwrap_or(0),
            _ => range.within(&own.slots).filter(|(_, slot)| slot.object().is_some()).count(),
        });
        let overlay = self.overlay(range, &undone);
        let hidden = overlay.keys().filter_map(|path| self.slot(range.resource, path)?.object());
        Ok(own + overlay.values().flatten().count() - hidden.count())
    }

    /// The events after the range's revision, and that revision.
    fn since(&self, range: &Range) -> Result<(Vec<Arc<Event>>, Revision), Compacted> {
        let revision = range.at.map_or(self.revision, |at| at.min(self.revision));
        Ok((self.events(range.resource, revision, usize::MAX)?.0, revision))
    }

    fn slot(&self, resource: &str, path: &str) -> Option<&Slot> {
        self.collections.get(resource)?.slots.get(path)
    }

    fn overlay<'a>(&'a self, range: &Range, undone: &'a [Arc<Event>]) -> Overlay<'a> {
        let defaults = self.base.collections(range.resource).flat_map(|defaults| range.within(defaults));
        let unchanged = defaults.filter(|(path, _)| self.slot(range.resource, path).is_none());
        let mut overlay: Overlay = unchanged.map(|(path, object)| (path, Some(object))).collect();
        let undone = undone.iter().rev().filter(|event| range.has(event));
        overlay.extend(undone.map(|event| (event.key.path(), event.old.as_ref())));
        overlay
    }

    /// The first objects in a range, as they were before the `undone` events.
    fn collect(&self, range: &Range, undone: &[Arc<Event>], most: usize, stamped: bool) -> Vec<Arc<Object>> {
        let own = self.collections.get(range.resource).into_iter().flat_map(|own| range.within(&own.slots));
        let (mut own, mut overlay) = (own.peekable(), self.overlay(range, undone).into_iter().peekable());
        let merged = std::iter::from_fn(|| {
            let next_own = own.peek().map(|(path, _)| *path);
            match overlay.next_if(|(path, _)| next_own.is_none_or(|own| *path <= own)) {
                Some((path, object)) => {
                    own.next_if(|(hidden, _)| *hidden == path);
                    Some(object)
                }
                None => own.next().map(|(_, slot)| slot.object()),
            }
        });
        merged.flatten().take(most).cloned().map(|object| if stamped { self.own(object) } else { object }).collect()
    }
}
