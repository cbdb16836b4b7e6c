//! `spile search`.

use std::path::PathBuf;

use indicatif::HumanCount;
use serde_json::json;

use super::client::{self, Client, items, query, text};
use super::print::{print_columns, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// A connector's config. It needs only the class and the connection
    file: PathBuf,
    /// Each must be in the name or the description
    words: Vec<String>,
    #[command(flatten)]
    client: client::Options,
}

pub fn run(Arguments { file, words, client: options }: Arguments) -> anyhow::Result<()> {
    let config = super::apply::read(&file)?;
    let found = Client::new(&options).send(
        "POST",
        &["connector-plugins", &config["connector.class"], "tables"],
        &query([("search", words.join(" ").as_str())]),
        Some(&json!(config)),
    )?;
    if options.json {
        say!("{found:#}");
        return Ok(());
    }
    let rows = items(&found["tables"]).iter().map(|table| {
        vec![
            text(&table["table"]).into(),
            table["rows"].as_u64().map(|rows| HumanCount(rows).to_string()).unwrap_or_default(),
            text(&table["description"]).into(),
        ]
    });
    print_columns(&mut std::io::stdout().lock(), ["TABLE", "ROWS", "DESCRIPTION"], rows)?;
    if found["more"] == true {
        say!("\nThere may be more. Add a word to narrow the search.");
    }
    Ok(())
}
