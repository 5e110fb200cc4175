//! The name server of all tenants' pods. A query has no credential: its tenant is that of the live pod to which the
//! host gave its source address.

mod upstream;
mod zone;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::RData;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use self::upstream::Upstreams;
use self::zone::{Found, Zone};
use super::Host;
use crate::replicas::{Errand, Place};

/// Unless the operator names a port, it is this far above the gateway's.
const PORT_OFFSET: u16 = 10;
/// A pod can ask before the kubelet has reported its address. Resolvers try again after five seconds.
const HOLD_TIME: Duration = Duration::from_millis(4500);
/// While a pod's tenant moves between replicas.
const RETRY_INTERVAL: Duration = Duration::from_millis(25);
const IDLE_TIME: Duration = Duration::from_secs(10);
/// Queries and connections at once from known pods, and as many again from others. More are dropped.
const MOST_AT_ONCE: usize = 2048;
const MAX_DATAGRAM_BYTES: usize = 4096;
const MAX_ALIASES: usize = 8;

pub struct Sockets {
    udp: UdpSocket,
    tcp: TcpListener,
    pub address: SocketAddr,
}

pub struct Server {
    host: Arc<Host>,
    upstreams: Upstreams,
    udp: UdpSocket,
    warned_of_nat: AtomicBool,
}

impl Sockets {
    async fn at(address: IpAddr, port: u16) -> std::io::Result<Self> {
        let tcp = TcpListener::bind((address, port)).await?;
        let address = tcp.local_addr()?;
        Ok(Self { udp: UdpSocket::bind(address).await?, tcp, address })
    }

    pub async fn bind(gateway: SocketAddr, port: Option<u16>) -> anyhow::Result<Self> {
        let bound = match Self::at(gateway.ip(), port.unwrap_or(gateway.port().wrapping_add(PORT_OFFSET))).await {
            Err(_) if port.is_none() => Self::at(gateway.ip(), 0).await,
            other => other,
        };
        bound.with_context(|| format!("cannot serve DNS on {}; set host.dnsPort to a free port", gateway.ip()))
    }

    /// On the next port that is free.
    pub async fn bind_after(taken: SocketAddr) -> anyhow::Result<Self> {
        for port in (taken.port()..=u16::MAX).skip(1) {
            if let Ok(sockets) = Self::at(taken.ip(), port).await {
                return Ok(sockets);
            }
        }
        Self::at(taken.ip(), 0).await.with_context(|| format!("cannot serve DNS on {}", taken.ip()))
    }

