//! Finding the files in a table's folder that nothing refers to, such as those of a crashed write.
//!
//! A file that is being written is referred to by nothing yet, so only old files count.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::files::{OwnFolders, require_gc, visit_all};
use crate::error::Result;
use crate::iceberg::line::time_text;
use crate::iceberg::{Table, metadata_file};
use crate::storage::{IO_CONCURRENCY, Listed, location};

const HOUR_MS: i64 = 3_600_000;
pub const DEFAULT_AGE_MS: i64 = 72 * HOUR_MS;
const LEAST_AGE_MS: i64 = 24 * HOUR_MS;

/// What to do about a file that the table seems to know under another prefix.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mismatch {
    #[default]
    Error,
    Ignore,
    Delete,
}

#[derive(Debug, Default)]
pub struct OrphanSearch {
    pub older_than_ms: Option<i64>,
    pub location: Option<String>,
    pub on_mismatch: Mismatch,
    /// From a list of spellings, with commas, to the one that they stand for.
    pub equal_schemes: BTreeMap<String, String>,
    pub equal_authorities: BTreeMap<String, String>,
    /// By open transactions.
    pub in_use: Vec<Needed>,
    /// The folder of the server's own files.
    pub data_dir: String,
}

/// The files that a transaction may yet make part of a table.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Needed {
    pub paths: Vec<String>,
    /// For those that workers write.
    pub name_starts: Vec<String>,
}

impl OrphanSearch {
    /// The orphans, sorted.
    pub async fn run(&self, table: &Table) -> Result<Vec<String>> {
        require_gc(table)?;
        let (storage, now) = (table.io().storage(), table.io().now_ms());
        let cutoff = self.older_than_ms.unwrap_or(now - DEFAULT_AGE_MS);
        if cutoff > now - LEAST_AGE_MS {
            bail!(
                InvalidArgument,
                "older_than is {}, less than 24 hours ago, which could delete the files of a write in progress",
                time_text(cutoff)
            );
        }
        let root = storage.identity(table.metadata().location());
        let folder = self.location.as_ref().map_or(root.clone(), |folder| storage.identity(folder));
        if !OwnFolders::of(table)?.hold(&format!("{folder}/")) {
            bail!(InvalidArgument, "{folder} is not within the table's folder, {root}");
        }

        if format!("{}/", self.data_dir)
            .starts_with(&format!("{}/", storage.resolved(&folder).trim_end_matches('/')))
        {
            bail!(
                InUse,
                "{folder} holds the server's data folder, so not all that is in it is the table's"
            );
        }

        let (mut orphans, mut other_tables) = (Vec::<String>::new(), HashSet::new());
        let own_metadata = storage.identity(&table.metadata_folder()?);
        let mut versions = Vec::new();
        // From the root, since `folder` may itself lie within another table.
        let top = if folder.starts_with(&format!("{root}/")) { &root } else { &folder };
        let mut files = storage.walk(top)?;
        while let Some(file) = files.try_next().await? {
            let path = format!("{top}/{}", file.relative);
            let nested = nested_table(&file).map(|inner| format!("{top}/{inner}/"));
            other_tables.extend(
                nested.filter(|inner| {
                    *inner != format!("{root}/") && !own_metadata.starts_with(inner)
                }),
            );
            let name = location::file_name(&path);
            if metadata_file::is_metadata_file(name) && path == format!("{own_metadata}/{name}") {
                versions.push(path.clone());
            }
            if file.modified_ms < cutoff
                && !file.is_hidden()
                && name != "version-hint.text"
                && path.starts_with(&format!("{folder}/"))
            {
                orphans.push(path);
            }
        }

        refuse_shared_folder(table, versions).await?;

        // By file name, so that a file is found again under any prefix.
        let names: HashSet<&str> = orphans.iter().map(|path| location::file_name(path)).collect();
        let mut needed = BTreeSet::<String>::new();
        let mut keep = |stored: &str| {
            if names.contains(location::file_name(stored)) {
                needed.insert(stored.to_owned());
            }
        };
        visit_all(table, &mut keep).await?;
        self.in_use.iter().flat_map(|needed| &needed.paths).for_each(|path| keep(path));

        let (mut spelled, mut real, mut doubtful) =
            (HashSet::new(), HashSet::new(), HashMap::new());
        for stored in &needed {
            let identity = self.respelled(&storage.identity(stored));
            // The same path below the table's folder, but with another folder before it.
            if !identity.starts_with(&format!("{top}/")) {
                for (at, _) in identity.match_indices('/') {
                    doubtful.insert(format!("{top}{}", &identity[at..]), stored);
                }
            }
            spelled.insert(identity);
            real.insert(storage.resolved(stored));
        }
        orphans.retain(|path| {
            !spelled.contains(&self.respelled(path)) && !real.contains(&storage.resolved(path))
        });
        orphans.retain(|path| !other_tables.iter().any(|inner| path.starts_with(inner)));
        for start in self.in_use.iter().flat_map(|needed| &needed.name_starts) {
            orphans.retain(|path| !location::file_name(path).starts_with(start));
        }
        // What lies behind a link is not in the table's folder.
        let real_top = storage.resolved(top);
        orphans
            .retain(|path| storage.resolved(path) == format!("{real_top}{}", &path[top.len()..]));
        orphans.sort();
        match (self.on_mismatch, orphans.iter().find_map(|path| doubtful.get_key_value(path))) {
            (Mismatch::Error, Some((found, stored))) => bail!(
                InvalidArgument,
                "the table refers to {stored}, which may be {found} under another prefix; say what to do \
                 with prefix_mismatch_mode, equal_schemes or equal_authorities"
            ),
            (Mismatch::Ignore, _) => orphans.retain(|path| !doubtful.contains_key(path)),
            _ => {}
        }
        Ok(orphans)
    }

    fn respelled(&self, location: &str) -> String {
        let Some((scheme, rest)) = location.split_once("://") else { return location.into() };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let equal = |part: &str, to: &BTreeMap<String, String>| {
            let found = to.iter().find(|(list, _)| list.split(',').any(|one| one.trim() == part));
            found.map_or(part, |(_, one)| one).to_owned()
        };
        format!(
            "{}://{}/{path}",
            equal(scheme, &self.equal_schemes),
            equal(authority, &self.equal_authorities)
        )
    }
}

/// An outside catalog may give a new table the folder of one that was renamed.
async fn refuse_shared_folder(table: &Table, mut versions: Vec<String>) -> Result<()> {
    let logged = table.metadata().metadata_log().iter().map(|entry| &*entry.metadata_file);
    let own: HashSet<_> =
        logged.chain(table.metadata_location()).map(location::file_name).collect();
    versions.retain(|path| !own.contains(location::file_name(path)));
    let check = |path: String| async move {
        let json = metadata_file::read_json(table.io(), &path).await;
        let uuid = json.ok().and_then(|json| json["table-uuid"].as_str()?.parse::<Uuid>().ok());
        if uuid.is_some_and(|uuid| uuid != table.metadata().uuid()) {
            bail!(
                InUse,
                "{path} is of another table, whose files would pass for orphans; if that table is gone, delete its metadata files"
            );
        }
        Ok(())
    };
    stream::iter(versions).map(check).buffer_unordered(IO_CONCURRENCY).try_collect().await
}

/// The folder of the table whose metadata file this is, if it lies deeper than the listing's.
fn nested_table(file: &Listed) -> Option<&str> {
    let (folder, name) = file.relative.rsplit_once("/metadata/")?;
    (metadata_file::is_metadata_file(name) && !name.contains('/')).then_some(folder)
}
