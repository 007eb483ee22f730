//! The COPY streams, and their binary format. The text formats are `sql::files`'s.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use pgwire::messages::copy::{CopyData, CopyDone, CopyInResponse, CopyOutResponse};
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};

use super::connection::Connection;
use super::cursor::encode;
use super::parameters::Parameter;
use crate::error::Result;
use crate::iceberg::convert::convert_field;
use crate::iceberg::read::BATCH_ROWS;
use crate::server::MAX_MESSAGE_BYTES;
use crate::sql::files::{Format, Lines, Options, Pieces};
use crate::sql::{Feed, Output, Parsed, Rows};

const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
const MAX_BATCH_BYTES: usize = 8 << 20;

fn data(bytes: impl Into<Bytes>) -> Backend {
    Backend::CopyData(CopyData::new(bytes.into()))
}

impl Connection {
    pub async fn copy_in(&mut self, parsed: &Arc<Parsed>, options: &Options) -> Result<Output> {
        let schema = self
            .session
            .describe(parsed, Vec::new())
            .await?
            .columns
            .unwrap_or_else(|| arrow::datatypes::Schema::empty().into());
        let (is_binary, width) = (options.format == Format::Binary, schema.fields().len());
        let invitation =
            CopyInResponse::new(is_binary.into(), width as i16, vec![is_binary.into(); width]);
        self.socket.send(Backend::CopyInResponse(invitation)).await?;

        let (sender, pieces) = Feed::channel(16);
        let feed = match is_binary {
            true => Feed::batches(schema.clone(), BinaryRows::new(pieces, schema).batches()),
            false => Feed::bytes(pieces),
        };
        let session = self.session.clone();
        let mut load = std::pin::pin!(session.load(parsed, feed));
        let forward = async {
            loop {
                match self.receive().await? {
                    Some(Frontend::CopyData(piece)) => _ = sender.send(Some(Ok(piece.data))).await,
                    Some(Frontend::CopyDone(_)) => return Ok(_ = sender.send(None).await),
                    Some(Frontend::CopyFail(fail)) => {
                        bail!(Cancelled, "the client gave up the COPY: {}", fail.message)
                    }
                    Some(Frontend::Flush(_) | Frontend::Sync(_)) => {}
                    _ => bail!(Protocol, "expected the rows of a COPY"),
                }
            }
        };
        tokio::select! {
            forwarded = forward => {
                drop(sender);
                let loaded = load.await;
                forwarded.and(loaded)
            }
            loaded = &mut load => loaded,
        }
    }

    /// Gives the number of rows.
    pub async fn copy_out(&mut self, mut rows: Rows, options: &Arc<Options>) -> Result<u64> {
        let (is_binary, width) = (options.format == Format::Binary, rows.schema.fields().len());
        let announcement =
            CopyOutResponse::new(is_binary.into(), width as i16, vec![is_binary.into(); width]);
        self.send(Backend::CopyOutResponse(announcement)).await?;
        let (lines, mut buffer, mut count) = (Lines(options.clone()), BytesMut::new(), 0);
        if is_binary {
            // Clients expect it in one message with the first row.
            buffer.put_slice(SIGNATURE);
            buffer.put_u64(0);
        } else if let Some(header) = lines.header(&rows.schema) {
            self.send(data(header)).await?;
        }
        while let Some(batch) = Self::next_rows(&mut self.socket, rows.batches.try_next()).await? {
            let mut messages = Vec::with_capacity(batch.num_rows());
            if is_binary {
                for row in encode(&batch, &vec![true; width])? {
                    buffer.put_i16(row.field_count);
                    buffer.put(row.data);
                    messages.push(data(buffer.split()));
                }
            } else {
                lines.each(&batch, |line| {
                    buffer.put_slice(line.as_bytes());
                    messages.push(data(buffer.split()));
                })?;
            }
            count += messages.len() as u64;
            for message in messages {
                self.send(message).await?;
            }
        }
        if is_binary {
            buffer.put_i16(-1);
            self.send(data(buffer)).await?;
        }
        self.send(Backend::CopyDone(CopyDone::new())).await.map(|()| count)
    }
}

