//! Secondary indexes, and other projections of one resource's objects.
//!
//! A projection is built on first use. Each later use first applies the resource's events since the last, so a commit
//! does no work for it, and a lookup costs what has changed and what it finds.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash, RandomState};
use std::marker::PhantomData;
use std::sync::{Arc, LazyLock};

use compact_str::CompactString;
use parking_lot::Mutex;

use super::{Key, Object, Revision, Store};
use crate::memory::{MemoryCharge, MemoryUse};

/// The memory of one entry of an index, with its share of the tree's spare room.
const ENTRY_BYTES: u64 = 48;

/// A value that follows a resource's objects. It may be dropped at any time, and is then built again.
pub trait Projection: Default + Send + 'static {
    fn insert(&mut self, object: &Object);

    /// Undoes the insertion of this revision of an object.
    fn remove(&mut self, object: &Object);

    fn update(&mut self, old: &Object, new: &Object) {
        self.remove(old);
        self.insert(new);
    }

    /// The memory that is charged to the tenant for it.
    fn bytes(&self) -> u64;
}

/// What an index finds objects by. It is a hash under a secret key, so nobody can make two terms collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(u64);

impl Term {
    pub fn of(value: impl Hash) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(HASHER.hash_one(value))
    }
}

/// The definition of an index.
pub trait Index: 'static {
    /// The terms that find an object. They must depend on nothing but the object, and not on its own UID.
    fn terms(object: &Object) -> Vec<Term>;
}

/// The terms of an index, each with the path of an object that has it.
struct Entries<I> {
    entries: BTreeSet<(Term, Arc<str>)>,
    path_bytes: u64,
    index: PhantomData<fn(I)>,
}

impl<I> Default for Entries<I> {
    fn default() -> Self {
        Self { entries: BTreeSet::new(), path_bytes: 0, index: PhantomData }
    }
}

impl<I> Entries<I> {
    fn paths(&self, term: Term) -> impl Iterator<Item = &Arc<str>> {
        let from_first = self.entries.range((term, Arc::default())..);
        from_first.take_while(move |(own, _)| *own == term).map(|(_, path)| path)
    }
}

impl<I: Index> Projection for Entries<I> {
    fn insert(&mut self, object: &Object) {
        let (terms, path) = (I::terms(object), Arc::<str>::from(object.key().path()));
        self.path_bytes += if terms.is_empty() { 0 } else { path.len() as u64 };
        self.entries.extend(terms.into_iter().map(|term| (term, path.clone())));
    }

    fn remove(&mut self, object: &Object) {
        let (terms, path) = (I::terms(object), Arc::<str>::from(object.key().path()));
        self.path_bytes -= if terms.is_empty() { 0 } else { path.len() as u64 };
        for term in terms {
            self.entries.remove(&(term, path.clone()));
        }
    }

    fn bytes(&self) -> u64 {
        self.entries.len() as u64 * ENTRY_BYTES + self.path_bytes
    }
}

/// A projection, and the revision that it has reached.
struct Follower<P> {
    projection: P,
    /// Absent until it is built, and while it is being changed, so that a panic leaves nothing half done.
    reached: Option<Revision>,
    charge: MemoryCharge,
}

impl<P: Projection> Follower<P> {
    fn catch_up(&mut self, store: &Store, resource: &str) {
        let missed = self.reached.take().and_then(|reached| store.events(resource, reached, usize::MAX).ok());
        let reached = if let Some((events, reached)) = missed {
            let mut changes = BTreeMap::new();
            for event in &events {
                changes.entry(event.key.path()).or_insert((&event.old, &event.new)).1 = &event.new;
            }
            for change in changes.into_values() {
                match change {
                    (Some(old), Some(new)) => self.projection.update(old, new),
                    (Some(old), None) => self.projection.remove(old),
                    (None, Some(new)) => self.projection.insert(new),
                    (None, None) => {}
                }
            }
            reached
        } else {
            let state = store.state.read();
            let (objects, reached) = (state.list(resource, "", false), state.revision());
            drop(state);
            self.projection = P::default();
            objects.iter().for_each(|object| self.projection.insert(object));
            reached
        };
        self.charge.resize(self.projection.bytes());
        self.reached = Some(reached);
    }
}

trait AnyFollower: Any + Send + Sync {
    /// Whether it holds anything, and can catch up from a history that begins after this revision.
    fn is_worth_keeping(&self, oldest: Revision) -> bool;
}

