//! Filling the tables of `facts.sql` that describe tables, views and their columns.

use std::sync::OnceLock;

use arrow::datatypes::{DataType, TimeUnit};
use iceberg::spec::NestedField;

use super::definitions::{PRIVATE, definitions};
use super::eval::{Facts, Program};
use super::facts::{BUILT_IN_SCHEMAS, Oids, Schema, oid_of_definition};
use super::kinds::{self, Type};
use crate::auth::{ADMIN, PUBLIC, Privilege, Scope};
use crate::catalog::{ObjectKind, TEMPORARY};
use crate::error::Result;
use crate::exec::{Params, Planner};
use crate::iceberg::cells::{Cell, row};
use crate::iceberg::{defaults, types};
use crate::sql::output::plain;
use crate::sql::parser::{parse_query, quote_ident};
use crate::sql::statements::Context;
use crate::sql::statements::describe::Object;
use crate::sql::transaction::FullName;

/// With their letters in an access list.
const ROW_PRIVILEGES: [(Privilege, char); 4] = [
    (Privilege::Insert, 'a'),
    (Privilege::Select, 'r'),
    (Privilege::Update, 'w'),
    (Privilege::Delete, 'd'),
];

fn add(facts: &mut Facts, table: &str, row: Vec<Cell>) {
    facts.entry(table.into()).or_default().push(row);
}

/// A row of `relations` with nothing known past its width.
fn bare_relation(
    oid: i64,
    name: &str,
    schema: i64,
    kind: &str,
    owner: i64,
    width: usize,
) -> Vec<Cell> {
    [row![oid, name, schema, kind, owner, width as i64], vec![Cell::Null; 6], row![0]].concat()
}

fn column(relation: i64, number: usize, field: &NestedField) -> Result<Vec<Cell>> {
    let data_type = plain(&types::query_type(&field.field_type)?);
    let (digits, scale, second_digits) = match data_type {
        DataType::Int32 => (Some(32), Some(0), None),
        DataType::Int64 => (Some(64), Some(0), None),
        DataType::Float32 => (Some(24), None, None),
        DataType::Float64 => (Some(53), None, None),
        DataType::Decimal128(digits, scale) => {
            (Some(i32::from(digits)), Some(i32::from(scale)), None)
        }
        DataType::Date32 => (None, None, Some(0)),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => (None, None, Some(9)),
        DataType::Timestamp(..) | DataType::Time64(_) => (None, None, Some(6)),
        _ => (None, None, None),
    };
    let kind = kinds::of_arrow(&data_type);
    // Clients expect a literal to be cast to its type, as Postgres shows it.
    let default = defaults::sql_text(field).map(|text| match text.starts_with('\'') {
        true => format!("{text}::{}", kinds::standard_name(&kind)),
        false => text,
    });
    Ok(row![
        relation,
        number as i64,
        &field.name,
        i64::from(kind.oid()),
        kinds::modifier(&data_type),
        field.required,
        default,
        field.doc.as_ref(),
        types::sql_name(&field.field_type),
        digits,
        scale,
        second_digits,
    ])
}

/// The catalogs' own tables and views.
fn built_in(planner: &Planner, admin: i64) -> Result<Facts> {
    let mut facts = Facts::new();
    for (key @ (schema, name), definition) in
        definitions()?.relations.iter().filter(|(key, _)| key.0 != PRIVATE)
    {
        let query = parse_query(&format!("SELECT * FROM {schema}.{name}"))?;
        let (columns, oid) = (
            Program::new(planner, &Params::default(), &query)?.schema,
            oid_of_definition(key, definition),
        );
        let home =
            BUILT_IN_SCHEMAS.iter().find(|(own, _)| own == schema).map_or(0, |(_, oid)| *oid);
        let kind = if definition.oid.is_some() { "r" } else { "v" };
        add(
            &mut facts,
            "relations",
            bare_relation(oid, name, home, kind, admin, columns.fields().len()),
        );
        for (number, field) in (1i64..).zip(columns.fields()) {
            let kind: Type = kinds::of_field(field);
            let known = row![oid, number, field.name(), i64::from(kind.oid()), -1, false];
            add(&mut facts, "columns", [known, vec![Cell::Null; 6]].concat());
        }
    }
    Ok(facts)
}

