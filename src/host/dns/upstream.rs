//! Looks up the names that are not the cluster's.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hickory_proto::op::{Message, Query};
use tokio::net::{TcpStream, UdpSocket};

use super::MAX_DATAGRAM_BYTES;
use super::listener::{read_message, write_message};

const TIME_EACH: Duration = Duration::from_secs(2);

pub struct Upstreams(Vec<SocketAddr>);

impl Upstreams {
    /// Uses this machine's name servers if none are `configured`.
    pub fn new(configured: &[SocketAddr]) -> Self {
        if !configured.is_empty() {
            return Self(configured.to_vec());
        }
        let resolver = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        let addresses = resolver.lines().filter_map(|line| {
            line.trim().strip_prefix("nameserver")?.split_whitespace().next()?.parse::<IpAddr>().ok()
        });
        Self(addresses.map(|address| (address, 53).into()).collect())
    }

    /// Returns the reply of the first upstream server that answers.
    pub async fn ask(&self, question: Query) -> Option<Message> {
        let mut query = Message::query();
        query.metadata.recursion_desired = true;
        query.add_query(question);
        for upstream in &self.0 {
            if let Ok(Some(reply)) = tokio::time::timeout(TIME_EACH, exchange(*upstream, &query)).await {
                return Some(reply);
            }
        }
        None
    }
}

async fn exchange(upstream: SocketAddr, query: &Message) -> Option<Message> {
    let any = if upstream.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await.ok()?;
    socket.connect(upstream).await.ok()?;
    socket.send(&query.to_vec().ok()?).await.ok()?;
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    let length = socket.recv(&mut buffer).await.ok()?;
    let mut reply = Message::from_vec(&buffer[..length]).ok()?;
    if reply.metadata.truncation {
        let mut stream = TcpStream::connect(upstream).await.ok()?;
        write_message(&mut stream, query).await?;
        reply = read_message(&mut stream).await?;
    }
    (reply.metadata.id == query.metadata.id && reply.queries == query.queries).then_some(reply)
}
