//! Avro's binary encoding, below any schema ("Encodings" in Avro's spec).

/// Bytes that are yet to be read. Each method gives `None` if they are not what it expects.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    /// As in Java, the last byte's bits beyond 64 are dropped. Some tables have snapshot ids so large.
    pub fn long(&mut self) -> Option<i64> {
        let last = self.0.iter().take(10).position(|byte| *byte < 0x80)?;
        let groups = self.0.split_off(..=last)?.iter().rev();
        let zigzag = groups.fold(0u64, |high, byte| high << 7 | u64::from(byte & 0x7f));
        Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    pub fn index(&mut self) -> Option<usize> {
        self.long()?.try_into().ok()
    }

    pub fn boolean(&mut self) -> Option<bool> {
        self.0.split_off_first().filter(|byte| **byte <= 1).map(|byte| *byte == 1)
    }

    pub fn bytes(&mut self, fixed: Option<usize>) -> Option<&'a [u8]> {
        let length = fixed.or_else(|| self.index())?;
        self.0.split_off(..length)
    }

    pub fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes(None)?).ok()
    }

    /// Calls `item` for each item of an array or a map. Only its `None` cuts a false count short.
    pub fn each(&mut self, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        while let count = self.long()?
            && count != 0
        {
            // A negative count is followed by the size of its items.
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                item(self)?;
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_has_at_most_ten_bytes_of_which_64_bits_count() {
        let long = |last: &[u8]| Input(&[&[0xff; 9], last].concat()).long();
        assert_eq!(long(&[0]), Some(i64::MIN / 2));
        assert_eq!(long(&[1]), Some(i64::MIN));
        assert_eq!(long(&[2]), long(&[0]));
        assert_eq!(long(&[0x81, 0]), None);
        assert_eq!(long(&[]), None);
    }
}
