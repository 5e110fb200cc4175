//! Puts a reply together from the tenant's zone and the upstream servers.

use std::net::IpAddr;

use hickory_proto::op::{Message, OpCode, Query, ResponseCode};
use hickory_proto::rr::RData;

use super::zone::{self, Found, Zone};
use super::{NameServer, source};
use crate::cluster::Cluster;

const MAX_ALIASES: usize = 8;

pub async fn answer(server: &NameServer, cluster: &Cluster, query: &Message, from: IpAddr) -> Message {
    let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
    (reply.metadata.recursion_desired, reply.metadata.recursion_available) = (query.metadata.recursion_desired, true);
    reply.queries.clone_from(&query.queries);
    let (OpCode::Query, [question]) = (query.metadata.op_code, query.queries.as_slice()) else {
        reply.metadata.response_code = ResponseCode::NotImp;
        return reply;
    };
    let zone = Zone { store: &cluster.store, asker: source::asker(server, cluster, question, from).await };
    let mut question = question.clone();
    for _ in 0..MAX_ALIASES {
        let (records, extra) = match zone.find(&question) {
            Found::Records { answers, additional } => (answers, additional),
            Found::NoSuchName => {
                reply.metadata.response_code = ResponseCode::NXDomain;
                Default::default()
            }
            Found::Elsewhere => {
                match ask_upstream(server, cluster, question).await {
                    None => reply.metadata.response_code = ResponseCode::ServFail,
                    Some(outside) if outside.answers.iter().any(zone::points_into_a_cluster) => {
                        reply.metadata.response_code = ResponseCode::NXDomain;
                    }
                    Some(outside) => {
                        reply.metadata.response_code = outside.metadata.response_code;
                        reply.answers.extend(outside.answers);
                        reply.authorities = outside.authorities;
                    }
                }
                return reply;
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
    reply
}

async fn ask_upstream(server: &NameServer, cluster: &Cluster, question: Query) -> Option<Message> {
    let share = server.share(cluster.uid);
    if let Some(known) = share.cache.get(&question) {
        return Some(known);
    }
    let _permit = share.upstream_queries.try_acquire().ok()?;
    let reply = server.upstreams.ask(question.clone()).await?;
    share.cache.put(question, &reply);
    Some(reply)
}
