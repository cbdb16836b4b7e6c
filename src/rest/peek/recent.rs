//! Reads the committed end of a topic, within limits of records, bytes and time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use schemars::JsonSchema;
use serde::Serialize;
use spile_api::Result;
use spile_api::settings::{Kind, SettingType};

use crate::cluster::Cluster;
use crate::kafka::Scan;

/// Of the records whose events are kept. The newest is kept whatever its size.
const MAX_BYTES: usize = 4 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// The next offset of each partition.
#[derive(Default)]
pub struct Cursor(Vec<i64>);

impl SettingType for Cursor {
    const KIND: Kind = Kind::Text;

    fn parse(text: &str) -> Result<Self, String> {
        let offsets = text.split_terminator('.').map(str::parse).collect::<Result<_, _>>();
        offsets.map(Self).map_err(|_| "Use the one of an earlier reply, or none.".into())
    }
}

pub struct Window {
    pub topic: String,
    pub after: Cursor,
    /// How many offsets back from each partition's end it reaches at most.
    pub depth: i64,
    pub limit: usize,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    topic: String,
    /// The oldest comes first.
    events: Vec<Placed<T>>,
    /// Asks for what follows these events.
    cursor: String,
    /// Whether records were left out to keep within the limits.
    skipped: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Placed{T}")]
struct Placed<T> {
    /// The record's timestamp.
    time_ms: i64,
    partition: i32,
    offset: i64,
    #[serde(flatten)]
    event: T,
}

impl Window {
    /// Blocks. `events` is given the key and the value of each record that is no tombstone.
    pub fn read<T>(
        self,
        cluster: &Cluster,
        mut events: impl FnMut(Option<&[u8]>, &[u8]) -> Result<Vec<T>>,
    ) -> Result<Page<T>> {
        let firsts = cluster.offsets.ends.of(&self.topic, Offset::Beginning)?;
        let ends = cluster.offsets.ends.of(&self.topic, Offset::End)?;
        let (mut starts, mut skipped) = (Vec::new(), false);
        for (partition, (first, &end)) in firsts.into_iter().zip(&ends).enumerate() {
            // A cursor past the end is of a topic that has been made anew.
            let after = self.after.0.get(partition).filter(|offset| **offset <= end);
            let wanted = after.map_or(first, |offset| first.max(*offset));
            skipped |= end - self.depth > wanted;
            starts.push(wanted.max(end - self.depth));
        }

        let (mut kept, mut bytes) = (BTreeMap::new(), 0);
        // Timestamps order the partitions among each other, but never the records of one.
        let mut clocks = vec![0; ends.len()];
        let mut keep = |record: &BorrowedMessage| {
            let Some(value) = record.payload() else { return Ok(()) };
            let (partition, offset) = (record.partition(), record.offset());
            let time_ms = record.timestamp().to_millis().unwrap_or(0);
            let clock = &mut clocks[partition as usize];
            *clock = time_ms.max(*clock);
            let found = events(record.key(), value)?;
            let size = (record.key_len() + value.len()) / found.len().max(1);
            for (index, event) in found.into_iter().enumerate() {
                let placed = Placed { time_ms, partition, offset, event };
                kept.insert((*clock, partition, offset, index), (size, placed));
                bytes += size;
            }
            while kept.len() > self.limit || (bytes > MAX_BYTES && kept.len() > 1) {
                bytes -= kept.pop_first().map_or(0, |(_, (size, _))| size);
                skipped = true;
            }
            Ok(())
        };
        let (client, group) =
            (&cluster.config.internal_client, cluster.config.cluster.group.to_string());
        let mut scan =
            Scan::open(client, &cluster.offsets.ends, &group, &self.topic, &starts, &ends)?;
        let (mut unread, deadline) = (true, Instant::now() + TIME_LIMIT);
        while unread && Instant::now() < deadline {
            unread = scan.advance(&mut keep)?;
        }
        Ok(Page {
            events: kept.into_values().map(|(_, placed)| placed).collect(),
            cursor: ends.iter().map(i64::to_string).collect::<Vec<_>>().join("."),
            skipped: skipped || unread,
            topic: self.topic.clone(),
        })
    }
}
