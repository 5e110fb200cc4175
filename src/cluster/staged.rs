//! A write that is ready to be committed, as the backend sees it.

use std::sync::Arc;

use serde_json::Value;

use super::Warnings;
use crate::kinds::Subresource;
use crate::store::{Change, KeyLock, Object};
use crate::user::User;

/// A write that has passed every check and holds its key's lock.
pub struct Staged {
    pub lock: KeyLock,
    pub user: Arc<User>,
    pub old: Option<Arc<Object>>,
    /// Absent when the object is being removed.
    pub new: Option<Value>,
    pub subresource: Option<Subresource>,
    pub dry_run: bool,
    /// Whether one of Lodger's own controllers makes it.
    pub is_own: bool,
    pub warnings: Arc<Warnings>,
    /// When the client stops waiting.
    pub deadline: Option<tokio::time::Instant>,
    /// Further changes for the same commit.
    pub also: Vec<Change>,
    /// Locks and reservations that are kept until the commit is over.
    pub guards: Vec<Box<dyn Send + Sync>>,
}
