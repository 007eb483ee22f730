//! Streaming an Avro data file, a block at a time.
//!
//! The Avro library's decoder is not used. It reserves memory for whatever length it reads, and
//! takes the end of its input for a null, so a damaged file could end the process.

pub mod shape;

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::Codec;
use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema};
use bytes::{Buf, Bytes, BytesMut};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use self::shape::Shape;
use super::Batches;
use crate::error::Result;
use crate::iceberg::avro::{Input, MAGIC, MARKER_BYTES, codec, corrupt, decompress};
use crate::iceberg::cells::{self, Cell};
use crate::storage::Object;

/// For a header, and for a block before it is decompressed.
const MAX_PART_BYTES: usize = 512 << 20;

#[derive(Debug)]
pub struct Header {
    pub fields: Fields,
    shapes: Vec<Shape>,
    codec: Codec,
    marker: Bytes,
    length: u64,
}

impl Header {
    pub async fn load(object: &Object) -> Result<Self> {
        let file = Framing::open(object, 0).await?;
        Self::read(file).await.map_err(|error| error.context(object.location()))
    }

    async fn read(mut file: Framing) -> Result<Self> {
        if file.take(MAGIC.len()).await? != MAGIC {
            return Err(corrupt("it has no header"));
        }
        let mut metadata = HashMap::new();
        while let count = file.long().await?
            && count != 0
        {
            if count < 0 {
                file.long().await?;
            }
            for _ in 0..count.unsigned_abs() {
                metadata.insert(file.bytes().await?, file.bytes().await?);
            }
        }
        let get =
            |key: &str| metadata.get(key.as_bytes()).map(|value| String::from_utf8_lossy(value));
        let (name, schema) =
            (get("avro.codec").unwrap_or("null".into()), get("avro.schema").unwrap_or_default());
        let (shapes, fields) = shape::of_rows(&serde_json::from_str(&schema).map_err(corrupt)?)?;
        let codec = codec(&name)?;
        Ok(Self {
            fields,
            shapes,
            codec,
            marker: file.take(MARKER_BYTES).await?,
            length: file.taken,
        })
    }

    /// Every row of the file.
    pub fn decode(
        self: Arc<Self>,
        object: Object,
        roots: Vec<usize>,
        batch_rows: usize,
    ) -> Batches {
        let open = async move {
            // Starting at the header's marker leaves something to fetch in a file without rows.
            let mut file = Framing::open(&object, self.length - MARKER_BYTES as u64).await?;
            file.take(MARKER_BYTES).await?;
            let rows = Records { header: self, file, roots, block: Bytes::new(), left: 0 };
            Ok(stream::try_unfold(rows, move |mut rows| async move {
                Ok(rows.batch(batch_rows).await?.map(|batch| (batch, rows)))
            }))
        };
        open.try_flatten_stream().boxed()
    }
}

struct Records {
    header: Arc<Header>,
    file: Framing,
    roots: Vec<usize>,
    /// What is left of the current block, and how many rows are in that.
    block: Bytes,
    left: i64,
}

impl Records {
    async fn batch(&mut self, batch_rows: usize) -> Result<Option<RecordBatch>> {
        let mut rows = Vec::new();
        while rows.len() < batch_rows {
            if self.left > 0 {
                rows.push(self.row()?);
            } else if !self.block.is_empty() {
                return Err(corrupt("a block has bytes after its last row"));
            } else if self.file.has(1).await? {
                self.next_block().await?;
            } else {
                break;
            }
        }
        let fields: Fields = self.roots.iter().map(|at| self.header.fields[*at].clone()).collect();
        (!rows.is_empty())
            .then(|| cells::batch(&Schema::new(fields).into(), &rows).map_err(corrupt))
            .transpose()
    }

    async fn next_block(&mut self) -> Result<()> {
        self.left = self.file.long().await?;
        let packed = self.file.bytes().await?;
        if self.file.take(MARKER_BYTES).await? != self.header.marker {
            return Err(corrupt("a block doesn't end in the file's marker"));
        }
        let block = decompress(self.header.codec, &packed)?;
        if !(0..=block.len() as i64).contains(&self.left) {
            return Err(corrupt("a block's count of rows is impossible"));
        }
        self.block = block.into();
        Ok(())
    }

    fn row(&mut self) -> Result<Vec<Cell>> {
        let (mut input, mut row) = (Input(&self.block), Vec::with_capacity(self.roots.len()));
        for (at, shape) in self.header.shapes.iter().enumerate() {
            let read = match self.roots.get(row.len()) == Some(&at) {
                true => shape.read(&mut input).map(|cell| row.push(cell)),
                false => shape.skip(&mut input),
            };
            read.ok_or_else(|| {
                let name = self.header.fields[at].name();
                corrupt(format!("column \"{name}\" has a malformed value"))
            })?;
        }
        self.block.advance(self.block.len() - input.0.len());
        self.left -= 1;
        Ok(row)
    }
}