impl Context<'_> {
    /// Only with a planner does it load each table for its details.
    pub(super) async fn relation_facts(
        &mut self,
        home: &str,
        schemas: &[Schema],
        planner: Option<&Planner>,
        oids: &mut Oids,
        facts: &mut Facts,
    ) -> Result<()> {
        static BUILT_IN: OnceLock<Result<Facts>> = OnceLock::new();
        if let Some(planner) = planner {
            facts.extend(BUILT_IN.get_or_init(|| built_in(planner, oids.role(ADMIN))).clone()?);
        }
        for schema @ Schema { catalog, namespace, .. } in schemas {
            let objects = match self.transaction.visible_objects(catalog, namespace).await {
                objects if catalog == home => objects?,
                objects => self.or_left_out(objects).unwrap_or_default(),
            };
            for (name, kind) in objects {
                let standard = match kind {
                    ObjectKind::View => "VIEW",
                    _ if catalog == TEMPORARY => "LOCAL TEMPORARY",
                    _ => "BASE TABLE",
                };
                add(facts, "names", row![&schema.name, &name, standard]);
                if planner.is_some() {
                    let name = FullName::new(catalog, namespace, &name);
                    let object = self.listed(&name).await;
                    self.describe_relation(schema, &name, kind, object, oids, facts)?;
                }
            }
            if planner.is_some()
                && let Ok(Some(properties)) =
                    self.transaction.find_namespace(catalog, namespace).await
                && let Some(comment) = properties.get("comment")
            {
                add(facts, "namespace_comments", row![schema.oid, comment]);
            }
        }
        Ok(())
    }

    /// There is no `object` if it can't be loaded.
    fn describe_relation(
        &self,
        schema: &Schema,
        name: &FullName,
        kind: ObjectKind,
        object: Option<Object>,
        oids: &mut Oids,
        facts: &mut Facts,
    ) -> Result<()> {
        let (scope, own_name) = (name.scope(), &name.object.name);
        let (owner, kind) =
            (oids.role(&self.owner_of(&scope)), if kind == ObjectKind::View { "v" } else { "r" });
        let Some(object) = object else {
            add(
                facts,
                "relations",
                bare_relation(oids.of(&[&name.to_string()]), own_name, schema.oid, kind, owner, 0),
            );
            return Ok(());
        };
        let (identity, definition, snapshot) = match &object {
            Object::Table(table) => {
                (table.metadata().uuid().to_string(), None, table.metadata().current_snapshot())
            }
            Object::View(view) => (view.metadata().uuid().to_string(), view.sql().ok(), None),
            Object::Hudi(table, ..) => (table.location().to_owned(), None, None),
        };
        let (oid, fields) = (oids.of(&[&identity]), object.schema().as_struct().fields());
        let is_allowed = |privilege: Privilege| self.transaction.require(privilege, &scope).is_ok();
        // Counts are of the rows, and so only for those who may read them.
        let total = |key: &str| match snapshot {
            _ if !is_allowed(Privilege::Select) || matches!(object, Object::Hudi(..)) => None,
            None => Some(0),
            Some(snapshot) => {
                snapshot.summary().additional_properties.get(key)?.parse::<i64>().ok()
            }
        };
        let privileges =
            Privilege::NAMES.into_iter().filter(|(privilege, _)| is_allowed(*privilege));
        let partitioning =
            Some(object.partition_fields().join(", ")).filter(|fields| !fields.is_empty());
        let relation = row![
            oid,
            own_name,
            schema.oid,
            kind,
            owner,
            fields.len() as i64,
            Cell::list(privileges.map(|(_, name)| name)),
            self.access_list(oid, &scope, facts),
            object.properties().get("comment"),
            definition,
            partitioning,
            total("total-records").filter(|_| kind == "r"),
            total("total-files-size"),
        ];
        add(facts, "relations", relation);
        for (at, field) in fields.iter().enumerate() {
            add(facts, "columns", column(oid, at + 1, field)?);
        }

        let ids = Vec::from_iter(object.schema().identifier_field_ids());
        let key = Vec::from_iter((1i64..).zip(fields).filter(|(_, field)| ids.contains(&field.id)));
        // A key that has a nested field can't be told in Postgres's terms.
        if !key.is_empty() && key.len() == ids.len() {
            let (index, name) = (oids.of(&[&identity, "index"]), format!("{own_name}_pkey"));
            let numbers = Cell::list(key.iter().map(|(number, _)| *number));
            let names = Cell::list(key.iter().map(|(_, field)| quote_ident(&field.name)));
            add(
                facts,
                "keys",
                row![oids.of(&[&identity, "key"]), index, oid, &name, numbers, names],
            );
            add(facts, "relations", bare_relation(index, &name, schema.oid, "i", owner, key.len()));
            for (at, (_, field)) in key.into_iter().enumerate() {
                let part = NestedField::optional(0, &field.name, (*field.field_type).clone());
                add(facts, "columns", column(index, at + 1, &part)?);
            }
        }
        Ok(())
    }

    /// Adds the grants on the object itself that `system.grants` would show. As in Postgres, the list
    /// is null while there are none but the owner's.
    fn access_list(&self, oid: i64, scope: &Scope, facts: &mut Facts) -> Cell {
        let (rights, owner) = (&self.transaction.rights, self.owner_of(scope));
        let grants = rights.rules.grants.get(scope).into_iter().flatten();
        let grants = Vec::from_iter(grants.filter(|grant| {
            rights.acts_as(&grant.grantee) || rights.allow(Privilege::Owner, scope)
        }));
        let mut grantees = Vec::from_iter(
            grants.iter().map(|grant| &grant.grantee).filter(|name| **name != owner),
        );
        grantees.dedup();
        let items = std::iter::once(&owner).chain(grantees.iter().copied()).map(|grantee| {
            let holds = |privilege| {
                *grantee == owner
                    || grants
                        .iter()
                        .any(|grant| grant.grantee == *grantee && grant.privilege == privilege)
            };
            let (shown, listed) = if grantee == PUBLIC {
                ("PUBLIC", String::new())
            } else {
                (grantee.as_str(), quote_ident(grantee))
            };
            let held = ROW_PRIVILEGES.into_iter().filter(|(privilege, _)| holds(*privilege));
            let letters = held.map(|(privilege, letter)| {
                add(facts, "grants", row![oid, shown, privilege.name()]);
                letter
            });
            format!("{listed}={}/{}", letters.collect::<String>(), quote_ident(&owner))
        });
        let items = Cell::list(items);
        if grantees.is_empty() { Cell::Null } else { items }
    }
}
