//! The types of Kubernetes objects, and the operations on them: codecs, patches, selectors, validation and CEL.

pub mod catalog;
pub mod cel;
pub mod decode;
pub mod field;
pub mod formats;
pub mod jsonpath;
pub mod managed;
pub mod names;
pub mod openapi;
pub mod patch;
pub mod pattern;
pub mod protobuf;
pub mod quantity;
pub mod selector;
pub mod structural;
pub mod types;