struct BinaryRows {
    pieces: Pieces,
    buffer: BytesMut,
    schema: SchemaRef,
    /// `None` until the header has been read.
    rows: Option<u64>,
    has_ended: bool,
}

impl BinaryRows {
    fn new(pieces: Pieces, schema: SchemaRef) -> Self {
        Self { pieces, buffer: BytesMut::new(), schema, rows: None, has_ended: false }
    }

    fn batches(self) -> crate::iceberg::read::Batches {
        let next = async |mut rows: Self| Ok(rows.next_batch().await?.map(|batch| (batch, rows)));
        stream::try_unfold(self, next).boxed()
    }

    /// Says whether there are that many bytes.
    async fn has(&mut self, length: usize) -> Result<bool> {
        while self.buffer.len() < length
            && let Some(piece) = self.pieces.try_next().await?
        {
            self.buffer.put(piece);
        }
        Ok(self.buffer.len() >= length)
    }

    async fn take(&mut self, length: usize) -> Result<BytesMut> {
        if length > MAX_MESSAGE_BYTES {
            bail!(TooComplex, "a value has {length} bytes; the limit is {MAX_MESSAGE_BYTES}");
        } else if !self.has(length).await? {
            bail!(BadFile, "the binary COPY ends within row {}", self.rows.unwrap_or(0));
        }
        Ok(self.buffer.split_to(length))
    }

    async fn read_header(&mut self) -> Result<()> {
        if !self.has(SIGNATURE.len()).await?
            || self.take(SIGNATURE.len()).await? != SIGNATURE
            || self.take(4).await?.get_u16() != 0
        {
            bail!(BadFile, "the binary COPY doesn't start with Postgres's signature");
        }
        let extension = self.take(4).await?.get_u32();
        self.take(extension as usize).await.map(drop)
    }

    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.rows.is_none() {
            self.read_header().await?;
        }
        let fields = self.schema.fields().clone();
        let decoders: Vec<_> =
            fields.iter().map(|field| Parameter::new(None, field.data_type().clone())).collect();
        let (mut columns, mut bytes) = (vec![Vec::<ArrayRef>::new(); fields.len()], 0);
        if columns.is_empty() {
            bail!(Unsupported, "a binary COPY needs at least one column");
        }
        while !self.has_ended && columns[0].len() < BATCH_ROWS && bytes < MAX_BATCH_BYTES {
            let row = *self.rows.insert(self.rows.unwrap_or(0) + 1);
            let width = if self.has(1).await? { self.take(2).await?.get_i16() } else { -1 };
            self.has_ended = width == -1;
            if self.has_ended && self.has(1).await? {
                bail!(BadFile, "the binary COPY goes on after its end");
            } else if !self.has_ended && width as usize != fields.len() {
                bail!(BadFile, "row {row} has {width} values for {} columns", fields.len());
            }
            for ((field, decoder), column) in
                fields.iter().zip(&decoders).zip(&mut columns).take(width.max(0) as usize)
            {
                let length = self.take(4).await?.get_i32();
                let value = match length {
                    -1 => None,
                    0.. => Some(self.take(length as usize).await?),
                    _ => bail!(BadFile, "row {row} has a value of {length} bytes"),
                };
                bytes += value.as_ref().map_or(0, BytesMut::len);
                let value = decoder
                    .decode(value.as_deref(), true)
                    .map_err(|error| error.context(format_args!("column \"{}\"", field.name())));
                let value = value.and_then(|value| convert_field(&value, field, field.name()));
                column.push(value.map_err(|error| error.context(format_args!("COPY: row {row}")))?);
            }
        }
        if columns[0].is_empty() {
            return Ok(None);
        }
        let joined = columns.iter().map(|values| {
            arrow::compute::concat(&Vec::from_iter(values.iter().map(AsRef::as_ref)))
        });
        Ok(Some(RecordBatch::try_new(self.schema.clone(), joined.collect::<Result<_, _>>()?)?))
    }
}

#[cfg(test)]
mod fuzz {
    use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
    use futures::executor::block_on;

    use super::*;
    use crate::fuzz;
    use crate::iceberg::cells;
    use crate::iceberg::types::{UUID, list_of, timestamptz};

