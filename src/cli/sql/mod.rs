//! `spile sql`.

mod script;

use std::io::{self, Write};

use anyhow::{Context, anyhow};
use spile_api::{ErrorKind, Row, Value};
use spile_hana::sql::Statement;
use spile_hana::{Connection, ConnectionSettings, Outcome};

use self::script::Script;
use super::print::print_columns;

#[derive(clap::Args)]
pub struct Arguments {
    /// hdbsql://USER:PASSWORD@HOST:PORT, with ?dbname=, sslmode= and sslrootcert= as in a connector.
    /// Without a password, HANA_PASSWORD is used
    url: String,
    /// One or more statements, separated by semicolons. The default is standard input
    #[arg(allow_hyphen_values = true)]
    statement: Option<String>,
    /// Print each row as a JSON object of strings and nulls
    #[arg(long)]
    json: bool,
    /// Keep changes only when a statement says COMMIT
    #[arg(long)]
    no_autocommit: bool,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let password = std::env::var("HANA_PASSWORD").ok();
    let (settings, _) = ConnectionSettings::from_url(&arguments.url, password)
        .map_err(|message| anyhow!(message))?;
    let mut connection = Connection::open(&settings).await.map_err(explain)?;
    connection.set_autocommit(!arguments.no_autocommit).await;

    let lines: Box<dyn Iterator<Item = io::Result<String>>> = match arguments.statement {
        Some(text) => Box::new([Ok(text)].into_iter()),
        None => Box::new(io::stdin().lines()),
    };
    for (statement, number) in Script::new(lines).zip(1..) {
        let statement = Statement::new(statement.context("Cannot read the script as UTF-8")?);
        let outcome = connection
            .run(&statement)
            .await
            .map_err(explain)
            .with_context(|| format!("Statement {number}"))?;
        let mut out = io::BufWriter::new(io::stdout().lock());
        match outcome {
            Outcome::Rows { columns, rows } if arguments.json => {
                print_json(&mut out, &columns, &rows)?
            }
            Outcome::Rows { columns, rows } => print_table(&mut out, columns, &rows)?,
            _ if arguments.json => {}
            Outcome::Affected(count) => writeln!(out, "{} affected", count_rows(count))?,
            Outcome::Done => writeln!(out, "OK")?,
        }
        out.flush()?;
    }
    Ok(())
}

/// Most remedies speak of connectors and tasks, which this command has none of.
fn explain(error: spile_api::Error) -> anyhow::Error {
    match error.kind {
        ErrorKind::Unavailable | ErrorKind::Config => error.into(),
        _ => anyhow!(error.cause),
    }
}

fn count_rows(count: usize) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}

fn print_json(out: &mut impl Write, columns: &[String], rows: &[Row]) -> io::Result<()> {
    rows.iter().try_for_each(|row| {
        let texts = row.iter().map(|value| (*value != Value::Null).then(|| value.to_string()));
        writeln!(out, "{}", columns.iter().cloned().zip(texts).collect::<serde_json::Value>())
    })
}

fn print_table(out: &mut impl Write, columns: Vec<String>, rows: &[Row]) -> io::Result<()> {
    print_columns(out, columns, rows.iter().map(|row| row.iter().map(Value::to_string).collect()))?;
    writeln!(out, "({})", count_rows(rows.len()))
}
