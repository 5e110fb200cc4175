//! The log's contract, which the embedded log and the one on etcd both keep, and etcd's own limits.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use lodger::store::etcd::{self, EtcdSettings, Lease};
use lodger::store::log::{DataFolder, Log, LogError, Note, Selection, SharedLog};
use lodger::store::{Base, Change, CommitError, HistoryLimit, Key, MAX_OBJECT_BYTES, Range, Revision, Store};
use lodger_harness::{Etcd, Scratch};
use rand::distr::{Alphanumeric, SampleString};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use uuid::Uuid;

const HISTORY: HistoryLimit = HistoryLimit { events: 5, bytes: 1 << 30 };

async fn shared(server: &Etcd) -> Arc<dyn Log> {
    let mut settings = EtcdSettings::default();
    (settings.endpoints, settings.lease_seconds) = (vec![server.plain_url()], 600);
    let client = etcd::Etcd::connect(&settings).await.unwrap();
    let lease = Arc::new(ArcSwap::new(Lease::take(&client).await.unwrap()));
    Arc::new(SharedLog::new(client, lease))
}

fn base(tenant: u128) -> Base {
    Base::new(Uuid::from_u128(tenant), jiff::Timestamp::UNIX_EPOCH, Vec::new())
}

async fn open(log: &Arc<dyn Log>, tenant: u128) -> Arc<Store> {
    Store::open(log.clone(), base(tenant), HISTORY).await.unwrap()
}

/// Sets each name to its text, or deletes it, in one commit.
async fn commit(store: &Arc<Store>, texts: &[(String, Option<String>)]) -> Result<(), CommitError> {
    let mut changes = Vec::new();
    for (name, text) in texts {
        let lock = store.lock(&Key::new("things", "", name)).await?;
        let thing = |text| json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": name}, "text": text});
        changes.push(text.as_ref().map_or(Ok(Change::delete(&lock)), |text| Change::put(&lock, &thing(text)))?);
    }
    store.commit(changes).await.map(drop)
}

fn one(name: &str, text: impl Into<String>) -> [(String, Option<String>); 1] {
    [(name.to_owned(), Some(text.into()))]
}

fn contents(store: &Store, at: Option<Revision>) -> Option<BTreeMap<String, String>> {
    let objects = store.snapshot(&Range { resource: "things", at, ..Range::default() }).ok()?.objects;
    let text = |object: &lodger::store::Object| object.view::<Value>().unwrap()["text"].as_str().unwrap().to_owned();
    Some(objects.iter().map(|object| (object.name().to_owned(), text(object))).collect())
}

async fn keeps_the_contract(log: Arc<dyn Log>) {
    reloads_match_a_model(&log).await;
    a_note_holds_until_the_next_write(&log).await;
    only_what_is_selected_is_read_and_counted(&log).await;

    let (old, new) = (open(&log, 2).await, open(&log, 2).await);
    assert!(matches!(commit(&old, &one("a", "old")).await, Err(CommitError::Log(LogError::Fenced))));
    let copy = Store::read_only(log.clone(), base(2), HISTORY.into()).await.unwrap();
    commit(&new, &one("a", "new")).await.unwrap();
    assert_eq!(copy.catch_up().await.unwrap().unwrap().len(), 1);
    assert!(matches!(commit(&copy, &one("a", "copy")).await, Err(CommitError::Log(LogError::NotOwner))));

    let largest = (0..3).map(|n| (format!("large{n}"), Some("x".repeat(MAX_OBJECT_BYTES - 200))));
    let many: Vec<_> = (0..1200).map(|n| (format!("small{n}"), Some(n.to_string()))).chain(largest).collect();
    commit(&new, &many).await.unwrap();
    let reloaded = open(&log, 2).await;
    assert!(
        contents(&reloaded, None).unwrap().len() == many.len() + 1 && contents(&reloaded, None) == contents(&new, None)
    );
    let deletions: Vec<_> = many.into_iter().rev().map(|(name, _)| (name, None)).collect();
    commit(&reloaded, &deletions).await.unwrap();
    reloaded.compact(Instant::now());
    assert_eq!(log.load(Uuid::from_u128(2), Selection::ALL).await.unwrap().records.len(), 1);
    assert_eq!(open(&log, 2).await.revision(), reloaded.revision());
    assert!(copy.catch_up().await.unwrap().is_none(), "the copy has missed deletions");

    open(&log, 2).await.destroy().await.unwrap();
    assert_eq!(open(&log, 2).await.revision(), Revision::BASE);
    assert!(open(&log, 1).await.revision() > Revision::BASE);
}

