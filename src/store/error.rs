//! The errors of the log and of commits.

use super::MAX_OBJECT_BYTES;

/// A failure of the log. After an append fails with any of these, its outcome is unknown until the tenant is loaded
/// again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    #[error("the server's storage is full; writes resume when there is room")]
    Full,
    #[error("the log could not be written: {0}")]
    Failed(String),
    #[error("the write was not made, because one just before it failed")]
    Fenced,
    #[error("the log is damaged: {0}")]
    Damaged(String),
    #[error("{0}")]
    Sealed(String),
    #[error("the tenant is moving to another replica")]
    NotOwner,
    #[error("etcd is unavailable: {0}")]
    Unavailable(String),
    #[error("the tenant is larger than the memory that was set aside to load it")]
    TooLarge,
    #[error("the server is shutting down")]
    Closed,
}

#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    #[error("the object is {0} bytes long, and the limit is {MAX_OBJECT_BYTES}")]
    TooLarge(usize),
    #[error("the object cannot be stored: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("the tenant has been deleted")]
    Destroyed,
    #[error(transparent)]
    Log(#[from] LogError),
}
