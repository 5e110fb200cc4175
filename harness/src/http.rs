//! An HTTPS client that sends just what it is told to, on one connection.

mod client;
mod connection;
mod hpack;
mod message;
mod tls;
mod wire;

pub use self::client::{Client, Stream};
pub use self::connection::{Connection, Protocol};
pub use self::message::{Request, Response};
pub use self::wire::{Part, Wire};