async fn a_note_holds_until_the_next_write(log: &Arc<dyn Log>) {
    let tenant = Uuid::from_u128(3);
    let listed = async || log.inventory().await.unwrap().remove(&tenant);
    let store = open(log, 3).await;
    assert_eq!(listed().await, None);
    commit(&store, &one("a", "1")).await.unwrap();
    assert_eq!(listed().await, Some(None));
    log.release(tenant, Some(Note { revision: store.revision(), text: "idle".into() })).await.unwrap();
    assert!(matches!(commit(&store, &one("a", "late")).await, Err(CommitError::Log(LogError::Fenced))));
    open(log, 3).await;
    log.release(tenant, None).await.unwrap();
    assert_eq!(listed().await, Some(Some("idle".into())));

    let store = open(log, 3).await;
    commit(&store, &[("a".to_owned(), None)]).await.unwrap();
    store.compact(Instant::now());
    assert!(log.load(tenant, Selection::ALL).await.unwrap().records.is_empty());
    assert_eq!(listed().await, Some(None));
    log.release(tenant, Some(Note { revision: store.revision(), text: "empty".into() })).await.unwrap();
    log.remove(tenant).await.unwrap();
    assert_eq!(listed().await, None);
    commit(&open(log, 3).await, &one("a", "anew")).await.unwrap();
    assert_eq!(listed().await, Some(None));
}

/// Small records come first, so that a page that is sized for them meets the large ones, which have tails in etcd.
async fn only_what_is_selected_is_read_and_counted(log: &Arc<dyn Log>) {
    let (tenant, store, mut rng) = (Uuid::from_u128(4), open(log, 4).await, rand::rngs::StdRng::seed_from_u64(2));
    let text = Alphanumeric.sample_string(&mut rng, MAX_OBJECT_BYTES - 200);
    let small = (0..70).map(|n| (format!("small{n}"), Some(n.to_string())));
    commit(&store, &Vec::from_iter(small.chain((0..9).map(|n| (format!("large{n}"), Some(text.clone()))))))
        .await
        .unwrap();
    assert!(contents(&*open(log, 4).await, None) == contents(&store, None));

    let count = async |selection| {
        let (peeked, loaded) = (log.peek(tenant, selection).await, log.load(tenant, selection).await);
        let [peeked, loaded] = [peeked, loaded].map(|read| read.map(|read| read.records.len()));
        assert_eq!(peeked, loaded);
        loaded
    };
    let bounded = Selection { most_bytes: 100_000, ..Selection::ALL };
    assert_eq!(count(bounded).await, Err(LogError::TooLarge));
    assert_eq!(count(Selection { includes: |key| key.name().starts_with("small"), ..bounded }).await, Ok(70));
    assert_eq!(count(Selection::after(Revision(store.revision().0 - 2))).await, Ok(2));
}

async fn reloads_match_a_model(log: &Arc<dyn Log>) {
    let (mut rng, mut store) = (rand::rngs::StdRng::seed_from_u64(1), open(log, 1).await);
    let mut past = vec![(store.revision(), BTreeMap::new())];
    for n in 0..120 {
        let (name, mut model) = (["a", "b", "c"][rng.random_range(0..3)].to_owned(), past[n].1.clone());
        let text = (model.remove(&name).is_none() || rng.random_bool(0.6)).then(|| n.to_string());
        model.extend(text.clone().map(|text| (name.clone(), text)));
        commit(&store, &[(name, text)]).await.unwrap();
        past.push((store.revision(), model));
        if rng.random_bool(0.2) {
            store = open(log, 1).await;
        }
        for (age, (revision, then)) in past.iter().rev().enumerate().take(8) {
            assert_eq!(
                contents(&store, Some(*revision)).as_ref(),
                (age <= HISTORY.events).then_some(then),
                "write {n}"
            );
        }
    }
}

#[tokio::test]
async fn the_embedded_log_keeps_the_contract() {
    let scratch = Scratch::new("log");
    let (_folder, log) = DataFolder::open(Path::new(&scratch.path("data"))).unwrap();
    keeps_the_contract(Arc::new(log)).await;
}

#[tokio::test]
async fn the_log_on_etcd_keeps_the_contract() {
    let Some(etcd) = Etcd::start(1, &[]) else { return };
    keeps_the_contract(shared(&etcd).await).await;
}

#[tokio::test]
async fn a_tenant_has_one_owner_who_is_fenced_when_its_lease_ends() {
    let Some(etcd) = Etcd::start(1, &[]) else { return };
    let (first, second) = (shared(&etcd).await, shared(&etcd).await);
    let old = open(&first, 1).await;
    commit(&old, &one("a", "1")).await.unwrap();
    assert_eq!(Store::open(second.clone(), base(1), HISTORY).await.err(), Some(LogError::NotOwner));
    assert_eq!(second.remove(Uuid::from_u128(1)).await, Err(LogError::NotOwner));

    // What an owner that died in the middle of a large commit leaves behind.
    let (key, record, _) = etcd.entries("/lodger/records/").remove(0);
    assert_eq!(key, "/lodger/records/00000000-0000-0000-0000-000000000001/0000000000000002");
    etcd.put(&key.replace("0002", "0004"), record);
    etcd.call("lease/revoke", &json!({"ID": etcd.entries("/lodger/owners/")[0].2}));
    let new = open(&second, 1).await;
    assert!(commit(&old, &one("a", "stale")).await.is_err());
    for text in ["2", "3", "4"] {
        assert_eq!(etcd.entries("/lodger/records/").len() as u64, new.revision().0 - 1);
        commit(&new, &one("a", text)).await.unwrap();
    }
}
