//! What operators and signals ask of a table. It waits in the config topic until the table's task
//! takes it up, and the offset then says so, so each order is carried out once.

use serde::{Deserialize, Serialize};
use spile_api::{Error, ErrorKind, Position, Result, Rewind, Slice, TableId, Timestamp};

use super::Cluster;
use super::configs::Entry;
use super::offsets::Partition;
use crate::clock::now_ms;

const MAX_WAITING_ORDERS: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Load,
    Replicate {
        history: bool,
    },
    Stop,
    /// Stops without delivering what is recorded.
    Discard,
    /// Also tries a failed table again.
    Resume,
    Rewind(Moment),
    Snapshot(Slice),
    StopSnapshots,
    Verify(crate::verify::Request),
}

impl Order {
    /// Whether it decides the table's life anew, so that nothing before it matters.
    pub fn starts_over(&self) -> bool {
        matches!(self, Self::Load | Self::Replicate { .. } | Self::Stop | Self::Discard)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Moment {
    Position(Position),
    TimeMs(i64),
}

impl Moment {
    pub fn target(&self) -> Rewind {
        match self {
            Self::Position(members) => Rewind::Position(members.clone()),
            Self::TimeMs(time_ms) => Rewind::Time(
                Timestamp::from_epoch_ms(*time_ms)
                    .expect("the time was checked when it was asked for"),
            ),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wishes {
    pub suspended: bool,
    /// Each with its serial, which rises. The first few may have been taken up already.
    pub orders: Vec<(i64, Order)>,
}

impl Wishes {
    pub fn last_serial(&self) -> i64 {
        self.orders.last().map_or(0, |(serial, _)| *serial)
    }

    pub fn after(&self, taken: i64) -> impl Iterator<Item = &(i64, Order)> {
        self.orders.iter().filter(move |(serial, _)| *serial > taken)
    }

    /// `taken` is the serial in the table's offset.
    pub fn add(&mut self, order: Order, taken: i64) -> Result<()> {
        // From the clock, as an offset outlasts the orders of a deleted connector.
        let serial = now_ms().max(self.last_serial().max(taken) + 1);
        let is_moot = |earlier: &Order| match earlier {
            Order::Snapshot(_) if order == Order::StopSnapshots => true,
            Order::Verify(_) => matches!(order, Order::Verify(_)),
            Order::Resume => true,
            _ => order.starts_over(),
        };
        self.orders.retain(|(serial, earlier)| *serial > taken && !is_moot(earlier));
        if self.orders.len() >= MAX_WAITING_ORDERS {
            let error = Error::new(
                ErrorKind::Data,
                format!("{MAX_WAITING_ORDERS} requests wait for this table already"),
            );
            return Err(error.remedy("Resume the table and its connector, or wait."));
        }
        self.suspended &= !(order.starts_over() || order == Order::Resume);
        self.orders.push((serial, order));
        Ok(())
    }
}

impl Cluster {
    /// The serial of the last order that the table is known to have taken up.
    pub fn taken_order(&self, name: &str, entry: &Entry, table: &TableId) -> i64 {
        let partition = Partition::new(entry.setting("topic.prefix"), table);
        self.offsets.state.borrow().get(name, &partition).map_or(0, |offset| offset.order)
    }
}
