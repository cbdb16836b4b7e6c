//! `spile objects`.

use anyhow::{anyhow, bail, ensure};
use spile_api::Installed;
use spile_hana::ConnectionSettings;

use super::offline;
use super::print::{harmless, print_columns, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// A connector's config file, or a URL as for `spile sql`
    source: String,
    /// With a URL: the connectors' capture.object.prefix
    #[arg(long, default_value = "SPILE_")]
    prefix: String,
    /// What to remove: ids from the list, `copied` for those installed in another database, or `all`.
    /// A connector that uses them gets a gap
    #[arg(long, value_name = "WHAT", num_args = 1..)]
    remove: Vec<String>,
    #[arg(long, conflicts_with = "remove")]
    json: bool,
}

pub async fn run(Arguments { source, prefix, remove, json }: Arguments) -> anyhow::Result<()> {
    let config = if source.contains("://") {
        let (_, mut properties) =
            ConnectionSettings::from_url(&source, std::env::var("HANA_PASSWORD").ok())
                .map_err(|message| anyhow!(message))?;
        let rest = [
            ("connector.class", "HanaTriggerConnector"),
            ("name", "objects"),
            ("topic.prefix", "objects"),
            ("table.include.list", ".*"),
            ("capture.object.prefix", &prefix),
        ];
        properties.extend(rest.map(|(name, value)| (name.into(), value.into())));
        offline::accept(&properties, Vec::new())?
    } else {
        offline::load(source.as_ref())?
    };
    let mut tools = config.connector.tools().await.map_err(|error| config.redact(error))?;
    let installed = tools.installed().await.map_err(|error| config.redact(error))?;
    if json {
        say!("{:#}", serde_json::json!(installed));
    } else if remove.is_empty() {
        let row = |entry: &Installed| {
            [&Some(entry.id.clone()), &entry.table, &entry.owner, &entry.copied_from]
                .map(|cell| cell.clone().unwrap_or_default())
                .into()
        };
        print_columns(
            &mut std::io::stdout().lock(),
            ["ID", "TABLE", "OWNER", "COPIED FROM"],
            installed.iter().map(row),
        )?;
    }
    let picks = |what: &str, entry: &Installed| match what {
        "all" => true,
        "copied" => entry.copied_from.is_some(),
        id => !entry.shared && entry.id.eq_ignore_ascii_case(id),
    };
    if let Some(unknown) = remove.iter().find(|what| {
        !["all", "copied"].contains(&what.as_str())
            && !installed.iter().any(|entry| picks(what, entry))
    }) {
        bail!("{unknown} is not in the list, or can go only with all the rest");
    }
    let mut failures = 0;
    for entry in installed.iter().filter(|entry| remove.iter().any(|what| picks(what, entry))) {
        if entry.shared && failures > 0 {
            break;
        }
        match tools.remove(entry).await {
            Ok(()) => say!("Removed {}", harmless(&entry.id)),
            Err(error) => {
                say!(
                    "Cannot remove {}: {}",
                    harmless(&entry.id),
                    harmless(&config.redact(error).cause)
                );
                failures += 1;
            }
        }
    }
    ensure!(
        failures == 0,
        "{failures} could not be removed. Run it again, as their owner, when the tables are less busy"
    );
    Ok(())
}
