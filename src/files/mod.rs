//! Files of rows as people and programs save them: CSV, Postgres's text format, and JSON.
//!
//! Reading goes from bytes to [`text`], to a [`Chunk`] of values that are still text, to columns of
//! the wanted types. What is ambiguous is an error that names its line; nothing is guessed.

pub mod compression;
mod delimited;
mod fields;
#[cfg(test)]
mod fuzz;
mod infer;
mod json;
mod layout;
mod options;
mod text;
mod values;

use std::sync::Arc;

use arrow::array::StringArray;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use self::delimited::Delimited;
pub use self::json::members;
pub use self::options::{Format, Header, Options};
use self::text::Text;
pub use self::values::{column, from_json};
use crate::error::{Error, Result};
use crate::iceberg::read::Batches;
use crate::storage::Storage;

pub const MAX_COLUMNS: usize = 4096;

pub type Pieces = BoxStream<'static, Result<Bytes>>;
pub type Chunks = BoxStream<'static, Result<Chunk>>;

/// What a client sends for a statement to load.
pub struct Feed(Mutex<Sent>);

pub enum Sent {
    Bytes(Pieces),
    Batches(SchemaRef, Batches),
}

impl Feed {
    /// `None` says that the client is done. A stream that only stops must not pass for whole.
    pub fn channel<T: Send + 'static>(
        room: usize,
    ) -> (mpsc::Sender<Option<Result<T>>>, BoxStream<'static, Result<T>>) {
        let (sender, mut receiver) = mpsc::channel(room);
        let broken_off = || Some(Err(err!(Cancelled, "the client broke off its rows")));
        let received = stream::poll_fn(move |context| {
            receiver.poll_recv(context).map(|next| next.unwrap_or_else(broken_off))
        });
        (sender, received.fuse().boxed())
    }

    pub fn bytes(pieces: Pieces) -> Self {
        Self(Sent::Bytes(pieces).into())
    }

    pub fn batches(schema: SchemaRef, batches: Batches) -> Self {
        Self(Sent::Batches(schema, batches).into())
    }

    pub fn into_sent(self) -> Sent {
        self.0.into_inner()
    }
}

/// Some rows of one file. The values of a JSON file are still JSON.
pub struct Chunk {
    file: Arc<str>,
    pub names: Vec<String>,
    pub columns: Vec<StringArray>,
    /// Where each row starts.
    pub lines: Vec<u64>,
    /// Lines that are no JSON objects, each with its number and its fault.
    pub broken: Vec<(u64, String, Error)>,
}

/// One statement's reading of files.
#[derive(Clone)]
pub struct Reading {
    pub options: Arc<Options>,
    /// The columns that are being loaded. With none, a file's own are taken.
    pub columns: Option<SchemaRef>,
    pub notices: Arc<Mutex<Vec<String>>>,
    /// Whether to go on after a line that is no JSON object, and give it with the chunk.
    pub keeps_broken_lines: bool,
}

/// Equal for two names that differ only in case, spacing and punctuation.
fn loosely(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// An exact match wins.
pub fn place_of<'a>(mut names: impl Iterator<Item = &'a str> + Clone, name: &str) -> Option<usize> {
    let wanted = loosely(name);
    (names.clone().position(|own| own == name))
        .or_else(|| names.clone().position(|own| own.to_lowercase() == name.trim().to_lowercase()))
        .or_else(|| names.position(|own| !wanted.is_empty() && loosely(own) == wanted))
}

impl Reading {
    pub fn new(options: Arc<Options>, columns: Option<SchemaRef>) -> Self {
        Self { options, columns, notices: Arc::default(), keeps_broken_lines: false }
    }

    fn chunks_of(&self, file: Arc<str>, pieces: Pieces) -> Chunks {
        let (reading, text) = (self.clone(), Text::new(pieces, self.options.encoding));
        let name = file.clone();
        let chunks = match self.options.format {
            Format::Json => json::chunks(text, file, self.keeps_broken_lines),
            _ => stream::once(Delimited::open(text, file, reading))
                .map_ok(|rows| {
                    stream::try_unfold(rows, async |mut rows| {
                        Ok(rows.next_chunk().await?.map(|chunk| (chunk, rows)))
                    })
                })
                .try_flatten()
                .boxed(),
        };
        chunks.map_err(move |error| error.context(&name)).boxed()
    }

    pub fn chunks(&self, storage: Arc<Storage>, files: Vec<String>) -> Chunks {
        let reading = self.clone();
        let open = move |file: String| {
            let (reading, object) = (reading.clone(), storage.object(&file));
            async move {
                let codec = reading.options.compression_of(&file);
                let pieces = compression::unpack(codec, object?.stream_all().await?)?;
                Ok::<_, Error>(reading.chunks_of(file.into(), pieces))
            }
        };
        stream::iter(files).then(open).try_flatten().boxed()
    }

    /// Cutting the text, converting each chunk and the caller's work go on side by side. Batches come
    /// out in order.
    fn batches(&self, mut chunks: Chunks, schema: SchemaRef, threads: usize) -> Batches {
        let (reading, (sender, receiver)) = (self.clone(), mpsc::channel(threads * 2));
        let cut = async move {
            while let Some(chunk) = chunks.try_next().await? {
                let (reading, schema) = (reading.clone(), schema.clone());
                // An ordinary task would wait for this one's thread, though another is idle.
                let converted = tokio::task::spawn_blocking(move || {
                    values::batch(&chunk, &schema, &reading)
                        .map_err(|error| error.context(&chunk.file))
                });
                if sender.send(converted).await.is_err() {
                    break;
                }
                tokio::task::yield_now().await;
            }
            Ok::<_, Error>(())
        };
        let start = async move {
            let cutter = AbortOnDropHandle::new(tokio::spawn(cut));
            let end = stream::once(cutter)
                .filter_map(async |end| end.map_err(Error::from).flatten().err().map(Err));
            ReceiverStream::new(receiver).then(async |converted| converted.await?).chain(end)
        };
        stream::once(start).flatten().boxed()
    }

    pub fn sent(&self, pieces: Pieces, schema: SchemaRef, threads: usize) -> Result<Batches> {
        let pieces = compression::unpack(self.options.compression_of(""), pieces)?;
        Ok(self.batches(self.chunks_of("COPY".into(), pieces), schema, threads))
    }

    pub fn files(
        &self,
        storage: Arc<Storage>,
        files: Vec<String>,
        schema: SchemaRef,
        threads: usize,
    ) -> Batches {
        self.batches(self.chunks(storage, files), schema, threads)
    }

    /// The columns of files, judged by their first rows.
    pub async fn infer(&self, storage: Arc<Storage>, files: Vec<String>) -> Result<SchemaRef> {
        infer::schema(self.chunks(storage, files), self).await
    }
}
