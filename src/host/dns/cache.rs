//! Recent answers about names outside the cluster.

use std::collections::{HashMap, VecDeque};

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{RData, Record};
use parking_lot::Mutex;
use tokio::time::Instant;

/// As in CoreDNS's usual configuration.
const MAX_SECONDS: u32 = 30;
const MAX_BYTES: usize = 256 << 10;
/// About what an entry takes beside its reply.
const ENTRY_BYTES: usize = 512;

#[derive(Default)]
pub struct AnswerCache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_question: HashMap<Query, Entry>,
    /// Oldest first, with when each was stored and what it takes.
    order: VecDeque<(Query, Instant, usize)>,
    bytes: usize,
}

struct Entry {
    reply: Vec<u8>,
    stored: Instant,
    seconds: u32,
}

impl AnswerCache {
    /// Returns a cached reply, with the remaining time as the TTL of its records.
    pub fn get(&self, question: &Query) -> Option<Message> {
        let entries = self.0.lock();
        let Entry { reply, stored, seconds } = entries.by_question.get(question)?;
        let left = seconds.checked_sub(stored.elapsed().as_secs().try_into().ok()?).filter(|left| *left > 0)?;
        let mut reply = Message::from_vec(reply).ok()?;
        reply.answers.iter_mut().chain(&mut reply.authorities).for_each(|record| record.ttl = left);
        Some(reply)
    }

    pub fn put(&self, question: Query, reply: &Message) {
        let Some((seconds, reply)) = lifetime(reply).zip(reply.to_vec().ok()) else { return };
        let (mut entries, stored, size) = (self.0.lock(), Instant::now(), reply.len() + ENTRY_BYTES);
        entries.bytes += size;
        entries.order.push_back((question.clone(), stored, size));
        entries.by_question.insert(question, Entry { reply, stored, seconds });
        let Entries { by_question, order, bytes } = &mut *entries;
        while let Some((question, stored, size)) =
            order.pop_front_if(|(_, stored, _)| *bytes > MAX_BYTES || stored.elapsed().as_secs() >= MAX_SECONDS.into())
        {
            *bytes -= size;
            if by_question.get(&question).is_some_and(|entry| entry.stored == stored) {
                by_question.remove(&question);
            }
        }
    }
}

/// How long a reply may be kept. One with no records says so in its zone's SOA record.
fn lifetime(reply: &Message) -> Option<u32> {
    let of = |record: &Record| match &record.data {
        RData::SOA(zone) => zone.minimum.min(record.ttl),
        _ => record.ttl,
    };
    let is_definite = matches!(reply.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain);
    let least = reply.answers.iter().chain(&reply.authorities).map(of).min()?;
    (is_definite && least > 0).then_some(least.min(MAX_SECONDS))
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;
    use std::time::Duration;

    use hickory_proto::rr::RecordType;

    use super::*;

    fn exchange(name: &str, ttl: u32) -> (Query, Message) {
        let (question, mut reply) =
            (Query::query(name.parse().unwrap(), RecordType::A), Message::query().into_response());
        reply.answers.push(Record::from_rdata(question.name.clone(), ttl, IpAddr::from([192, 0, 2, 1]).into()));
        (question, reply)
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_lasts_as_long_as_it_says_and_no_more_than_half_a_minute() {
        let (cache, all) = (AnswerCache::default(), [("a.test.", 0), ("b.test.", 10), ("c.test.", 3600)]);
        let all = all.map(|(name, ttl)| exchange(name, ttl));
        all.iter().for_each(|(question, reply)| cache.put(question.clone(), reply));
        for (wait, expected) in [(4, [None, Some(6), Some(26)]), (6, [None, None, Some(20)]), (20, [None; 3])] {
            tokio::time::advance(Duration::from_secs(wait)).await;
            assert_eq!(
                all.each_ref().map(|(question, _)| cache.get(question).map(|reply| reply.answers[0].ttl)),
                expected
            );
        }
    }

    #[test]
    fn the_oldest_answers_make_room() {
        let cache = AnswerCache::default();
        let all: Vec<_> = (0..2000).map(|number| exchange(&format!("n{number}.test."), 30)).collect();
        all.iter().for_each(|(question, reply)| cache.put(question.clone(), reply));
        assert!(cache.get(&all[0].0).is_none() && cache.get(&all[1999].0).is_some());
        assert!(cache.0.lock().by_question.len() <= MAX_BYTES / ENTRY_BYTES);
    }
}
