//! A block of entries as bytes: each field big-endian, and as wide as its table needs.

use bytes::{Buf, BufMut, Bytes};
use keylane_core::{SegmentEntry, Table};

pub fn chunk_name(number: usize) -> String {
    format!("block.{number}")
}

/// The bytes of an entry's key, `until` and `place`.
fn widths(table: Table) -> [usize; 3] {
    match table {
        Table::Ids => [16, 4, 6],
        Table::Outcomes => [8, 6, 2],
    }
}

pub fn encode(table: Table, entries: &[SegmentEntry]) -> Bytes {
    let [key, until, place] = widths(table);
    let mut bytes = Vec::with_capacity(entries.len() * (key + until + place));
    for entry in entries {
        bytes.put_slice(&entry.key.to_be_bytes()[..key]);
        bytes.put_uint(entry.until, until);
        bytes.put_uint(entry.place, place);
    }
    bytes.into()
}

/// `None` if the bytes are no block.
pub fn decode(table: Table, bytes: &[u8]) -> Option<Vec<SegmentEntry>> {
    let [key_bytes, until, place] = widths(table);
    let rows = bytes.chunks_exact(key_bytes + until + place);
    let entry = |mut row: &[u8]| {
        let mut key = [0; 16];
        row.copy_to_slice(&mut key[..key_bytes]);
        SegmentEntry {
            key: u128::from_be_bytes(key),
            until: row.get_uint(until),
            place: row.get_uint(place),
        }
    };
    (rows.remainder().is_empty() && !bytes.is_empty()).then(|| rows.map(entry).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_keeps_its_stored_form() {
        let entry = SegmentEntry { key: 1 << 64, until: 2, place: 3 };
        let ids = b"\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\0\0\0\0\x02\0\0\0\0\0\x03";
        let outcomes = b"\0\0\0\0\0\0\0\x01\0\0\0\0\0\x02\0\x03";
        for (table, bytes) in [(Table::Ids, &ids[..]), (Table::Outcomes, outcomes)] {
            assert_eq!(encode(table, &[entry]), bytes);
            assert_eq!(decode(table, bytes), Some(vec![entry]));
            assert_eq!(decode(table, &bytes[1..]), None);
        }
    }
}
