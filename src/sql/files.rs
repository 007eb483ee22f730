//! Rows as lines of text, and as files. Reading them is [`crate::files`]'s job.

use std::sync::Arc;

use arrow::array::{RecordBatch, StructArray};
use arrow::datatypes::Schema;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use crate::error::{Error, Result};
pub use crate::files::{Feed, Format, Options, Pieces, from_json};
use crate::files::{Header, compression};
pub(super) use crate::files::{Reading, Sent};
use crate::sql::{Rows, text};
use crate::storage::Storage;

const ROW_GROUP_BYTES: usize = 64 << 20;

pub struct Lines(pub Arc<Options>);

impl Lines {
    fn delimiter(&self) -> char {
        self.0.delimiter.unwrap_or(b',').into()
    }

    /// Unless asked, a file of CSV has one and a stream has none.
    pub fn header(&self, schema: &Schema) -> Option<String> {
        let mut line = String::new();
        for field in schema.fields() {
            self.push_field(field.name(), &mut line);
            line.push(self.delimiter());
        }
        line.pop();
        (self.0.header != Header::Absent).then(|| line + "\n")
    }

    /// Calls `take` with each row's line.
    pub fn each(&self, batch: &RecordBatch, mut take: impl FnMut(&str)) -> Result<()> {
        let (whole, is_json) = (StructArray::from(batch.clone()), self.0.format == Format::Json);
        let columns = if is_json { &[Arc::new(whole) as _][..] } else { batch.columns() };
        let printers =
            columns.iter().map(|column| text::printer(column)).collect::<Result<Vec<_>>>()?;
        let (mut line, mut value) = (String::new(), String::new());
        for row in 0..batch.num_rows() {
            line.clear();
            for (column, print) in columns.iter().zip(&printers) {
                if text::is_null(column, row) {
                    line += &self.0.null;
                } else if is_json {
                    print(row, &mut line)?;
                } else {
                    value.clear();
                    print(row, &mut value)?;
                    self.push_field(&value, &mut line);
                }
                line.push(self.delimiter());
            }
            line.pop();
            line.push('\n');
            take(&line);
        }
        Ok(())
    }

    fn push_field(&self, value: &str, line: &mut String) {
        let (options, delimiter) = (&*self.0, self.delimiter());
        let (quote, escape) = (char::from(options.quote), char::from(options.escape));
        if options.format == Format::Text {
            if !value
                .bytes()
                .any(|byte| byte <= b'\r' || byte == b'\\' || char::from(byte) == delimiter)
            {
                return line.push_str(value);
            }
            for c in value.chars() {
                match c {
                    '\u{8}'..='\r' => line.extend(['\\', b"btnvfr"[c as usize - 8].into()]),
                    _ if c == '\\' || c == delimiter => line.extend(['\\', c]),
                    _ => line.push(c),
                }
            }
        } else if options.quotes_all
            || value == options.null
            || value == r"\."
            || value.contains([delimiter, quote, '\r', '\n'])
        {
            line.push(quote);
            for c in value.chars() {
                line.extend((c == quote || c == escape).then_some(escape).into_iter().chain([c]));
            }
            line.push(quote);
        } else {
            *line += value;
        }
    }
}

fn parquet_pieces(rows: Rows) -> Result<Pieces> {
    let properties =
        WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    let writer = ArrowWriter::try_new(Vec::new(), rows.schema, Some(properties.build()))?;
    let next = async |state: Option<(ArrowWriter<Vec<u8>>, crate::iceberg::read::Batches)>| {
        let Some((mut writer, mut batches)) = state else { return Ok::<_, Error>(None) };
        let Some(batch) = batches.try_next().await? else {
            return Ok(Some((writer.into_inner()?.into(), None)));
        };
        writer.write(&batch)?;
        if writer.in_progress_size() > ROW_GROUP_BYTES {
            writer.flush()?;
        }
        Ok(Some((Bytes::from(std::mem::take(writer.inner_mut())), Some((writer, batches)))))
    };
    Ok(stream::try_unfold(Some((writer, rows.batches)), next).boxed())
}

/// The file appears only when it is whole, in place of any that was there.
pub async fn write_file(
    storage: &Storage,
    file: &str,
    rows: Rows,
    options: &Arc<Options>,
) -> Result<()> {
    let mut pieces = if options.format == Format::Parquet {
        parquet_pieces(rows)?
    } else {
        let lines = Lines(options.clone());
        let header = stream::iter(lines.header(&rows.schema).map(|line| Ok(line.into())));
        let body = rows.batches.map(move |batch| {
            let mut all = String::new();
            lines.each(&batch?, |line| all += line).map(|()| Bytes::from(all))
        });
        compression::pack(options.compression_of(file), header.chain(body).boxed())?
    };
    let mut upload = storage.object(file)?.upload();
    while let Some(piece) = pieces.try_next().await? {
        upload.write(piece).await?;
    }
    upload.finish().await?;
    storage.sync(&[file.into()]).await
}

#[cfg(test)]
mod fuzz {
    use arrow::compute::concat_batches;
    use arrow::datatypes::DataType;

    use super::*;
    use crate::fuzz;
    use crate::iceberg::cells;

    #[test]
    fn what_is_read_is_written_and_reads_back() {
        let options = |given: &[(&str, &str)]| {
            let given = given.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned()));
            Arc::new(Options::new(&Vec::from_iter(given), None, None).unwrap())
        };
        // With a header, no value is at the start, where U+FEFF would be a byte order mark.
        let (csv, header) = (("format", "csv"), ("header", "true"));
        let samples = [
            (options(&[header]), "a\tb\n\\\\N\t\\N\n\\\\.\t\\b\\f\\v\\r\\n\\t\\101é\n\t \n"),
            (options(&[header, ("delimiter", "|")]), "a|b\nx\\|y|\\\n\n"),
            (options(&[csv, header]), "a,b\n\"\",\n\"\\.\",\" \"\"x\"\",\r\n\"\n ,é\n"),
            (
                options(&[csv, header, ("escape", "\\"), ("null", "N")]),
                "a,b\nN,\"N\"\n\"\\\"\\\\\",\\\n",
            ),
            (options(&[("format", "json")]), r#"{"a": "\u0000\"é", "b": null} {"b": [1, "null"]}"#),
        ];
        let samples = samples.map(|(options, text)| (options, text.as_bytes().to_vec()));
        let schema = cells::schema([("a", DataType::Utf8), ("b", DataType::Utf8)]);
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let read = |options: &Arc<Options>, input: &[u8]| -> Result<RecordBatch> {
            let reading = Reading::new(options.clone(), Some(schema.clone()));
            let batches = reading.sent(fuzz::pieces(input, 64), schema.clone(), 1)?;
            let batches: Vec<RecordBatch> = runtime.block_on(batches.try_collect())?;
            Ok(concat_batches(&schema, &batches)?)
        };
        fuzz::bytes(1000, &samples, |options, input| {
            let (rows, lines) = (read(options, input)?, Lines(options.clone()));
            let mut text = lines.header(&schema).unwrap_or_default();
            lines.each(&rows, |line| text += line).unwrap();
            assert_eq!(read(options, text.as_bytes()).unwrap(), rows, "written as {text:?}");
            Ok(())
        });
    }
}