    pub async fn serve(self, host: Arc<Host>) {
        let server = Arc::new(Server {
            upstreams: Upstreams::new(&host.settings.dns_upstreams),
            host,
            udp: self.udp,
            warned_of_nat: AtomicBool::new(false),
        });
        let _ = server.host.resolver.set(Arc::downgrade(&server));
        let room = [(); 2].map(|()| Arc::new(Semaphore::new(MOST_AT_ONCE)));
        let admit = |from: SocketAddr| {
            room[usize::from(server.host.directory.labelled(from.ip()).is_some())].clone().try_acquire_owned().ok()
        };
        let (mut buffer, mut tasks) = (vec![0; MAX_DATAGRAM_BYTES], JoinSet::new());
        loop {
            tokio::select! {
                Ok((length, from)) = server.udp.recv_from(&mut buffer) => if let Some(permit) = admit(from) {
                    let (server, query) = (server.clone(), buffer[..length].to_vec());
                    tasks.spawn(async move { (server.datagram(&query, from).await, permit).0 });
                },
                Ok((stream, from)) = self.tcp.accept() => if let Some(permit) = admit(from) {
                    let server = server.clone();
                    tasks.spawn(async move { (server.connection(stream, from.ip()).await, permit).0 });
                },
                Some(_) = tasks.join_next() => {}
                else => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl Host {
    /// Answers a query that another replica got.
    pub async fn resolve(&self, query: &[u8], from: IpAddr) -> Option<Vec<u8>> {
        let server = self.resolver.get()?.upgrade()?;
        server.answer_here(&Message::from_vec(query).ok()?, from).await?.to_vec().ok()
    }
}

impl Server {
    async fn datagram(&self, query: &[u8], from: SocketAddr) -> Option<()> {
        let query = Message::from_vec(query).ok()?;
        let reply = self.answer(&query, from.ip()).await?;
        let whole = reply.to_vec().ok()?;
        let bytes = if whole.len() > query.max_payload().into() { reply.truncate().to_vec().ok()? } else { whole };
        self.udp.send_to(&bytes, from).await.ok().map(drop)
    }

    async fn connection(&self, mut stream: TcpStream, from: IpAddr) -> Option<()> {
        loop {
            let query = tokio::time::timeout(IDLE_TIME, read_message(&mut stream)).await.ok()??;
            let reply = self.answer(&query, from).await?;
            tokio::time::timeout(IDLE_TIME, write_message(&mut stream, &reply)).await.ok()??;
        }
    }

    /// A stranger gets no answer at all, as "no such name" would be remembered.
    async fn answer(&self, query: &Message, from: IpAddr) -> Option<Message> {
        let (address, until) = (from.to_canonical(), Instant::now() + HOLD_TIME);
        while Instant::now() < until {
            let arrival = self.host.directory.arrival.notified();
            if let Some(reply) = self.answer_here(query, address).await {
                return Some(reply);
            }
            let owner = self.host.replicas.as_ref().zip(self.host.directory.labelled(address));
            if let Some(Place::At(link)) = owner.map(|(replicas, tenant)| replicas.place(tenant)) {
                let errand =
                    Errand::Resolve { host: self.host.name.clone(), from: address, query: query.to_vec().ok()? };
                if let Ok(Ok(Some(reply))) = timeout_at(until, link.ask::<Option<Vec<u8>>>(&errand)).await {
                    return Message::from_vec(&reply).ok();
                }
            }
            let _ = timeout_at(if owner.is_some() { Instant::now() + RETRY_INTERVAL } else { until }, arrival).await;
        }
        if self.host.directory.is_node(address) && !self.warned_of_nat.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "DNS queries come from the node {address} and not from a pod, so they cannot be answered; exempt \
                 --advertise-address from the host's source NAT (masquerading)"
            );
        }
        None
    }

    /// Gives nothing unless the pod's tenant is this process's.
    async fn answer_here(&self, query: &Message, from: IpAddr) -> Option<Message> {
        let (cluster, pod) = self.host.directory.resident(from).filter(|(cluster, _)| cluster.store.is_held())?;
        let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
        (reply.metadata.recursion_desired, reply.metadata.recursion_available) =
            (query.metadata.recursion_desired, true);
        reply.queries.clone_from(&query.queries);
        let (OpCode::Query, [question]) = (query.metadata.op_code, query.queries.as_slice()) else {
            reply.metadata.response_code = ResponseCode::NotImp;
            return Some(reply);
        };
        let zone = Zone { store: &cluster.store, asker: &pod, asker_address: from };
        let mut question = question.clone();
        for _ in 0..MAX_ALIASES {
            let (records, extra) = match zone.find(&question) {
                Found::Records { answers, additional } => (answers, additional),
                Found::NoSuchName => {
                    reply.metadata.response_code = ResponseCode::NXDomain;
                    Default::default()
                }
                Found::Elsewhere => {
                    let outside = self.upstreams.ask(question).await;
                    reply.metadata.response_code =
                        outside.as_ref().map_or(ResponseCode::ServFail, |outside| outside.metadata.response_code);
                    if outside.as_ref().is_some_and(|outside| outside.answers.iter().any(zone::points_into_a_cluster)) {
                        reply.metadata.response_code = ResponseCode::NXDomain;
                    } else if let Some(outside) = outside {
                        reply.answers.extend(outside.answers);
                        reply.authorities = outside.authorities;
                    }
                    return Some(reply);
                }
            };
            reply.metadata.authoritative = true;
            let alias = match records.as_slice() {
                [only]
                    if only.record_type() != question.query_type
                        && let RData::CNAME(alias) = &only.data =>
                {
                    Some(alias.0.clone())
                }
                _ => None,
            };
            reply.authorities.extend(records.is_empty().then(zone::authority).flatten());
            reply.answers.extend(records);
            reply.additionals = extra;
            match alias {
                Some(alias) => question.name = alias,
                None => break,
            }
        }
        Some(reply)
    }
}

async fn read_message(stream: &mut TcpStream) -> Option<Message> {
    let mut bytes = vec![0; stream.read_u16().await.ok()?.into()];
    stream.read_exact(&mut bytes).await.ok()?;
    Message::from_vec(&bytes).ok()
}

async fn write_message(stream: &mut TcpStream, message: &Message) -> Option<()> {
    let bytes = message.to_vec().ok()?;
    stream.write_all(&[&u16::try_from(bytes.len()).ok()?.to_be_bytes(), bytes.as_slice()].concat()).await.ok()
}
