//! Finds the topic of a table's records without asking its source.

use spile_api::TableId;
use spile_api::settings::Properties;

use crate::format::tree::Message;
use crate::settings::connector::ConnectorConfig;
use crate::transform::connect::Transforms;

impl ConnectorConfig {
    /// Gives each table's topic after the routers among the transforms of `properties`. The other
    /// transforms are left out, as they would need the table's columns.
    pub(crate) fn router(&self, properties: &Properties) -> impl Fn(&TableId) -> String {
        let alone = |alias: &str| {
            let mut properties = properties.clone();
            properties.insert("transforms".into(), alias.into());
            Transforms::read(&properties, &mut Vec::new()).filter(Transforms::changes_topics)
        };
        let aliases = properties.get("transforms").into_iter().flat_map(|list| list.split(','));
        let routers: Vec<_> = aliases.filter_map(alone).collect();
        move |table| {
            routers.iter().fold(self.format.table_topic(table), |topic, router| {
                let blank =
                    Message { topic: topic.clone(), key: None, value: None, headers: Vec::new() };
                let routed = router.apply(blank, self.formatter()).ok().flatten();
                routed.map_or(topic, |message| message.topic)
            })
        }
    }
}
