//! Cutting one row of CSV or of Postgres's text format into its fields.
//!
//! No CSV library tells a quoted empty field, which is a string, from a bare one, which is null.

use std::borrow::Cow;

use super::text::line_ends;
use super::{Format, Options};
use crate::error::Result;

/// Far more than there can be columns, since spreadsheets pad their rows with empty fields. A field
/// takes one byte of text and many of memory.
const MAX_FIELDS: usize = 1 << 16;

/// `None` is null.
pub type Field<'a> = Option<Cow<'a, str>>;

#[derive(Clone, Copy)]
pub struct Splitter<'a> {
    pub options: &'a Options,
    pub delimiter: u8,
    /// If so, a carriage return alone ends no line.
    pub has_line_feeds: bool,
}

/// How much of the text a row takes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Span {
    pub bytes: usize,
    pub lines: u64,
}

pub fn is_empty(field: &Field<'_>) -> bool {
    field.as_ref().is_none_or(|text| text.trim().is_empty())
}

impl Splitter<'_> {
    /// The row at the start of `text`; `None` if there is none, or it may go on after `text`.
    pub fn row<'t>(
        &self,
        text: &'t str,
        is_complete: bool,
        fields: &mut Vec<Field<'t>>,
    ) -> Result<Option<Span>> {
        fields.clear();
        let (bytes, mut span) = (text.as_bytes(), Span { bytes: 0, lines: 1 });
        if text.is_empty() {
            return Ok(None);
        }
        loop {
            let rest = &text[span.bytes..];
            let found = match self.options.format {
                Format::Csv => self.csv_field(rest, is_complete)?,
                _ => self.text_field(rest, is_complete)?,
            };
            let Some((field, taken)) = found else { return Ok(None) };
            if fields.len() == MAX_FIELDS {
                bail!(TooComplex, "the row has more than {MAX_FIELDS} fields");
            }
            fields.push(field);
            span = Span { bytes: span.bytes + taken.bytes, lines: span.lines + taken.lines };
            let end = match &bytes[span.bytes..] {
                [next, ..] if *next == self.delimiter => {
                    span.bytes += 1;
                    continue;
                }
                [] | [b'\r'] | [b'\r', b'\r'] if !is_complete => return Ok(None),
                [b'\r', b'\n', ..] => 2,
                [b'\r', b'\r', b'\n', ..] => 3,
                [b'\r', _, ..] if self.has_line_feeds => bail!(
                    BadFile,
                    "field {} has a carriage return, so it needs quoting",
                    fields.len()
                ),
                [b'\r' | b'\n', ..] => 1,
                [] => 0,
                _ => bail!(BadFile, "field {} goes on after its closing quote", fields.len()),
            };
            return Ok(Some(Span { bytes: span.bytes + end, ..span }));
        }
    }

    fn ends_field(&self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    fn spaces(&self, text: &str) -> usize {
        text.bytes().take_while(|byte| *byte == b' ' && self.delimiter != b' ').count()
    }

    /// A quote within a bare field is an ordinary character.
    fn csv_field<'t>(&self, text: &'t str, is_complete: bool) -> Result<Option<(Field<'t>, Span)>> {
        let (bytes, Options { quote, escape, null, .. }) = (text.as_bytes(), self.options);
        let open = self.spaces(text);
        if bytes.get(open) != Some(quote) {
            let end = bytes.iter().position(|byte| self.ends_field(*byte)).unwrap_or(bytes.len());
            let field = Some(&text[..end]).filter(|field| field != null).map(Cow::Borrowed);
            return Ok(Some((field, Span { bytes: end, lines: 0 })));
        }
        let (mut value, mut from, mut at) = (Cow::Borrowed(""), open + 1, open + 1);
        loop {
            match &bytes[at..] {
                [first, second, ..] if first == escape && (second == quote || second == escape) => {
                    value += &text[from..at];
                    (from, at) = (at + 1, at + 2);
                }
                [first, ..] if first == quote => break,
                [] if is_complete => bail!(BadFile, "a quote is never closed"),
                [] => return Ok(None),
                _ => at += 1,
            }
        }
        value += &text[from..at];
        let span = Span { bytes: at + 1 + self.spaces(&text[at + 1..]), lines: line_ends(&value) };
        Ok(Some((Some(value), span)))
    }

    fn text_field<'t>(
        &self,
        text: &'t str,
        is_complete: bool,
    ) -> Result<Option<(Field<'t>, Span)>> {
        let (bytes, mut end, mut has_escapes) = (text.as_bytes(), 0, false);
        while let Some(byte) = bytes.get(end).filter(|byte| !self.ends_field(**byte)) {
            has_escapes |= *byte == b'\\';
            end += if *byte == b'\\' { 2 } else { 1 };
        }
        if end >= bytes.len() && !is_complete {
            return Ok(None);
        }
        let raw = &text[..end.min(bytes.len())];
        let (field, lines) = match raw {
            _ if raw == self.options.null => (None, 0),
            _ if has_escapes => (Some(unescaped(raw.as_bytes())?.into()), line_ends(raw)),
            _ => (Some(raw.into()), 0),
        };
        Ok(Some((field, Span { bytes: raw.len(), lines })))
    }
}

fn unescaped(mut raw: &[u8]) -> Result<String> {
    let number = |rest: &mut &[u8], radix: u32, most: usize| {
        let digits = rest.iter().take(most).map_while(|digit| char::from(*digit).to_digit(radix));
        let (count, value) =
            digits.fold((0, 0), |(count, value), digit| (count + 1, value * radix + digit));
        *rest = &rest[count..];
        value as u8
    };
    let mut plain = Vec::with_capacity(raw.len());
    while let Some(byte) = raw.split_off_first() {
        plain.push(match (byte, raw) {
            (b'\\', [b'0'..=b'7', ..]) => number(&mut raw, 8, 3),
            (b'\\', [b'x', digit, ..]) if digit.is_ascii_hexdigit() => {
                raw = &raw[1..];
                number(&mut raw, 16, 2)
            }
            (b'\\', [escaped, rest @ ..]) => {
                raw = rest;
                b"btnvfr"
                    .iter()
                    .position(|letter| letter == escaped)
                    .map_or(*escaped, |at| 8 + at as u8)
            }
            _ => *byte,
        });
    }
    String::from_utf8(plain).map_err(|_| err!(InvalidEncoding, "a field's escapes make no UTF-8"))
}
