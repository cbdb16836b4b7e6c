//! The rows of the system views about the log. Only a user with CATALOG READ sees them.

use super::files::{VOLUME, segment_path};
use super::records::{column_id, container};
use crate::engine::catalog::Catalog;
use crate::engine::views::{flag, int, row, table, text};
use crate::types::Value;

/// Owns these rows.
pub const LOG_OBJECT: i64 = -1;

type Rows = Option<Vec<Vec<Value>>>;

fn of_log(catalog: &Catalog, id: i64, rows: impl FnOnce(&super::Log) -> Vec<Vec<Value>>) -> Rows {
    catalog.log.as_ref().filter(|_| id == LOG_OBJECT).map(rows)
}

fn path(path: &std::path::Path) -> Value {
    text(&path.to_string_lossy())
}

pub fn volumes(catalog: &Catalog, id: i64) -> Rows {
    let volume = |node| vec![text("indexserver"), int(VOLUME + node)];
    of_log(catalog, id, |log| (0..=i64::from(log.options.scale_out)).map(volume).collect())
}

pub fn parameters(catalog: &Catalog, id: i64) -> Rows {
    of_log(catalog, id, |log| {
        let parameters = [
            (
                "persistence",
                "log_mode",
                text(if log.options.overwrite { "overwrite" } else { "normal" }),
            ),
            (
                "persistence",
                "enable_auto_log_backup",
                text(if log.options.overwrite { "no" } else { "yes" }),
            ),
            (
                "backup",
                "log_backup_parameter_file",
                if log.options.backint {
                    path(&log.options.directory.join("backint.cfg"))
                } else {
                    text("")
                },
            ),
        ];
        parameters
            .map(|(section, key, value)| vec![text("global.ini"), text(section), text(key), value])
            .into()
    })
}

pub fn backup_configuration(catalog: &Catalog, id: i64) -> Rows {
    of_log(catalog, id, |log| {
        let agent = if log.options.backint {
            path(&log.options.directory.join("hdbbackint"))
        } else {
            Value::Null
        };
        vec![vec![agent, flag(log.options.compressed_backups)]]
    })
}

pub fn encryption(catalog: &Catalog, id: i64) -> Rows {
    of_log(catalog, id, |log| {
        [("LOG", log.options.encrypted_log), ("BACKUP", log.options.encrypted_backups)]
            .map(|(scope, on)| vec![text(scope), flag(on)])
            .into()
    })
}

pub fn segments(catalog: &Catalog, id: i64) -> Rows {
    of_log(catalog, id, |log| {
        vec![vec![int(VOLUME), path(&segment_path(&log.options.directory, 0))]]
    })
}

pub fn backups(catalog: &Catalog, id: i64) -> Rows {
    of_log(catalog, id, |log| {
        let entry =
            |id: i64, kind| vec![int(id), text(kind), text("successful"), int(catalog.started)];
        let full = (!log.options.overwrite).then(|| entry(1, "complete data backup"));
        full.into_iter()
            .chain(log.backups.iter().map(|backup| entry(backup.id, "log backup")))
            .collect()
    })
}

pub fn backup_files(catalog: &Catalog, id: i64) -> Rows {
    of_log(catalog, id, |log| {
        let (kind, backint) =
            (text(if log.options.backint { "backint" } else { "file" }), log.options.backint);
        let file = |backup: &super::Backup| {
            let external = if backint { text(&backup.id.to_string()) } else { Value::Null };
            vec![
                int(backup.id),
                int(VOLUME),
                text("volume"),
                int(backup.first),
                int(backup.last),
                path(&backup.path),
                kind.clone(),
                external,
            ]
        };
        log.backups.iter().map(file).collect()
    })
}

pub fn containers(catalog: &Catalog, id: i64) -> Rows {
    let table = table(catalog, id).filter(|table| table.column_store)?;
    let last = i64::from(table.partitions);
    Some(
        (last.min(1)..=last)
            .map(|part| {
                row(
                    &table.object,
                    [int(part), int(container(id, table.truncations, part)), text("$container$")],
                )
            })
            .collect(),
    )
}

pub fn column_ids(catalog: &Catalog, id: i64) -> Rows {
    let table = table(catalog, id).filter(|table| table.column_store)?;
    Some(
        table
            .columns
            .iter()
            .map(|column| row(&table.object, [text(&column.name), int(column_id(column.id))]))
            .collect(),
    )
}
