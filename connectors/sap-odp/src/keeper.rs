//! Ends the subscriptions that nobody reads any more, for which SAP would keep changes for ever.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use spile_api::{Duties, Keeper, Result, TableId, Upkeep};

use crate::client::Client;
use crate::metadata::Service;
use crate::queue::{self, Links};

const SURVEY_INTERVAL: Duration = Duration::from_secs(300);
/// While somebody waits for a subscription to end.
const CLOSE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Watched {
    subscribed: bool,
    /// The newest token when the connector was found deleted. If it leaves the list, another
    /// reader has subscribed since.
    last_token: Option<String>,
}

pub struct SubscriptionKeeper {
    client: Client,
    sets: BTreeMap<TableId, Watched>,
    surveyed: Option<(Instant, Duties)>,
}

impl SubscriptionKeeper {
    pub fn new(client: Client, service: &Service) -> Self {
        let sets = service
            .tracked()
            .map(|set| (client.config.table(&set.name), Watched::default()))
            .collect();
        Self { client, sets, surveyed: None }
    }

    async fn survey(&mut self, duties: &Duties) -> Result<()> {
        for (table, set) in &mut self.sets {
            set.subscribed = queue::is_subscribed(&self.client, &table.table).await?;
            if set.subscribed && duties.orphaned {
                let links = Links::of(&self.client, &table.table).await?;
                match &set.last_token {
                    Some(token) => set.subscribed = links.place(token).is_some(),
                    None => set.last_token = links.newest().map(String::from),
                }
            }
            // For maintenance, a task ends those that it reads.
            let is_unread = duties.maintenance && !self.client.config.selects(&table.table);
            if set.subscribed && (is_unread || duties.remove.contains(table)) {
                queue::unsubscribe(&self.client, &table.table).await?;
                set.subscribed = false;
            }
        }
        // A living connector may subscribe at any time.
        self.sets.retain(|_, set| set.subscribed || !duties.orphaned);
        Ok(())
    }
}

#[async_trait]
impl Keeper for SubscriptionKeeper {
    async fn tend(&mut self, duties: &Duties) -> Result<BTreeMap<TableId, Upkeep>> {
        let is_awaited = duties.maintenance && self.sets.values().any(|set| set.subscribed);
        let interval = if is_awaited { CLOSE_INTERVAL } else { SURVEY_INTERVAL };
        if self
            .surveyed
            .as_ref()
            .is_none_or(|(time, then)| then != duties || time.elapsed() >= interval)
        {
            self.survey(duties).await?;
            self.surveyed = Some((Instant::now(), duties.clone()));
        }
        let upkeep = |set: &Watched| Upkeep { recording: set.subscribed, ..Upkeep::default() };
        Ok(self.sets.iter().map(|(table, set)| (table.clone(), upkeep(set))).collect())
    }
}
