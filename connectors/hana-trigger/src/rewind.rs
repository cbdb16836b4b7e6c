//! Finds the place in a logging table that a rewind goes back to.

use spile_api::{Error, ErrorKind, Position, Result, Rewind};

use crate::place::{Offset, Place};
use crate::session::Session;

pub async fn locate(
    session: &mut Session,
    present: &Position,
    target: &Rewind,
) -> Result<Position> {
    let now = Offset::parse(present)?;
    let record = session.record(&now.capture).await?;
    record.ensure_whole()?;
    let refuse = |cause: &str| {
        let horizon = record.horizon.to_string().replace(' ', "T");
        let remedy = format!(
            "The earliest is the position {{\"batch\":{},\"seq\":0}}, or a time after {horizon}Z. For more, load the table again.",
            record.floor + 1
        );
        Err(Error::new(ErrorKind::Data, cause).remedy(remedy))
    };
    let place = match target {
        Rewind::Time(time) if time.to_string() <= record.horizon.to_string() => {
            return refuse("Changes from that time are no longer kept");
        }
        Rewind::Time(time) => {
            let rows = session
                .connection
                .query(&record.capture.first_row_since(record.floor, *time))
                .await?;
            let first = rows.first().and_then(|row| row[0].as_int().zip(row[1].as_int()));
            first.map_or(now.place, |(batch, seq)| Place { batch, seq: seq - 1, owed: None })
        }
        Rewind::Position(members) => {
            let number = |name| members.get(name).map(serde_json::Value::as_i64);
            let (Some(Some(batch)), Some(seq @ 0..)) =
                (number("batch"), number("seq").unwrap_or(Some(0)))
            else {
                return refuse("A position needs the number batch, and can have the number seq");
            };
            if batch <= record.floor
                || members.get("capture").is_some_and(|capture| *capture != *now.capture)
            {
                return refuse("That position is no longer kept");
            }
            if (batch, seq) > (now.place.batch, now.place.seq) {
                return refuse("That position lies ahead, so changes would be skipped");
            }
            Place { batch, seq, owed: None }
        }
    };
    let earlier = (place.batch, place.seq) < (now.place.batch, now.place.seq);
    Ok(Offset::position(&now.capture, now.truncations, if earlier { place } else { now.place }))
}
