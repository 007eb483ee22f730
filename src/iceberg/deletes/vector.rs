//! Deletion vectors, and the Puffin files that hold them ("deletion-vector-v1" in Puffin's spec).

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use iceberg::spec::BlobMetadata;
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::error::Result;
use crate::iceberg::puffin;

const VECTOR_MAGIC: &[u8] = &[0xd1, 0xd3, 0x39, 0x64];
/// The field id of `_pos`.
const POSITION_ID: i32 = 2147483645;

pub fn decode(blob: &[u8]) -> Result<RoaringTreemap> {
    let framed = blob
        .split_first_chunk()
        .and_then(|(length, rest)| Some((length, rest.split_last_chunk()?)));
    let Some((length, (body, checksum))) = framed else {
        bail!(Corrupt, "a deletion vector is cut short")
    };
    if u32::from_be_bytes(*length) as usize != body.len()
        || crc32fast::hash(body) != u32::from_be_bytes(*checksum)
    {
        bail!(Corrupt, "a deletion vector fails its length or checksum");
    }
    let bitmap =
        body.strip_prefix(VECTOR_MAGIC).ok_or_else(|| err!(Corrupt, "not a deletion vector"))?;
    read_bitmaps(bitmap).map_err(|error| err!(Corrupt, "bad deletion vector: {error}"))
}

/// The library's own reader lets a repeated key replace the first, which would bring rows back.
fn read_bitmaps(mut bytes: &[u8]) -> io::Result<RoaringTreemap> {
    let (mut bitmaps, mut last) = (Vec::new(), -1);
    for _ in 0..bytes.try_get_u64_le()? {
        let key = bytes.try_get_i32_le()?;
        if key <= std::mem::replace(&mut last, key) {
            return Err(io::Error::other("its keys are negative or out of order"));
        }
        let bitmap = RoaringBitmap::deserialize_from(&mut bytes)?;
        // Java writes one for each key up to the highest.
        if !bitmap.is_empty() {
            bitmaps.push((key.cast_unsigned(), bitmap));
        }
    }
    if !bytes.is_empty() {
        return Err(io::Error::other("it goes on after its last bitmap"));
    }
    Ok(RoaringTreemap::from_bitmaps(bitmaps))
}

/// A Puffin file that holds one data file's vector, and where in it the vector is.
pub fn puffin_file(data_file: &str, positions: &RoaringTreemap) -> Result<(Bytes, Range<usize>)> {
    let mut body = VECTOR_MAGIC.to_vec();
    positions.serialize_into(&mut body)?;
    let mut blob = Vec::new();
    blob.put_u32(body.len() as u32);
    blob.put_slice(&body);
    blob.put_u32(crc32fast::hash(&body));
    let properties =
        [("referenced-data-file", data_file.into()), ("cardinality", positions.len().to_string())];
    let metadata = BlobMetadata {
        r#type: "deletion-vector-v1".into(),
        snapshot_id: -1,
        sequence_number: -1,
        fields: vec![POSITION_ID],
        properties: properties.map(|(key, value)| (key.into(), value)).into(),
    };
    let mut file = puffin::write(&[(metadata, blob)])?;
    Ok((file.bytes, file.blobs.swap_remove(0)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz;

    /// With a true length and checksum.
    fn framed(bitmaps: &[u8]) -> Vec<u8> {
        let body = [VECTOR_MAGIC, bitmaps].concat();
        let [length, checksum] = [body.len() as u32, crc32fast::hash(&body)].map(u32::to_be_bytes);
        [&length[..], &body[..], &checksum[..]].concat()
    }

    fn serialized(positions: &RoaringTreemap) -> Vec<u8> {
        let mut bytes = Vec::new();
        positions.serialize_into(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_mutant_vector_is_refused_or_encodes_to_the_same_set() {
        let sparse: RoaringTreemap = [0, 5, 70_000, 1 << 32, 1 << 40].into_iter().collect();
        let dense: RoaringTreemap = (0..4100u64).map(|at| at * 3).collect();
        let mut runs: RoaringTreemap =
            (10..500u64).chain(65_000..66_000).chain([1 << 33]).collect();
        runs.optimize();
        let samples = [sparse, dense, runs, RoaringTreemap::new()].map(|it| ((), serialized(&it)));
        fuzz::bytes(2000, &samples, |(), bitmaps| {
            let positions = decode(&framed(bitmaps))?;
            assert!(positions.max().is_none_or(|last| i64::try_from(last).is_ok()));
            let (file, range) = puffin_file("a.parquet", &positions).unwrap();
            assert_eq!(decode(&file[range]).unwrap(), positions);
            Ok(())
        });
    }

    #[test]
    fn a_key_that_comes_twice_is_refused() {
        let once = serialized(&RoaringTreemap::from_iter([7u64]));
        let twice = [&2u64.to_le_bytes()[..], &once[8..], &once[8..]].concat();
        assert!(decode(&framed(&once)).is_ok() && decode(&framed(&twice)).is_err());
    }

    #[test]
    fn a_vector_reads_back_and_any_damage_is_noticed() {
        let positions: RoaringTreemap = [0, 5, 70_000, 1 << 40].into_iter().collect();
        let (file, range) = puffin_file("a.parquet", &positions).unwrap();
        let blob = file[range].to_vec();
        assert_eq!(decode(&blob).unwrap(), positions);
        for at in 0..blob.len() {
            let mut damaged = blob.clone();
            damaged[at] ^= 1;
            assert!(decode(&damaged).is_err() && decode(&blob[..at]).is_err());
        }
    }
}
