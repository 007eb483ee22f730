//! Delete blocks from before Hudi 0.14, which hold an array of Java objects in Kryo 4's encoding.
//!
//! An object is its class, a mark that says whether it is new or an earlier one again, and then its
//! fields in the order of their names. A class is a small number, or a name that is spelled once.

use bytes::Buf;

use super::records::Ordering;
use crate::iceberg::value::Value;

const BY_NAME: u64 = 1;
const NEW: u64 = 1;
/// For each byte of a block, how many its mentions of earlier strings may stand for. A record takes
/// ten or more, and mentions its partition's path.
const MAX_GROWTH: usize = 256;

struct Reader<'a> {
    bytes: &'a [u8],
    classes: Vec<String>,
    /// Each object so far, if it is a string.
    objects: Vec<Option<String>>,
    /// The bytes that such mentions may yet stand for.
    room: usize,
}

/// `None` if the bytes are anything but delete records whose ordering values are numbers or strings.
pub fn deletes(bytes: &[u8]) -> Option<Vec<(String, Ordering)>> {
    let mut reader = Reader {
        bytes,
        classes: Vec::new(),
        objects: Vec::new(),
        room: bytes.len().saturating_mul(MAX_GROWTH),
    };
    reader.begin("[Lorg.apache.hudi.common.model.DeleteRecord;")?;
    let deletes = (1..reader.number()?).map(|_| {
        reader.begin("org.apache.hudi.common.model.DeleteRecord")?;
        reader.begin("org.apache.hudi.common.model.HoodieKey")?;
        let (_partition, key) = (reader.string()?, reader.string()??);
        Some((key, reader.ordering()?))
    });
    deletes.collect::<Option<_>>().filter(|_| reader.bytes.is_empty())
}

impl Reader<'_> {
    /// Seven bits a byte, the lowest first. A ninth byte has eight.
    fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.bytes.try_get_u8().ok()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        Some(number | u64::from(self.bytes.try_get_u8().ok()?) << 56)
    }

    fn signed(&mut self) -> Option<i64> {
        let zigzag = self.number()?;
        Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    /// Short ASCII ends with a marked byte. Other text has a marked count of its UTF-16 units, and
    /// then each unit as UTF-8 would code it.
    fn text(&mut self) -> Option<String> {
        let first = *self.bytes.first()?;
        if first < 0x80 {
            let last = self.bytes.iter().position(|byte| *byte >= 0x80)?;
            return Some(
                self.bytes.split_off(..=last)?.iter().map(|it| char::from(it & 0x7f)).collect(),
            );
        }
        self.bytes.advance(1);
        let high = if first & 0x40 == 0 { 0 } else { self.number()? };
        let units = (1..high << 6 | u64::from(first & 0x3f)).map(|_| {
            let lead = self.bytes.try_get_u8().ok()?;
            let more = lead.leading_ones().saturating_sub(1) as usize;
            let start = u16::from(lead) & 0x7f >> more;
            Some(
                self.bytes
                    .split_off(..more)?
                    .iter()
                    .fold(start, |unit, it| unit << 6 | u16::from(it & 0x3f)),
            )
        });
        String::from_utf16(&units.collect::<Option<Vec<_>>>()?).ok()
    }

    /// Takes the start of a new object of this class.
    fn begin(&mut self, class: &str) -> Option<()> {
        (self.number()? == BY_NAME).then_some(())?;
        let at = usize::try_from(self.number()?).ok()?;
        if at == self.classes.len() {
            let name = self.text()?;
            self.classes.push(name);
        }
        self.objects.push(None);
        (self.classes.get(at)? == class && self.number()? == NEW).then_some(())
    }

    /// The inner `None` is a null.
    fn string(&mut self) -> Option<Option<String>> {
        Some(match self.number()? {
            0 => None,
            NEW => {
                let text = Some(self.text()?);
                self.objects.push(text.clone());
                text
            }
            earlier => {
                let text = self.objects.get(usize::try_from(earlier - 2).ok()?)?.as_ref()?;
                self.room = self.room.checked_sub(text.len())?;
                Some(text.clone())
            }
        })
    }

    fn ordering(&mut self) -> Option<Ordering> {
        let value = match self.number()? {
            0 => return Some(Ordering::Always),
            2 => match self.signed()? {
                0 => return Some(Ordering::Always),
                int => Value::Int(int),
            },
            3 => Value::bytes(self.string()??),
            4 => Value::float(self.bytes.try_get_f32().ok()?.into()),
            9 => return self.signed().map(Ordering::Long),
            10 => Value::float(self.bytes.try_get_f64().ok()?),
            _ => return None,
        };
        Some(Ordering::Value(value.into()))
    }
}
