//! As much of HPACK (RFC 7541) as it takes to send requests and to tell a success from a failure.

use std::collections::VecDeque;

const TABLE_BYTES: usize = 4096;
const ENTRY_OVERHEAD: usize = 32;
const FIRST_DYNAMIC: usize = 62;

/// Remembers fields until the table is full, and so never has to evict one.
#[derive(Debug, Default)]
pub struct Encoder {
    entries: Vec<(String, Vec<u8>)>,
    bytes: usize,
}

impl Encoder {
    /// A field that is likely to be sent again.
    pub fn lasting(&mut self, out: &mut Vec<u8>, name: &str, value: &[u8]) {
        let size = name.len() + value.len() + ENTRY_OVERHEAD;
        match self.entries.iter().rev().position(|entry| entry.0 == name && entry.1 == value) {
            Some(age) => put_integer(out, 0x80, 7, FIRST_DYNAMIC + age),
            None if self.bytes + size <= TABLE_BYTES => {
                self.entries.push((name.to_owned(), value.to_vec()));
                self.bytes += size;
                put_literal(out, 0x40, name, value);
            }
            None => Self::passing(out, name, value),
        }
    }

    pub fn passing(out: &mut Vec<u8>, name: &str, value: &[u8]) {
        put_literal(out, 0, name, value);
    }
}

fn put_literal(out: &mut Vec<u8>, form: u8, name: &str, value: &[u8]) {
    out.push(form);
    for text in [name.as_bytes(), value] {
        put_integer(out, 0, 7, text.len());
        out.extend_from_slice(text);
    }
}

fn put_integer(out: &mut Vec<u8>, form: u8, bits: u32, number: usize) {
    let most = (1 << bits) - 1;
    out.push(form | number.min(most) as u8);
    let Some(mut rest) = number.checked_sub(most) else { return };
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Knows of each entry of the server's table only whether its value begins with a 2. It needs no sizes, as a server
/// never names an entry that it has evicted.
#[derive(Debug, Default)]
pub struct Decoder(VecDeque<bool>);

impl Decoder {
    /// Whether the first field of a response, which is its status, is a 2xx. `None` if the block is malformed.
    pub fn is_success(&mut self, mut block: &[u8]) -> Option<bool> {
        let mut first = None;
        while let Some(&form) = block.first() {
            let begins_with_two = match form {
                0x80.. => match take_integer(&mut block, 7)? {
                    // 200, 204 and 206.
                    index @ ..FIRST_DYNAMIC => (8..=10).contains(&index),
                    index => *self.0.get(index - FIRST_DYNAMIC)?,
                },
                0x40.. => {
                    let begins_with_two = take_literal(&mut block, 6)?;
                    self.0.push_front(begins_with_two);
                    self.0.truncate(TABLE_BYTES / ENTRY_OVERHEAD);
                    begins_with_two
                }
                0x20.. => {
                    take_integer(&mut block, 5)?;
                    continue;
                }
                _ => take_literal(&mut block, 4)?,
            };
            first.get_or_insert(begins_with_two);
        }
        first
    }
}

/// Gives whether the value begins with a 2.
fn take_literal(block: &mut &[u8], bits: u32) -> Option<bool> {
    if take_integer(block, bits)? == 0 {
        take_text(block)?;
    }
    take_text(block)
}

fn take_text(block: &mut &[u8]) -> Option<bool> {
    let (is_huffman, length) = (*block.first()? >= 0x80, take_integer(block, 7)?);
    let text = block.split_off(..length)?;
    Some(text.first().is_some_and(|first| if is_huffman { first >> 3 == 0b00010 } else { *first == b'2' }))
}

fn take_integer(block: &mut &[u8], bits: u32) -> Option<usize> {
    let most = (1 << bits) - 1;
    let mut number = usize::from(*block.split_off_first()?) & most;
    if number < most {
        return Some(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        number += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}
