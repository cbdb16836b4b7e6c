//! `spile cluster`.

use super::client::{self, Client, items, text};
use super::print::{harmless, print_columns, say, time};
use super::tables::print_trouble;

pub fn run(options: &client::Options) -> anyhow::Result<()> {
    let client = Client::new(options);
    let mut cluster = client.get(&["cluster"])?;
    cluster["orphans"] = client.get(&["orphans"])?;
    if options.json {
        say!("{cluster:#}");
        return Ok(());
    }
    let rows = cluster["workers"].as_object().into_iter().flatten().map(|(worker, tasks)| {
        let names =
            items(tasks).iter().map(|id| format!("{}-{}", text(&id["connector"]), id["task"]));
        vec![worker.clone(), names.collect::<Vec<_>>().join(", ")]
    });
    print_columns(&mut std::io::stdout().lock(), ["WORKER", "TASKS"], rows)?;
    for failing in items(&cluster["failing_loops"]) {
        let owner = failing["connector"].as_str().unwrap_or(text(&cluster["worker_id"]));
        let subject = format!("The {} loop of {owner}", text(&failing["name"]));
        print_trouble(&harmless(&subject), failing)?;
    }
    for warning in items(&cluster["warnings"]) {
        say!("\n{}", harmless(text(&warning["message"])));
    }
    for orphan in items(&cluster["orphans"]) {
        say!(
            "\nThe deleted connector {} keeps its objects in the source until {}.",
            harmless(text(&orphan["connector"])),
            time(&orphan["remove_at_ms"])
        );
        if let Some(error) = orphan["error"].as_str() {
            say!("{}", harmless(error));
        }
        for alert in items(&orphan["alerts"]) {
            print_trouble(&harmless(text(&alert["table"])), alert)?;
        }
    }
    Ok(())
}
