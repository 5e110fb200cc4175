//! An HTTPS client that sends just what it is told to, on one connection.

mod client;
pub mod connection;
mod message;

pub use self::client::{Client, Stream};
pub use self::connection::{Connection, Protocol};
pub use self::message::{Request, Response};
