//! How strictly a kind validates the names of its finalizers.

/// How a kind treats a finalizer name that has no domain and is not one of Kubernetes' own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinalizerNames {
    /// It is refused.
    Qualified,
    /// It draws a warning when it is added, as for custom resources.
    Advised,
    /// The same, in the words that custom resources use.
    Custom,
    Any,
}