/// The file's bytes as they arrive.
struct Framing {
    pieces: BoxStream<'static, Result<Bytes>>,
    buffer: BytesMut,
    taken: u64,
}

impl Framing {
    async fn open(object: &Object, start: u64) -> Result<Self> {
        Ok(Self {
            pieces: object.stream(start).await?.fuse().boxed(),
            buffer: BytesMut::new(),
            taken: 0,
        })
    }

    async fn has(&mut self, length: usize) -> Result<bool> {
        while self.buffer.len() < length
            && let Some(piece) = self.pieces.try_next().await?
        {
            self.buffer.extend_from_slice(&piece);
        }
        Ok(self.buffer.len() >= length)
    }

    async fn take(&mut self, length: usize) -> Result<Bytes> {
        if !self.has(length).await? {
            return Err(corrupt("it is cut short"));
        }
        self.taken += length as u64;
        Ok(self.buffer.split_to(length).freeze())
    }

    async fn long(&mut self) -> Result<i64> {
        self.has(10).await?;
        let mut input = Input(&self.buffer);
        let value = input.long().ok_or_else(|| corrupt("it is cut short"))?;
        let length = self.buffer.len() - input.0.len();
        self.take(length).await.map(|_| value)
    }

    async fn bytes(&mut self) -> Result<Bytes> {
        match usize::try_from(self.long().await?) {
            Ok(length @ ..=MAX_PART_BYTES) => self.take(length).await,
            _ => Err(corrupt("a length is negative or over 512 MiB")),
        }
    }
}

#[cfg(test)]
mod fuzz {
    use futures::executor::block_on;

    use super::*;
    use crate::fuzz;
    use crate::iceberg::avro::fuzz::{SCHEMA, files, record};

    async fn read(
        input: &[u8],
        pieces: BoxStream<'static, Result<Bytes>>,
    ) -> Result<Vec<RecordBatch>> {
        let framing = |pieces| Framing { pieces, buffer: BytesMut::new(), taken: 0 };
        let header = Arc::new(Header::read(framing(fuzz::pieces(input, 5))).await?);
        let (mut file, roots) = (framing(pieces), Vec::from_iter(0..header.fields.len()));
        file.take(header.length as usize).await?;
        let (mut rows, mut batches) =
            (Records { header, file, roots, block: Bytes::new(), left: 0 }, Vec::new());
        while let Some(batch) = rows.batch(2).await? {
            batches.push(batch);
        }
        Ok(batches)
    }

    #[test]
    fn a_data_file_is_the_same_however_it_arrives() {
        fuzz::bytes(1000, &files(), |(), input| {
            fuzz::however_cut(input, |pieces| block_on(read(input, pieces))).map(drop)
        });
    }

    /// Skipping a value must take the bytes that reading it takes.
    fn check(schema: &str, record: &[u8]) -> Result<()> {
        let (shapes, fields) = shape::of_rows(&serde_json::from_str(schema).map_err(corrupt)?)?;
        let (mut input, mut skipped, mut row) = (Input(record), Input(record), Vec::new());
        for shape in &shapes {
            row.push(shape.read(&mut input).ok_or_else(|| corrupt("a value is malformed"))?);
            shape.skip(&mut skipped).unwrap();
            assert_eq!(input.0.len(), skipped.0.len());
        }
        let memory: usize = row.iter().map(Cell::bytes).sum();
        assert!(memory <= (schema.len() + record.len()) * 4096, "it takes {memory} bytes");
        cells::batch(&Schema::new(fields).into(), &[row]).map(drop)
    }

    #[test]
    fn a_mutant_record_becomes_a_row_or_is_refused() {
        fuzz::bytes(1000, &[((), record())], |(), record| check(SCHEMA, record));
    }

    #[test]
    fn a_mutant_schema_gives_a_row_or_is_refused() {
        fuzz::tokens(1000, &[(record(), SCHEMA)], |record, schema| check(schema, record));
    }

    #[test]
    fn a_list_of_nulls_is_bounded_by_its_bytes() {
        let list = Shape::List(Box::new(Shape::Null));
        // Each of a thousand blocks claims a thousand.
        let bytes = [[0xd0u8, 0x0f].repeat(1000), vec![0; 1000]].concat();
        assert!(list.read(&mut Input(&bytes)).is_none());
    }
}
