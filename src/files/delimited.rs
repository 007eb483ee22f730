//! The rows of a file of CSV or of Postgres's text format.

use std::sync::Arc;

use arrow::array::StringBuilder;

use super::fields::{Field, Span, Splitter, is_empty};
use super::layout::{self, Layout};
use super::text::Text;
use super::{Chunk, Format, Reading};
use crate::error::Result;
use crate::iceberg::read::BATCH_ROWS;

pub struct Delimited {
    text: Text,
    file: Arc<str>,
    reading: Reading,
    layout: Layout,
    /// The line of the first of the rows with no values, and their number.
    empty_rows: Option<(u64, usize)>,
    /// How many rows and bytes each column had in the last large chunk.
    sizes: Vec<(usize, usize)>,
    has_begun: bool,
    has_ended: bool,
}

impl Delimited {
    pub async fn open(mut text: Text, file: Arc<str>, reading: Reading) -> Result<Self> {
        let mut to_skip = reading.options.skipped_lines;
        while to_skip > 0 && !(text.is_complete && text.unread().is_empty()) {
            let rest = text.unread();
            match rest.find(['\r', '\n']).filter(|end| end + 1 < rest.len()) {
                Some(end) => {
                    text.advance(end + if rest[end..].starts_with("\r\n") { 2 } else { 1 }, 1)
                }
                None if text.is_complete => text.advance(rest.len(), 1),
                None => {
                    text.read_more().await?;
                    continue;
                }
            }
            to_skip -= 1;
        }
        text.read_more().await?;
        // The layout goes by whole rows, and with none a long header would pass for values.
        let (options, has_line_feeds) = (&*reading.options, false);
        let first =
            Splitter { options, delimiter: options.delimiter.unwrap_or(b','), has_line_feeds };
        while !text.is_complete
            && matches!(first.row(text.unread(), false, &mut Vec::new()), Ok(None))
        {
            text.read_more().await?;
        }
        let columns = reading.columns.as_ref();
        let columns = columns.map(|schema| {
            Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str()))
        });
        let layout =
            layout::find(text.unread(), text.is_complete, &reading.options, columns.as_deref())?;
        if layout.title_rows > 0 {
            reading.notices.lock().push(format!(
                "{file}: passed over {} line(s) above the header",
                layout.title_rows
            ));
        }
        text.advance(layout.above.bytes, layout.above.lines);
        Ok(Self {
            text,
            file,
            reading,
            sizes: vec![(0, 0); layout.names.len()],
            layout,
            empty_rows: None,
            has_begun: false,
            has_ended: false,
        })
    }

    /// The first chunk comes even if it has no rows, for its names.
    pub async fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        loop {
            let chunk = self.cut()?;
            if !chunk.lines.is_empty() || !std::mem::replace(&mut self.has_begun, true) {
                return Ok(Some(chunk));
            } else if self.text.is_complete {
                break;
            }
            self.text.read_more().await?;
        }
        if let Some((_, count)) = self.empty_rows {
            self.reading.notices.lock().push(format!(
                "{}: passed over {count} row(s) with no values; KEEP_EMPTY_ROWS loads them as nulls", self.file
            ));
        }
        Ok(None)
    }

    /// As many rows as the text in hand has whole, up to a batch.
    fn cut(&mut self) -> Result<Chunk> {
        let (options, names) = (&*self.reading.options, &self.layout.names);
        let splitter = Splitter {
            options,
            delimiter: self.layout.delimiter,
            has_line_feeds: self.layout.has_line_feeds,
        };
        let is_a_programs = options.is_stream || options.format == Format::Text;
        let keeps_empty = options.keeps_empty_rows.or(is_a_programs.then_some(true));
        let mut columns: Vec<_> = self
            .sizes
            .iter()
            .map(|(rows, bytes)| StringBuilder::with_capacity(*rows, bytes + bytes / 8))
            .collect();
        let (text, mut fields, mut lines, mut used) =
            (self.text.unread(), Vec::new(), Vec::new(), Span::default());
        while lines.len() < BATCH_ROWS {
            let (rest, line) = (&text[used.bytes..], self.text.line + used.lines);
            let at_line = |error: crate::error::Error| error.context(format_args!("line {line}"));
            let Some(span) =
                splitter.row(rest, self.text.is_complete, &mut fields).map_err(at_line)?
            else {
                break;
            };
            used = Span { bytes: used.bytes + span.bytes, lines: used.lines + span.lines };
            let written = rest[..span.bytes].trim_end_matches(['\r', '\n']);
            let is_blank = written.bytes().all(|byte| byte == b' ' || byte == splitter.delimiter);
            if is_blank && (self.has_ended || (fields.len() == 1 && names.len() > 1)) {
                continue;
            } else if self.has_ended {
                bail!(BadFile, "line {line}: rows follow the end marker \\.");
            } else if is_a_programs && written == r"\." {
                self.has_ended = true;
            } else if is_blank && keeps_empty != Some(true) {
                self.empty_rows.get_or_insert((line, 0)).1 += 1;
            } else if let (Some((empty, _)), None) = (self.empty_rows, keeps_empty) {
                bail!(
                    BadFile,
                    "line {empty} has no values; say with KEEP_EMPTY_ROWS true or false whether it is a row of nulls"
                );
            } else {
                check_width(&fields, names).map_err(at_line)?;
                columns
                    .iter_mut()
                    .zip(&fields)
                    .for_each(|(column, field)| column.append_option(field.as_ref()));
                lines.push(line);
            }
        }
        self.text.advance(used.bytes, used.lines);
        for (size, column) in
            self.sizes.iter_mut().zip(&columns).filter(|_| lines.len() > BATCH_ROWS / 2)
        {
            *size = (lines.len(), column.values_slice().len());
        }
        let named = names
            .iter()
            .zip(&mut columns)
            .filter_map(|(name, column)| Some((name.clone()?, column.finish())));
        let (names, columns) = named.unzip();
        Ok(Chunk { file: self.file.clone(), names, columns, lines, broken: Vec::new() })
    }
}

fn check_width(fields: &[Field<'_>], names: &[Option<String>]) -> Result<()> {
    if let Some(name) = names.iter().skip(fields.len()).flatten().next() {
        bail!(BadFile, "the row has {} field(s), so none for column \"{name}\"", fields.len());
    }
    let has_no_column = |at: &usize| names.get(*at).is_none_or(Option::is_none);
    if let Some(at) = (0..fields.len()).filter(has_no_column).find(|at| !is_empty(&fields[*at])) {
        let value: String = fields[at].iter().flat_map(|text| text.chars()).take(100).collect();
        bail!(BadFile, "field {}, \"{value}\", belongs to no column", at + 1);
    }
    Ok(())
}
