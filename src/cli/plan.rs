//! `spile plan`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::ensure;
use serde_json::json;
use spile_api::settings::Problem;
use spile_api::{Script, TableId, TablePlan};

use super::offline;
use super::print::{harmless, harmless_lines, print_columns, say};
use crate::format::check_collisions;
use crate::settings::connector::ConnectorConfig;
use crate::settings::lifecycle::SnapshotMode;
use crate::settings::list_problems;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Purpose {
    Install,
    Remove,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The connector's config, as JSON
    file: PathBuf,
    /// Print only the SQL for a DBA to run, in autocommit mode
    #[arg(long, value_name = "PURPOSE", conflicts_with = "json")]
    sql: Option<Purpose>,
    /// The workers' group.id, for the ACLs
    #[arg(long, value_name = "ID", default_value = "spile")]
    group: String,
    #[arg(long)]
    json: bool,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut problems = Vec::new();
    let properties = offline::read(&arguments.file, &mut problems)?;
    let config = offline::accept(&properties, problems)?;
    let redact = |error| config.redact(error);
    let mut tools = config.connector.tools().await.map_err(redact)?;
    if let Some(purpose) = arguments.sql {
        let script = match purpose {
            Purpose::Install => ensure_usable(&config, &[]).await.map(|()| Script::Install)?,
            Purpose::Remove => Script::Remove,
        };
        for statement in tools.script(script).await.map_err(redact)? {
            say!("{statement};");
        }
        return Ok(());
    }
    let mut tables = tools.plan().await.map_err(redact)?;
    if config.life.snapshot_mode == SnapshotMode::InitialOnly {
        for table in &mut tables {
            (table.capture, table.objects) = ("copied once".into(), Vec::new());
            table.grants.retain(|grant| grant.starts_with("GRANT SELECT"));
        }
    }
    // First, as it lists the grants that may mend a problem.
    print(&config, &tables, config.router(&properties), &arguments)?;
    ensure_usable(&config, &tables).await
}

async fn ensure_usable(config: &ConnectorConfig, tables: &[TablePlan]) -> anyhow::Result<()> {
    let redact = |error| config.redact(error);
    let inventory = config.connector.inventory().await.map_err(redact)?;
    let mut problems = inventory.unmatched;
    problems.extend(config.table_problems(&inventory.tables).await.map_err(redact)?);
    let impossible = tables.iter().filter(|table| table.capture.starts_with("not possible"));
    problems.extend(impossible.map(|table| Problem::new(table.id.to_string(), &table.capture)));
    ensure!(
        problems.is_empty(),
        "The config has problems:\n{}",
        harmless_lines(&list_problems(&problems))
    );
    Ok(())
}

fn print(
    config: &ConnectorConfig,
    tables: &[TablePlan],
    topic_of: impl Fn(&TableId) -> String,
    arguments: &Arguments,
) -> anyhow::Result<()> {
    let side_topics: Vec<_> = config.side_topics.names().cloned().collect();
    check_collisions(
        &config.format,
        &tables.iter().map(|table| table.id.clone()).collect::<Vec<_>>(),
        &side_topics,
    )?;
    let has_ddl = |topic: &String| {
        tables.iter().any(|table| config.ddl_topic(&table.id).as_ref() == Some(topic))
    };
    let other_topics: Vec<_> =
        config.format.ddl_topic().filter(has_ddl).into_iter().chain(side_topics).collect();
    let acls = acls(config, tables.iter().map(|table| topic_of(&table.id)), &arguments.group);
    if arguments.json {
        let describe = |table: &TablePlan| {
            let mut entry = json!(table);
            (entry["table"], entry["topic"]) =
                (table.id.to_string().into(), topic_of(&table.id).into());
            entry
        };
        say!(
            "{:#}",
            json!({ "tables": tables.iter().map(describe).collect::<Vec<_>>(), "other_topics": other_topics, "acls": acls })
        );
        return Ok(());
    }
    let row = |table: &TablePlan| {
        vec![
            table.id.to_string(),
            table.rows.to_string(),
            table.key.join(","),
            topic_of(&table.id),
            table.capture.clone(),
        ]
    };
    print_columns(
        &mut std::io::stdout().lock(),
        ["TABLE", "ROWS", "KEY", "TOPIC", "CAPTURE"],
        tables.iter().map(row),
    )?;
    let objects = tables
        .iter()
        .map(|table| table.objects.clone())
        .find(|objects| !objects.is_empty())
        .unwrap_or_default();
    let grants =
        tables.iter().flat_map(|table| &table.grants).map(|grant| format!("{grant};")).collect();
    for (heading, lines) in [
        ("Objects for each recorded table", objects),
        ("Grants", grants),
        ("Other topics", other_topics),
        ("Kafka ACLs", acls),
    ] {
        if !lines.is_empty() {
            say!(
                "\n{heading}:\n  {}",
                lines.iter().map(|line| harmless(line)).collect::<Vec<_>>().join("\n  ")
            );
        }
    }
    Ok(())
}

fn acls(
    config: &ConnectorConfig,
    table_topics: impl Iterator<Item = String>,
    group: &str,
) -> Vec<String> {
    let (prefix, side) = (config.format.prefix.to_string(), &config.side_topics);
    let others = [
        config.format.ddl_topic(),
        side.heartbeat.clone(),
        side.notification.clone(),
        side.dead_letters.clone(),
    ];
    let written: BTreeSet<_> = others.into_iter().flatten().chain(table_topics).collect();
    let mut acls = vec![
        format!("Read, Write, DescribeConfigs and Create on the topics {group}-*"),
        format!("Read, Write, DescribeConfigs and Create on the topics {prefix}*"),
    ];
    acls.extend(
        written
            .iter()
            .filter(|topic| !topic.starts_with(&prefix))
            .map(|topic| format!("Read, Write, DescribeConfigs and Create on the topic {topic}")),
    );
    acls.extend(config.plugin.stores_rows.then(|| format!("Delete on the topics {group}-rows-*")));
    acls.extend(side.signal.iter().map(|topic| format!("Read and Create on the topic {topic}")));
    acls.extend([
        format!("Read on the group {group}"),
        format!("Write on the transactional ids {group}-* and connect-cluster-{group}"),
    ]);
    acls
}
