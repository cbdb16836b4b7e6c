//! The queue from a task's reader to its sender, bounded in bytes.

use std::sync::{Arc, mpsc};

use spile_api::{Ddl, Error, ErrorKind, Event, Result, Schema, Value};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::board::TableIndex;
use crate::cluster::offsets::TableOffset;
use crate::format::Notice;
use crate::kafka::TopicPosition;

const CAPACITY_BYTES: usize = 6 << 20;

#[derive(Default)]
pub struct Content {
    /// Comes ahead of `events`, which have its schema.
    pub ddl: Option<Ddl>,
    pub events: Vec<Event>,
    /// Whether they are reads within a chain.
    pub incremental: bool,
    pub notices: Vec<Notice>,
    /// Empty, or one for each event.
    pub patches: Vec<crate::verify::Patch>,
    /// For the table's row store.
    pub stored: Vec<spile_state::Record>,
}

/// Records of one table, and the offset that they reach.
pub struct Batch {
    pub table: TableIndex,
    pub content: Content,
    pub offset: TableOffset,
}

/// All of it goes into one transaction.
pub struct Parcel {
    pub batches: Vec<Batch>,
    pub notices: Vec<Notice>,
    /// The memory that it takes.
    pub size_bytes: usize,
}

impl Batch {
    fn size(&self) -> usize {
        let events = &self.content.events;
        let rows = events
            .iter()
            .flat_map(|event| event.change.before().into_iter().chain(event.change.after()));
        let open_transactions = self.offset.transactions.len() * 2 * size_of::<(i64, u64)>();
        size_of::<Self>()
            + size_of_val(&events[..])
            + rows.flatten().map(Value::size).sum::<usize>()
            + open_transactions
            + self
                .content
                .patches
                .iter()
                .filter_map(|patch| patch.held.as_ref())
                .map(String::len)
                .sum::<usize>()
            + self
                .content
                .stored
                .iter()
                .map(|record| size_of_val(record) + record.value.as_ref().map_or(0, Vec::len))
                .sum::<usize>()
    }
}

pub enum Message {
    /// Makes these tables' topics in one go.
    Foresee(Vec<Arc<Schema>>),
    /// Makes the table's topics and encoder ready, before its first batch.
    Prepare {
        schema: Arc<Schema>,
        done: oneshot::Sender<Result<()>>,
    },
    /// Makes a row store's topic.
    Store {
        topic: String,
        done: oneshot::Sender<Result<()>>,
    },
    /// Makes the sender look up these topics again, as they have lost records.
    ForgetTopics(Vec<(String, TopicPosition)>),
    Parcel(Parcel, OwnedSemaphorePermit),
    /// Nothing more is coming soon, so what has been sent should be committed.
    Idle,
}

pub type Inbox = mpsc::Receiver<Message>;

pub struct Outbox {
    messages: mpsc::Sender<Message>,
    room: Arc<Semaphore>,
}

pub fn channel() -> (Outbox, Inbox) {
    let (messages, inbox) = mpsc::channel();
    (Outbox { messages, room: Arc::new(Semaphore::new(CAPACITY_BYTES)) }, inbox)
}

impl Outbox {
    pub fn foresee(&self, schemas: Vec<Arc<Schema>>) -> Result<()> {
        self.post(Message::Foresee(schemas))
    }

    pub async fn prepare(&self, schema: Arc<Schema>) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        self.post(Message::Prepare { schema, done })?;
        outcome.await.map_err(|_| sender_gone())?
    }

    pub async fn prepare_store(&self, topic: String) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        self.post(Message::Store { topic, done })?;
        outcome.await.map_err(|_| sender_gone())?
    }

    /// Waits while Kafka is slow.
    pub async fn send(&self, batches: Vec<Batch>, notices: Vec<Notice>) -> Result<()> {
        let bytes = size_of_val(&notices[..]) + batches.iter().map(Batch::size).sum::<usize>();
        let parcel = Parcel { batches, notices, size_bytes: bytes };
        let room =
            Arc::clone(&self.room).acquire_many_owned(bytes.min(CAPACITY_BYTES) as u32).await;
        self.post(Message::Parcel(parcel, room.map_err(|_| sender_gone())?))
    }

    pub fn forget_topics(&self, losses: Vec<(String, TopicPosition)>) -> Result<()> {
        self.post(Message::ForgetTopics(losses))
    }

    pub fn idle(&self) -> Result<()> {
        self.post(Message::Idle)
    }

    fn post(&self, message: Message) -> Result<()> {
        self.messages.send(message).map_err(|_| sender_gone())
    }
}

fn sender_gone() -> Error {
    Error::new(ErrorKind::Unavailable, "The Kafka producer has stopped")
}
