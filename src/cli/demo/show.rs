//! Follows the demo's topics, prints their changes and checks their chains.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::ensure;
use rdkafka::Message;
use serde_json::Value;

use super::{PATIENCE, captured, topic};
use crate::chain::{Chain, Image, Link, Tail};
use crate::cli::print::say;

pub struct Show {
    tail: Tail,
    chains: HashMap<String, Chain>,
}

impl Show {
    pub fn new(broker: &str) -> anyhow::Result<Self> {
        let topics: Vec<_> = captured().map(|(name, _)| topic(name)).collect();
        let chains = topics.iter().map(|topic| (topic.clone(), Chain::default())).collect();
        Ok(Self { tail: Tail::open(broker, topics)?, chains })
    }

    pub fn chain(&self, table: &str) -> &Chain {
        &self.chains[&topic(table)]
    }

    /// Returns whether a record came.
    pub fn next(&mut self) -> anyhow::Result<bool> {
        let Some(record) = self.tail.next(Duration::from_millis(100)) else { return Ok(false) };
        let chain = self.chains.entry(record.topic().into()).or_default();
        if let Some(link) = chain.follow(&record).filter(|link| link.operation != 'r') {
            // The user may have changed the connector's converters.
            let key: Value =
                serde_json::from_slice(record.key().unwrap_or_default()).unwrap_or_default();
            let key: Image =
                key.get("payload").unwrap_or(&key).as_object().cloned().unwrap_or_default();
            let key_values: Vec<_> = key.values().map(plain).collect();
            let (verb, details) = describe(&link, &key);
            say!("  {verb} {}  {:24} {details}", record.topic(), key_values.join("/"));
        }
        Ok(true)
    }

    /// Follows the topics until `reached`, which is asked whenever they are quiet.
    pub fn until(
        &mut self,
        goal: &str,
        mut reached: impl FnMut(&Self) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while self.next()? || !reached(self)? {
            ensure!(
                Instant::now() < deadline,
                "After {PATIENCE:?} it is still not true that {goal}"
            );
        }
        Ok(())
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.escape_debug().to_string())
}

fn describe(link: &Link, key: &Image) -> (&'static str, String) {
    const COLUMNS_SHOWN: usize = 3;
    let others = link.after.iter().flatten().filter(|(name, _)| !key.contains_key(*name));
    let shown =
        others.filter_map(|(name, new)| match link.before.as_ref().map(|before| &before[name]) {
            Some(old) => (old != new).then(|| format!("{name}: {} -> {}", plain(old), plain(new))),
            None => Some(format!("{name}={}", plain(new))),
        });
    let verb = match link.operation {
        'c' => "create",
        'u' => "update",
        _ => "delete",
    };
    (verb, shown.take(COLUMNS_SHOWN).collect::<Vec<_>>().join("  "))
}
