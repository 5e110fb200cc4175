//! Damage to any page of the log is either harmless or reported.

use bytes::Bytes;
use uuid::Uuid;

use super::*;
use crate::store::log::{Batch, Log, Record, Selection};
use crate::store::{Key, Revision};

const PAGE: usize = 4096;

async fn append(log: &EmbeddedLog, record: Record) {
    let epoch = log.load(Uuid::max(), Selection::after(record.revision)).await.unwrap().epoch;
    let (done, outcome) = tokio::sync::oneshot::channel();
    let batch = Batch { tenant: Uuid::max(), epoch, records: vec![record], compaction: None };
    log.append(batch, Box::new(move |result| drop(done.send(result))));
    outcome.await.unwrap().unwrap();
}

fn image(folder: &Path) -> [(&'static str, Vec<u8>); 3] {
    [LOG_FILE, FORMAT_FILE, RECEIPT_FILE].map(|name| (name, fs::read(folder.join(name)).unwrap()))
}

#[tokio::test]
async fn no_damage_is_silently_rolled_back() {
    let original = tempfile::tempdir().unwrap();
    let (_folder, log) = DataFolder::open(original.path()).unwrap();
    let record = |n| Record {
        revision: Revision(n),
        key: Key::new("things", "", &n.to_string()),
        json: Some(Bytes::from(vec![b'x'; 1500])),
    };
    let records: Vec<_> = (1..=6).map(record).collect();
    for record in &records {
        append(&log, record.clone()).await;
    }
    let killed = image(original.path());
    log.close().await;
    for image in [killed, image(original.path())] {
        let bytes = &image[0].1;
        let used_pages = (PAGE..bytes.len()).step_by(PAGE).filter(|at| bytes[*at] != 0);
        // In the first page: the flags, then the layout, then each of the two commit slots.
        let places = [9, 13, 80, 208].into_iter().chain(used_pages.flat_map(|at| [at, at + 20, at + 40]));
        let mut refused = 0;
        for at in places {
            let (copy, mut image) = (tempfile::tempdir().unwrap(), image.clone());
            image[0].1[at] ^= 1;
            image.iter().for_each(|(name, bytes)| fs::write(copy.path().join(name), bytes).unwrap());
            match DataFolder::open(copy.path()) {
                Ok((_folder, log)) => {
                    match log.load(Uuid::max(), Selection::ALL).await {
                        Ok(loaded) => assert!(loaded.records == records, "byte {at}"),
                        Err(error) => assert!(matches!(error, LogError::Damaged(_)), "byte {at}: {error}"),
                    }
                    log.close().await;
                }
                Err(error) => {
                    assert!(matches!(error, FolderError::Damaged(..)), "byte {at}: {error}");
                    refused += 1;
                }
            }
        }
        assert!(refused > 0);
    }
}

#[tokio::test]
async fn a_damaged_record_fails_only_its_tenant_which_can_be_removed() {
    let folder = tempfile::tempdir().unwrap();
    let (held, log) = DataFolder::open(folder.path()).unwrap();
    let record = Record { revision: Revision(2), key: Key::new("things", "", "a"), json: Some("the-mark".into()) };
    append(&log, record.clone()).await;
    let (sound, records) = (Uuid::from_u128(1), vec![Record { json: Some("{}".into()), ..record }]);
    let epoch = log.load(sound, Selection::ALL).await.unwrap().epoch;
    log.append(Batch { tenant: sound, epoch, records: records.clone(), compaction: None }, Box::new(drop));
    log.close().await;
    drop(held);
    let mut bytes = fs::read(folder.path().join(LOG_FILE)).unwrap();
    while let Some(at) = bytes.windows(8).position(|window| window == b"the-mark") {
        bytes[at] ^= 1;
    }
    fs::write(folder.path().join(LOG_FILE), bytes).unwrap();

    let (_held, log) = DataFolder::open(folder.path()).unwrap();
    assert!(matches!(log.load(Uuid::max(), Selection::ALL).await, Err(LogError::Damaged(_))));
    assert_eq!(log.load(sound, Selection::ALL).await.unwrap().records, records);
    log.remove(Uuid::max()).await.unwrap();
    assert_eq!(log.load(Uuid::max(), Selection::ALL).await.unwrap().records, []);
}
