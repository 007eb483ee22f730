//! Avro messages, whose schema is in a file or in Confluent's registry.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use url::Url;

use crate::catalog::http::{self as web, Effect, Http};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::avro::Input;
use crate::iceberg::cells::Cell;
use crate::iceberg::read::avro::shape::{self, Shape};
use crate::storage::Storage;
use crate::stream::{Given, SCHEMA_FILE};

const MAX_SCHEMAS: usize = 10_000;

#[derive(Clone)]
enum Origin {
    File(String),
    /// With its `user:password`.
    Registry(Url, Option<String>),
}

pub struct Layout {
    shapes: Vec<Shape>,
    pub schema: SchemaRef,
}

#[derive(Clone)]
pub struct Avro {
    origin: Origin,
    /// By id. A file's has none.
    known: HashMap<Option<u32>, Arc<Layout>>,
}

impl Avro {
    pub fn of_file(given: &mut Given) -> Result<Self> {
        Ok(Self { origin: Origin::File(given.require(SCHEMA_FILE)?), known: HashMap::new() })
    }

    pub fn of_registry(given: &mut Given) -> Result<Self> {
        let key = "avro-confluent.url";
        let url = given
            .take("avro-confluent.schema-registry.url")
            .map_or_else(|| given.require(key), Ok)?;
        given.one_of("avro-confluent.basic-auth.credentials-source", &["USER_INFO"])?;
        let origin = Origin::Registry(
            web::url(&url, key)?,
            given.take("avro-confluent.basic-auth.user-info"),
        );
        Ok(Self { origin, known: HashMap::new() })
    }

    pub fn has_file(&self) -> bool {
        matches!(self.origin, Origin::File(_))
    }

    /// A message's schema id and its datum.
    pub fn split<'a>(&self, message: &'a [u8]) -> Result<(Option<u32>, &'a [u8])> {
        match message {
            _ if self.has_file() => Ok((None, message)),
            [0, a, b, c, d, datum @ ..] => Ok((Some(u32::from_be_bytes([*a, *b, *c, *d])), datum)),
            _ => bail!(InvalidValue, "the message doesn't start with a zero byte and a schema id"),
        }
    }

    async fn schema_text(&self, id: Option<u32>, storage: &Arc<Storage>) -> Result<Vec<u8>> {
        let (url, login) = match &self.origin {
            Origin::File(path) => return Ok(storage.object(path)?.read().await?.into()),
            Origin::Registry(url, login) => (url, login),
        };
        let (base, id) = (url.as_str().trim_end_matches('/'), id.unwrap_or_default());
        let mut request = http::Request::get(format!("{base}/schemas/ids/{id}"));
        if let Some(login) = login {
            request =
                request.header("authorization", format!("Basic {}", BASE64_STANDARD.encode(login)));
        }
        let reply = Http::new(storage)?.send(request, Default::default(), Effect::None).await;
        match reply.and_then(|reply| reply.accepted()?.json()) {
            Ok(reply) => Ok(reply["schema"].as_str().unwrap_or_default().into()),
            Err(error) if error.kind() == ErrorKind::UndefinedObject => {
                bail!(InvalidValue, "the schema registry has no schema {id}")
            }
            Err(error) => Err(error.context("the schema registry")),
        }
    }

    pub async fn layout(&mut self, id: Option<u32>, storage: &Arc<Storage>) -> Result<Arc<Layout>> {
        if let Some(known) = self.known.get(&id) {
            return Ok(known.clone());
        }
        let json =
            serde_json::from_slice(&self.schema_text(id, storage).await?).map_err(Error::from);
        let parsed = json.and_then(|json| shape::of_rows(&json));
        let (shapes, fields) =
            parsed.map_err(|error| err!(InvalidValue, "the Avro schema can't be used: {error}"))?;
        if self.known.len() == MAX_SCHEMAS {
            self.known.clear();
        }
        let layout = Arc::new(Layout { shapes, schema: Schema::new(fields).into() });
        self.known.insert(id, layout.clone());
        Ok(layout)
    }
}

impl Layout {
    pub fn read(&self, datum: &[u8]) -> Result<Vec<Cell>> {
        let mut input = Input(datum);
        let row: Option<Vec<_>> = self.shapes.iter().map(|shape| shape.read(&mut input)).collect();
        row.filter(|_| input.0.is_empty())
            .ok_or_else(|| err!(InvalidValue, "the message doesn't fit its Avro schema"))
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;
    use crate::fuzz;
    use crate::iceberg::avro::fuzz::{SCHEMA, record};
    use crate::iceberg::cells;

    /// Only an error of a value sets a message aside, and a batch that fails stops the pipeline.
    #[test]
    fn a_mutant_message_is_a_row_or_is_rejected() {
        // Nothing is asked of the registry.
        let origin = Origin::Registry(Url::parse("http://127.0.0.1").unwrap(), None);
        let avro = Avro { origin, known: HashMap::new() };
        let (shapes, fields) = shape::of_rows(&serde_json::from_str(SCHEMA).unwrap()).unwrap();
        let layout = Layout { shapes, schema: Schema::new(fields).into() };
        let sample = [vec![0, 0, 0, 0, 7], record()].concat();
        fuzz::bytes(2000, &[((), sample)], |(), message| {
            let row = avro.split(message).and_then(|(_, datum)| layout.read(datum));
            let row = row.inspect_err(|error| assert!(error.is_of_value()))?;
            cells::batch(&layout.schema, &[row]).unwrap();
            Ok(())
        });
    }
}