impl<P: Projection> AnyFollower for Mutex<Follower<P>> {
    fn is_worth_keeping(&self, oldest: Revision) -> bool {
        self.try_lock().is_none_or(|own| own.reached >= Some(oldest) && own.projection.bytes() > 0)
    }
}

/// A store's projections, each with its resource.
#[derive(Default)]
pub(super) struct Projections(Vec<(CompactString, Arc<dyn AnyFollower>)>);

impl Projections {
    fn find<P: Projection>(&self, resource: &str) -> Option<Arc<Mutex<Follower<P>>>> {
        let mut all = self.0.iter().filter(|(own, _)| own == resource).map(|(_, follower)| follower);
        let found = all.find(|follower| (&***follower as &dyn Any).is::<Mutex<Follower<P>>>())?;
        (found.clone() as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// Drops those that are empty, or that the history has left behind. `oldest` says where a resource's begins.
    pub(super) fn prune(&mut self, oldest: impl Fn(&str) -> Revision) {
        self.0.retain(|(resource, follower)| follower.is_worth_keeping(oldest(resource)));
        self.0.shrink_to_fit();
    }
}

impl Store {
    /// An index of a resource's objects, which has every change that was committed before this call.
    pub fn index<'a, I: Index>(&'a self, resource: &'a str) -> Indexed<'a, I> {
        Indexed { store: self, resource, follower: self.follower(resource) }
    }

    /// Uses a projection that has every change that was committed before this call. It may keep hints there, as long as
    /// it can do without them.
    pub fn project<P: Projection, T>(&self, resource: &str, read: impl FnOnce(&mut P) -> T) -> T {
        let Some(follower) = self.follower(resource) else { return read(&mut P::default()) };
        let mut follower = follower.lock();
        let (reached, result) = (follower.reached.take(), read(&mut follower.projection));
        follower.reached = reached;
        result
    }

    /// A resource that the tenant does not use has none.
    fn follower<P: Projection>(&self, resource: &str) -> Option<Arc<Mutex<Follower<P>>>> {
        let known = Some(self.state.read()).filter(|state| state.may_have(resource))?.projections.find(resource);
        let follower = known.unwrap_or_else(|| {
            let projections = &mut self.state.write().projections;
            projections.find(resource).unwrap_or_else(|| {
                let charge = self.memory.charge(MemoryUse::State, 0);
                let follower = Arc::new(Mutex::new(Follower { projection: P::default(), reached: None, charge }));
                projections.0.push((resource.into(), follower.clone()));
                follower
            })
        });
        follower.lock().catch_up(self, resource);
        Some(follower)
    }
}

/// Looks objects up in an index. Default objects come in their shared form, as from [`Store::peek`].
pub struct Indexed<'a, I> {
    store: &'a Store,
    resource: &'a str,
    follower: Option<Arc<Mutex<Follower<Entries<I>>>>>,
}

impl<I: Index> Indexed<'_, I> {
    /// The objects that have any of the terms, in key order.
    pub fn get(&self, terms: &[Term]) -> Vec<Arc<Object>> {
        self.find(terms, usize::MAX)
    }

    pub fn first(&self, term: Term) -> Option<Arc<Object>> {
        // The first may have just gone.
        self.find(&[term], 1).pop().or_else(|| self.get(&[term]).into_iter().next())
    }

    pub fn contains(&self, term: Term) -> bool {
        self.count(term, 1) > 0
    }

    /// How many objects have a term. It stops counting at `most`.
    pub fn count(&self, term: Term, most: usize) -> usize {
        self.follower.as_ref().map_or(0, |follower| follower.lock().projection.paths(term).take(most).count())
    }

    fn find(&self, terms: &[Term], most: usize) -> Vec<Arc<Object>> {
        let Some(follower) = self.follower.as_ref().map(|follower| follower.lock()) else { return Vec::new() };
        let mut paths: Vec<_> = terms.iter().flat_map(|term| follower.projection.paths(*term).take(most)).collect();
        if paths.is_empty() {
            return Vec::new();
        }
        paths.sort();
        paths.dedup();
        let (state, reached) = (self.store.state.read(), follower.reached);
        let key = |path: &str| Key { resource: self.resource.into(), path: path.into() };
        let mut objects: Vec<_> = paths.into_iter().filter_map(|path| state.peek(&key(path))).collect();
        drop((state, follower));
        // An object that has changed since the index caught up may have lost its term.
        objects.retain(|own| Some(own.revision()) <= reached || I::terms(own).iter().any(|term| terms.contains(term)));
        objects
    }
}