    /// A table of one column for each type, and a value for it.
    fn values() -> Vec<(SchemaRef, &'static str)> {
        let values = [
            (DataType::Boolean, "true"),
            (DataType::Int32, "-7"),
            (DataType::Int64, "9000000000"),
            (DataType::Float32, "1.5"),
            (DataType::Float64, "-2.5e300"),
            (DataType::Decimal128(38, 6), "-12345678901.000250"),
            (DataType::Utf8View, "né"),
            (DataType::Binary, r"\x00ff"),
            (UUID, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
            (DataType::Date32, "2026-03-01"),
            (DataType::Time64(TimeUnit::Microsecond), "23:59:59.5"),
            (DataType::Timestamp(TimeUnit::Microsecond, None), "1969-12-31 10:00"),
            (timestamptz(), "2026-03-01 10:00:00.25+02"),
            (DataType::Interval(IntervalUnit::MonthDayNano), "1 month 2 days 04:05:06"),
            (list_of(DataType::Int32), "{1,NULL,3}"),
            (list_of(DataType::Decimal128(10, 2)), "{1.5,NULL,-0.25}"),
            (list_of(DataType::Utf8), r#"{a,"b \"c\"",""}"#),
            (DataType::Struct(cells::fields([("a", DataType::Int32)])), r#"{"a": 1}"#),
        ];
        values.into_iter().map(|(kind, text)| (cells::schema([("c", kind)]), text)).collect()
    }

    fn parameter(schema: &SchemaRef, text: Option<&str>) -> Result<RecordBatch> {
        let field = schema.field(0);
        let decoder = Parameter::new(None, field.data_type().clone());
        let value = convert_field(&decoder.decode(text.map(str::as_bytes), false)?, field, "c")?;
        Ok(RecordBatch::try_new(schema.clone(), vec![value])?)
    }

    fn write(batches: &[RecordBatch]) -> Vec<u8> {
        let mut stream = SIGNATURE.to_vec();
        stream.put_u64(0);
        for row in batches.iter().flat_map(|batch| encode(batch, &[true]).unwrap()) {
            stream.put_i16(row.field_count);
            stream.put_slice(&row.data);
        }
        stream.put_i16(-1);
        stream
    }

    fn read(schema: &SchemaRef, pieces: Pieces) -> Result<Vec<RecordBatch>> {
        block_on(BinaryRows::new(pieces, schema.clone()).batches().try_collect())
    }

    /// Whatever is taken must be sent back in either format, and in binary as it is.
    fn check(schema: &SchemaRef, input: &[u8]) -> Result<()> {
        let batches = fuzz::however_cut(input, |pieces| read(schema, pieces))?;
        for batch in &batches {
            encode(batch, &[false]).unwrap();
        }
        assert_eq!(read(schema, fuzz::pieces(&write(&batches), 64)).unwrap(), batches);
        Ok(())
    }

    fn stream_of(schema: &SchemaRef, text: &str) -> Vec<u8> {
        write(&[Some(text), None].map(|text| parameter(schema, text).unwrap()))
    }

    #[test]
    fn a_binary_copy_is_the_same_however_it_arrives() {
        let samples = values().into_iter().map(|(schema, text)| {
            let stream = stream_of(&schema, text);
            (schema, stream)
        });
        fuzz::bytes(2000, &Vec::from_iter(samples), check);
    }

    #[test]
    fn a_binary_value_that_is_taken_can_be_sent_back() {
        let samples = values().into_iter().map(|(schema, text)| {
            let rows = encode(&parameter(&schema, Some(text)).unwrap(), &[true]).unwrap();
            (schema, rows[0].data[4..].to_vec())
        });
        fuzz::bytes(2000, &Vec::from_iter(samples), |schema, value| {
            let length = (value.len() as i32).to_be_bytes();
            let parts: [&[u8]; 5] = [SIGNATURE, &[0; 8], &[0, 1], &length, value];
            check(schema, &parts.concat())
        });
    }

    #[test]
    fn a_parameter_in_text_that_is_taken_can_be_printed() {
        fuzz::tokens(2000, &values(), |schema, text| {
            encode(&parameter(schema, Some(text))?, &[false]).unwrap();
            Ok(())
        });
    }
}
