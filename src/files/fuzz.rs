//! Mutants of CSV, of Postgres's text format and of JSON.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use futures::TryStreamExt;
use futures::executor::block_on;

use super::fields::{Field, Splitter};
use super::{Chunk, Format, Options, Pieces, Reading, infer, values};
use crate::error::{ErrorKind, Result};
use crate::fuzz;
use crate::iceberg::cells;
use crate::iceberg::types::{list_of, timestamptz};

/// Each with its options.
const SAMPLES: &[(&str, &str)] = &[
    (
        "format=text",
        "1\ta\\tb\\\\\\101\\x42\\\nc\t1.50\t2026-03-01\t2026-03-01 10:00:00+02\t10:00:00\t{1,NULL}\n\
         2\t\\N\t\\N\t\\N\t\\N\t\\N\t{}\n\\.\n",
    ),
    (
        "format=csv",
        "1,\"a,\"\"é\"\"\r\nb\",-1e2,1 March 2026,2026-03-01 10:00,23:59:59.5,\"[1,2]\"\r\n\
         2,\"\",,,,,\r\n",
    ),
    ("format=csv quote=' escape=\\ null=N", "1, 'a\\'\\\\' ,N,N,N,N,N\r2,'N',0,N,N,N,N\r"),
    (
        "format=csv header=true skip=1 decimal_separator=, thousands=. dateformat=%d/%m/%Y",
        "made today\nsep=;\nName;ID;price;day;at;time;list\nAda;1.000;1.234,5;01/03/2026;;;\n;;;;;;\n",
    ),
    (
        "format=json",
        r#"{"id": 1, "name": "a\u00e9\n", "price": 1.5e1, "list": [1, null]}
           {"ID": 2, "day": "2026-03-01", "at": "2026-03-01T10:00:00Z", "time": null}"#,
    ),
    ("format=json", r#"[{"name": {"a": [true]}}, {"id": -3, "price": "2.25"}]"#),
];

fn options(given: &str, path: Option<&str>) -> Options {
    let pairs = given.split(' ').map(|pair| pair.split_once('=').unwrap());
    let pairs = Vec::from_iter(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())));
    Options::new(&pairs, path, None).unwrap()
}

fn samples(path: Option<&str>) -> Vec<(Options, &'static str)> {
    SAMPLES.iter().map(|(given, text)| (options(given, path), *text)).collect()
}

fn as_bytes(samples: Vec<(Options, &str)>) -> Vec<(Options, Vec<u8>)> {
    samples.into_iter().map(|(options, text)| (options, text.as_bytes().to_vec())).collect()
}

fn read(reading: &Reading, pieces: Pieces, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let chunks: Vec<Chunk> = block_on(reading.chunks_of("test".into(), pieces).try_collect())?;
    chunks.iter().map(|chunk| values::batch(chunk, schema, reading)).collect()
}

fn copy(options: &Options, input: &[u8]) -> Result<()> {
    let schema = cells::schema([
        ("id", DataType::Int32),
        ("name", DataType::Utf8View),
        ("price", DataType::Decimal128(10, 2)),
        ("day", DataType::Date32),
        ("at", timestamptz()),
        ("time", DataType::Time64(TimeUnit::Microsecond)),
        ("list", list_of(DataType::Int64)),
    ]);
    let reading = Reading::new(options.clone().into(), Some(schema.clone()));
    fuzz::however_cut(input, |pieces| read(&reading, pieces, &schema)).map(drop)
}

#[test]
fn a_copy_of_damaged_bytes_is_the_same_however_they_arrive() {
    fuzz::bytes(600, &as_bytes(samples(None)), copy);
}

#[test]
fn a_copy_of_odd_values_is_the_same_however_they_arrive() {
    fuzz::tokens(600, &samples(None), |options, text| copy(options, text.as_bytes()));
}

#[test]
fn a_file_gives_its_own_columns_or_is_refused() {
    let files = [
        ("format=csv", "Sales\n\nid;name;day;\n1;\"a;b\";2026-03-01;\n2;;2026-03-02;\n;;;\n"),
        ("format=csv", "1\t2.5\ttrue\t2026-03-01 10:00:00\r\n2\t-1e3\tfalse\t\r\n"),
        ("format=csv", "sep=|\n,|a|A\n0|x|12345678901234567890\n"),
        ("format=json", r#"{"a": 1, "b": {"c": [1, 2.5]}} {"a": null, "d": "2026-03-01"}"#),
    ];
    let files = files.map(|(given, text)| (options(given, Some("file")), text));
    fuzz::tokens(600, &files, |options, text| {
        let reading = Reading::new(options.clone().into(), None);
        let pieces = || fuzz::pieces(text.as_bytes(), 64);
        let schema = block_on(infer::schema(reading.chunks_of("test".into(), pieces()), &reading))?;
        read(&reading, pieces(), &schema).map(drop)
    });
}

/// The fields of a row, and the bytes and lines that it takes.
type Row<'a> = (Vec<Field<'a>>, usize, u64);

fn first_row<'a>(
    splitter: Splitter<'_>,
    text: &'a str,
    is_complete: bool,
) -> Result<Option<Row<'a>>> {
    let mut fields = Vec::new();
    let span = splitter.row(text, is_complete, &mut fields)?;
    Ok(span.map(|span| (fields, span.bytes, span.lines)))
}

/// Text is read a MiB at a time, so only this test cuts a row short.
#[test]
fn a_row_that_is_cut_short_waits_for_its_rest() {
    let mut delimited = samples(None);
    delimited.retain(|(options, _)| options.format != Format::Json);
    fuzz::bytes(600, &as_bytes(delimited), |options, input| {
        let text = String::from_utf8_lossy(&input[..input.len().min(120)]);
        let delimiter = options.delimiter.unwrap_or(b',');
        let splitter = Splitter { options, delimiter, has_line_feeds: text.contains('\n') };
        let whole = first_row(splitter, &text, true);
        for (end, _) in text.char_indices() {
            let early = first_row(splitter, &text[..end], false);
            if !matches!(early, Ok(None)) {
                assert_eq!(early.as_ref().ok(), whole.as_ref().ok(), "cut at {end}");
            }
        }
        whole.map(drop)
    });
}

fn count_rows(given: &str, text: &str) -> Result<usize> {
    let schema = cells::schema([("a", DataType::Utf8), ("b", DataType::Utf8)]);
    let reading = Reading::new(options(given, None).into(), Some(schema.clone()));
    let batches = read(&reading, fuzz::pieces(text.as_bytes(), 1 << 16), &schema)?;
    Ok(batches.iter().map(RecordBatch::num_rows).sum())
}

#[test]
fn a_header_that_is_longer_than_one_read_is_no_row() {
    let text = format!("{},y\n1,2\n", "x".repeat(1 << 20));
    assert_eq!(count_rows("format=csv header=true", &text).unwrap(), 1);
}

#[test]
fn a_row_of_endless_fields_is_refused() {
    let error = count_rows("format=csv", &",".repeat(100_000)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooComplex);
}
