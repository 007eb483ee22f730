//! The answers to Flight SQL's metadata commands.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow_flight::error::FlightError;
use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{
    Command, SqlInfo, SqlNullOrdering, SqlSupportedCaseSensitivity, SqlSupportedTransaction,
};

use super::{keys, type_info};
use crate::error::Result;
use crate::sql::{Listing, Session};

const TABLE: &str = "TABLE";
const VIEW: &str = "VIEW";

pub fn has_answer(command: &Command) -> bool {
    matches!(
        command,
        Command::CommandGetCatalogs(_)
            | Command::CommandGetDbSchemas(_)
            | Command::CommandGetTables(_)
            | Command::CommandGetTableTypes(_)
            | Command::CommandGetSqlInfo(_)
            | Command::CommandGetXdbcTypeInfo(_)
            | Command::CommandGetPrimaryKeys(_)
            | Command::CommandGetExportedKeys(_)
            | Command::CommandGetImportedKeys(_)
            | Command::CommandGetCrossReference(_)
    )
}

pub async fn answer(session: &Session, command: Command) -> Result<RecordBatch> {
    match command {
        Command::CommandGetPrimaryKeys(asked) => {
            return keys::primary(asked, session.list(true).await?);
        }
        Command::CommandGetExportedKeys(_)
        | Command::CommandGetImportedKeys(_)
        | Command::CommandGetCrossReference(_) => return Ok(keys::foreign()),
        _ => {}
    }
    let with_columns =
        matches!(&command, Command::CommandGetTables(tables) if tables.include_schema);
    let lists = matches!(
        command,
        Command::CommandGetCatalogs(_)
            | Command::CommandGetDbSchemas(_)
            | Command::CommandGetTables(_)
    );
    let all = if lists { session.list(with_columns).await? } else { Vec::new() };
    build(command, all).map_err(|error| err!(InvalidArgument, "{error}"))
}

fn build(command: Command, all: Vec<Listing>) -> Result<RecordBatch, FlightError> {
    match command {
        Command::CommandGetCatalogs(command) => {
            let mut builder = command.into_builder();
            all.into_iter()
                .filter(|item| item.namespace.is_none())
                .for_each(|item| builder.append(item.catalog));
            builder.build()
        }
        Command::CommandGetDbSchemas(command) => {
            let mut builder = command.into_builder();
            for item in all {
                if let (Some(namespace), None) = (item.namespace, item.table) {
                    builder.append(item.catalog, namespace);
                }
            }
            builder.build()
        }
        Command::CommandGetTables(command) => {
            let mut builder = command.into_builder();
            for item in all {
                if let (Some(namespace), Some(table)) = (item.namespace, item.table) {
                    let columns = item
                        .columns
                        .map_or_else(Schema::empty, |columns| super::service::tag_uuids(&columns));
                    builder.append(
                        item.catalog,
                        namespace,
                        table,
                        if item.is_view { VIEW } else { TABLE },
                        &columns,
                    )?;
                }
            }
            builder.build()
        }
        Command::CommandGetTableTypes(command) => {
            let mut builder = command.into_builder();
            builder.append(TABLE);
            builder.append(VIEW);
            builder.build()
        }
        Command::CommandGetXdbcTypeInfo(command) => {
            command.into_builder(&type_info::all()?).build()
        }
        Command::CommandGetSqlInfo(command) => {
            let mut info = SqlInfoDataBuilder::new();
            info.append(SqlInfo::FlightSqlServerName, "Tarn");
            info.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
            info.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
            info.append(SqlInfo::FlightSqlServerReadOnly, false);
            info.append(SqlInfo::FlightSqlServerSql, true);
            info.append(SqlInfo::FlightSqlServerSubstrait, false);
            info.append(
                SqlInfo::FlightSqlServerTransaction,
                SqlSupportedTransaction::Savepoint as i32,
            );
            info.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
            for offered in [
                SqlInfo::FlightSqlServerCancel,
                SqlInfo::FlightSqlServerBulkIngestion,
                SqlInfo::FlightSqlServerIngestTransactionsSupported,
                SqlInfo::SqlDdlCatalog,
                SqlInfo::SqlDdlSchema,
                SqlInfo::SqlDdlTable,
                SqlInfo::SqlTransactionsSupported,
                SqlInfo::SqlSavepointsSupported,
                SqlInfo::SqlBatchUpdatesSupported,
                SqlInfo::SqlCatalogAtStart,
                SqlInfo::SqlSupportsColumnAliasing,
            ] {
                info.append(offered, true);
            }
            info.append(
                SqlInfo::SqlIdentifierCase,
                SqlSupportedCaseSensitivity::SqlCaseSensitivityCaseInsensitive as i32,
            );
            info.append(SqlInfo::SqlNullOrdering, SqlNullOrdering::SqlNullsSortedHigh as i32);
            info.append(SqlInfo::SqlCatalogTerm, "catalog");
            info.append(SqlInfo::SqlSchemaTerm, "namespace");
            info.append(SqlInfo::SqlSearchStringEscape, "\\");
            command.into_builder(&info.build()?).build()
        }
        other => Err(FlightError::NotYetImplemented(other.type_url().into())),
    }
}
