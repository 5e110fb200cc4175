//! Protobuf's fields as numbers and payloads, with no knowledge of types.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

use crate::schema::decode::DecodeError;

// Field numbers of the small messages that have a JSON form of their own.
pub const RAW: u32 = 1;
pub const QUANTITY_TEXT: u32 = 1;
pub const SECONDS: u32 = 1;
pub const NANOS: u32 = 2;
pub const IS_STRING: u32 = 1;
pub const INT_VALUE: u32 = 2;
pub const STRING_VALUE: u32 = 3;
pub const ENTRY_KEY: u32 = 1;
pub const ENTRY_VALUE: u32 = 2;
pub const WRAPPED_ITEMS: u32 = 1;
/// In the unions of a CRD's schema: one schema or else a list; and a boolean or else one schema.
pub const ONE_SCHEMA: u32 = 1;
pub const MANY: u32 = 2;
pub const ALLOWS: u32 = 1;
pub const ALLOWED_SCHEMA: u32 = 2;

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    Varint(u64),
    Fixed64([u8; 8]),
    Fixed32,
    Bytes(&'a [u8]),
}

impl<'a> Payload<'a> {
    pub fn varint(self) -> Result<u64, DecodeError> {
        if let Self::Varint(value) = self { Ok(value) } else { Err(malformed("wrong wire type for an integer")) }
    }

    pub fn double(self) -> Result<f64, DecodeError> {
        if let Self::Fixed64(bytes) = self {
            Ok(f64::from_le_bytes(bytes))
        } else {
            Err(malformed("wrong wire type for a double"))
        }
    }

    pub fn bytes(self) -> Result<&'a [u8], DecodeError> {
        if let Self::Bytes(bytes) = self {
            Ok(bytes)
        } else {
            Err(malformed("wrong wire type for a string or a message"))
        }
    }

    pub fn text(self) -> Result<String, DecodeError> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }
}

pub fn malformed(problem: impl std::fmt::Display) -> DecodeError {
    DecodeError::new(format!("proto: {problem}"))
}

/// The fields of a message that have not been read yet.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn read(&mut self) -> Result<Option<(u32, Payload<'a>)>, DecodeError> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let (number, wire_type) = decode_key(&mut self.0).map_err(malformed)?;
        let payload = match wire_type {
            WireType::Varint => Payload::Varint(self.read_varint()?),
            WireType::SixtyFourBit => Payload::Fixed64(self.take(8)?.try_into().map_err(malformed)?),
            WireType::ThirtyTwoBit => self.take(4).map(|_| Payload::Fixed32)?,
            WireType::LengthDelimited => {
                let length = self.read_varint()?;
                Payload::Bytes(self.take(length)?)
            }
            WireType::StartGroup | WireType::EndGroup => return Err(malformed("groups are not supported")),
        };
        Ok(Some((number, payload)))
    }

    pub fn read_varint(&mut self) -> Result<u64, DecodeError> {
        decode_varint(&mut self.0).map_err(malformed)
    }

    fn take(&mut self, length: u64) -> Result<&'a [u8], DecodeError> {
        let taken = usize::try_from(length).ok().and_then(|length| self.0.split_off(..length));
        taken.ok_or_else(|| malformed("unexpected EOF"))
    }

    /// The last field with this number.
    pub fn find(mut self, wanted: u32) -> Result<Option<Payload<'a>>, DecodeError> {
        let mut found = None;
        while let Some((number, payload)) = self.read()? {
            if number == wanted {
                found = Some(payload);
            }
        }
        Ok(found)
    }

    pub fn varint(self, number: u32) -> Result<u64, DecodeError> {
        self.find(number)?.map_or(Ok(0), Payload::varint)
    }

    pub fn bytes(self, number: u32) -> Result<&'a [u8], DecodeError> {
        self.find(number)?.map_or(Ok(&[]), Payload::bytes)
    }

    pub fn text(self, number: u32) -> Result<String, DecodeError> {
        Payload::Bytes(self.bytes(number)?).text()
    }
}

#[derive(Default)]
pub struct Writer(Vec<u8>);

impl Writer {
    pub fn after(prefix: &[u8]) -> Self {
        Self(prefix.to_vec())
    }

    pub fn varint(&mut self, number: u32, value: i64) {
        prost::encoding::int64::encode(number, &value, &mut self.0);
    }

    pub fn double(&mut self, number: u32, value: f64) {
        prost::encoding::double::encode(number, &value, &mut self.0);
    }

    pub fn bytes(&mut self, number: u32, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self.announce(number, bytes.len());
        self.0.extend_from_slice(bytes);
    }

    /// Begins a field of so many bytes.
    pub fn announce(&mut self, number: u32, length: usize) {
        encode_key(number, WireType::LengthDelimited, &mut self.0);
        encode_varint(length as u64, &mut self.0);
    }

    /// Writes a nested message in place, then moves its length in front of it.
    pub fn message<T>(&mut self, number: u32, write: impl FnOnce(&mut Self) -> T) -> T {
        encode_key(number, WireType::LengthDelimited, &mut self.0);
        let start = self.0.len();
        let outcome = write(self);
        let end = self.0.len();
        encode_varint((end - start) as u64, &mut self.0);
        let length_size = self.0.len() - end;
        self.0[start..].rotate_right(length_size);
        outcome
    }
}

impl From<Writer> for Vec<u8> {
    fn from(writer: Writer) -> Self {
        writer.0
    }
}
