//! Finds the place in the log that a rewind goes back to.

use spile_api::{Error, ErrorKind, Position, Result, Rewind};

use crate::checks;
use crate::place::Offset;
use crate::redo::files::Places;
use crate::redo::reader::{Reader, Step};
use crate::redo::record::{Content, Record};
use crate::redo::transactions::Mark;
use crate::session::Session;

pub async fn locate(
    session: &mut Session,
    present: &Position,
    target: &Rewind,
) -> Result<Position> {
    let refuse = |cause: String| {
        Err(Error::new(ErrorKind::Data, cause).remedy("Load the table again instead."))
    };
    let (now, Some(places)) = (Offset::parse(present)?, checks::places(session).await?) else {
        return refuse("Without a log there is nothing to rewind".into());
    };
    let oldest = places.oldest(&mut session.connection).await?;
    let (mark, since_us) = match target {
        Rewind::Time(time) => {
            let since_us =
                time.epoch_seconds().unwrap_or_default() * 1_000_000 + i64::from(time.ticks / 10);
            if first_time_us(places, session, oldest).await?.is_none_or(|first| first > since_us) {
                return refuse("The log from that time is no longer kept".into());
            }
            (Mark { log: oldest, commit: oldest }, Some(since_us))
        }
        Rewind::Position(members) => {
            match members.get("commit").or(members.get("batch")).and_then(serde_json::Value::as_i64)
            {
                Some(commit) if (oldest..=now.mark.commit).contains(&commit) => {
                    (Mark { log: oldest, commit }, None)
                }
                _ => {
                    return refuse(format!(
                        "A position needs the number batch, from {oldest} to {}",
                        now.mark.commit
                    ));
                }
            }
        }
    };
    Ok(Offset { mark, since_us, resend_until: Some(now.mark.commit), ..now }.position())
}

/// When the first log was written that can still be read from `position` on.
pub async fn first_time_us(
    places: Places,
    session: &mut Session,
    position: i64,
) -> Result<Option<i64>> {
    let (mut reader, mut time_us) = (Reader::new(places), None);
    reader.seek(position);
    while time_us.is_none() {
        let visit = |record: Record| {
            if let Content::Buffer(header) = record.content {
                time_us = Some(header.time_us);
            }
            time_us.is_none()
        };
        if matches!(reader.step(&mut session.connection, visit).await?, Step::End) {
            break;
        }
    }
    Ok(time_us)
}
