//! The listing of all tables that protocols ask for.

use arrow::datatypes::{Schema, SchemaRef};

use super::output;
use super::statements::Context;
use super::statements::describe::Object;
use super::transaction::FullName;
use crate::catalog::ObjectKind;
use crate::error::Result;
use crate::iceberg::types;

/// A catalog, a namespace in it, or a table in that, with its columns if they were asked for.
#[derive(Debug, Clone)]
pub struct Listing {
    pub catalog: String,
    pub namespace: Option<String>,
    pub table: Option<String>,
    pub is_view: bool,
    pub columns: Option<SchemaRef>,
    /// The columns of its primary key.
    pub key: Vec<String>,
}

impl Context<'_> {
    /// A table that can't be loaded, or a catalog that is down, must not hide all the others.
    pub(super) fn or_left_out<T>(&mut self, found: Result<T>) -> Option<T> {
        found
            .inspect_err(|error| self.notices.push(format!("left out of the listing: {error}")))
            .ok()
    }

    pub(super) async fn listed(&mut self, name: &FullName) -> Option<Object> {
        let object = self.object(name).await;
        self.or_left_out(object)
    }

    pub(super) async fn list_all(&mut self, with_columns: bool) -> Result<Vec<Listing>> {
        let mut all = Vec::new();
        for catalog in self.transaction.visible_catalogs() {
            let listing = Listing {
                catalog: catalog.clone(),
                namespace: None,
                table: None,
                is_view: false,
                columns: None,
                key: Vec::new(),
            };
            all.push(listing.clone());
            let namespaces = self.transaction.visible_namespaces(&catalog).await;
            for namespace in self.or_left_out(namespaces).unwrap_or_default() {
                let listing = Listing { namespace: Some(namespace.clone()), ..listing.clone() };
                all.push(listing.clone());
                let objects = self.transaction.visible_objects(&catalog, &namespace).await;
                for (table, kind) in self.or_left_out(objects).unwrap_or_default() {
                    let name = FullName::new(&catalog, &namespace, &table);
                    let loaded = if with_columns { self.listed(&name).await } else { None };
                    let key = loaded.iter().flat_map(|table| {
                        let mut ids = Vec::from_iter(table.schema().identifier_field_ids());
                        ids.sort_unstable();
                        ids.into_iter()
                            .filter_map(|id| Some(table.schema().name_by_field_id(id)?.into()))
                    });
                    let key = key.collect();
                    let columns = loaded.and_then(|table| types::query_schema(table.schema()).ok());
                    all.push(Listing {
                        table: Some(table),
                        is_view: kind == ObjectKind::View,
                        columns: columns.as_deref().map(stored_columns),
                        key,
                        ..listing.clone()
                    });
                }
            }
        }
        Ok(all)
    }
}

fn stored_columns(schema: &Schema) -> SchemaRef {
    let fields = schema
        .fields()
        .iter()
        .map(|field| field.as_ref().clone().with_data_type(output::plain(field.data_type())));
    Schema::new(fields.collect::<Vec<_>>()).into()
}
