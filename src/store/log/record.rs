//! A record's bytes: a CRC-32 of the rest, the resource and the path (each after a two-byte length), then the object's
//! JSON, or nothing for a deletion. Numbers are big-endian.

use bytes::{BufMut, Bytes};

use super::Record;
use crate::store::{Key, Revision};

impl Record {
    /// Replaces the contents of `out`. Fails only for a key that is too long to be a valid name.
    pub fn encode(&self, out: &mut Vec<u8>) -> Option<()> {
        out.clear();
        out.put_u32(0);
        for part in [&self.key.resource, &self.key.path] {
            out.put_u16(part.len().try_into().ok()?);
            out.put_slice(part.as_bytes());
        }
        out.put_slice(self.json.as_deref().unwrap_or_default());
        let checksum = crc32fast::hash(&out[4..]);
        out[..4].copy_from_slice(&checksum.to_be_bytes());
        Some(())
    }

    pub fn decode(revision: Revision, bytes: &[u8]) -> Option<Self> {
        let (checksum, rest) = bytes.split_first_chunk()?;
        if u32::from_be_bytes(*checksum) != crc32fast::hash(rest) {
            return None;
        }
        let (resource, rest) = text(rest)?;
        let (path, json) = text(rest)?;
        let key = Key { resource: resource.into(), path: path.into() };
        Some(Self { revision, key, json: (!json.is_empty()).then(|| Bytes::copy_from_slice(json)) })
    }
}

fn text(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (text, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
    Some((str::from_utf8(text).ok()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_fixed_and_any_flipped_bit_is_noticed() {
        let record = Record { revision: Revision(7), key: Key::new("pods", "a", "b"), json: Some("{}".into()) };
        let mut bytes = Vec::new();
        record.encode(&mut bytes).unwrap();
        assert_eq!(&bytes[4..], b"\0\x04pods\0\x03a/b{}");
        assert_eq!(Record::decode(Revision(7), &bytes), Some(record));
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(Record::decode(Revision(7), &damaged), None);
        }
    }
}
