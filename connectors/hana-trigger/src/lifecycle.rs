//! Takes a table's captures from BUILDING to ACTIVE, CLOSING and CLOSED, and removes them.
//!
//! The control rows alone say what comes next, and each step checks its row as it acts. So a task
//! and a keeper can both do this, at once, and either can die at any point.
//!
//! After DDL a successor's triggers are created before the old ones go, so no write is missed.

use spile_api::{Error, ErrorKind, Response, Result, TableId};
use spile_hana::sql::control::{Scope, Step, UNCLAIMED, block, exec};
use spile_hana::sql::objects::drop_object;

use crate::build::{self, Lineage};
use crate::health::{self, Diagnosis};
use crate::record::{Ending, Phase, Record, in_phase};
use crate::session::Session;

/// How often a step may fail because another session took it first.
const ATTEMPTS: usize = 5;

fn text(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}

/// Whoever was first has done the same, or will be looked at again.
fn unless_overtaken(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.kind == ErrorKind::Outdated { Ok(()) } else { Err(error) })
}

/// Records why a capture ends before anything is done about it, so that no repair can hide it.
pub async fn end(
    session: &mut Session,
    record: &Record,
    ending: Ending,
    detail: &str,
) -> Result<()> {
    if !ending.outweighs(record.ending) {
        return Ok(());
    }
    tracing::info!(table = %record.table, %ending, detail, "a capture ends");
    let detail: String = detail.chars().take(500).collect();
    let set = [("PHASE", text(Phase::Closing)), ("ENDING", text(ending)), ("DETAIL", Some(detail))];
    let expect = [("ENDING", record.ending.and_then(text))];
    unless_overtaken(session.step(record, Step { set: &set, expect: &expect, body: &[] }).await)
}

/// Checks the table's active capture against the catalog, and records what has happened to it.
pub async fn examine(session: &mut Session, table: &TableId) -> Result<Vec<Record>> {
    loop {
        let records = session.records_of(table).await?;
        let Some(record) = in_phase(&records, Phase::Active) else { return Ok(records) };
        let database = session.server.database_id();
        if health::observe_one(session, record).await?.diagnose(record, &database).is_none() {
            return Ok(records);
        }
        // DDL may have fallen between the queries of the first look.
        let observed = health::observe_one(session, record).await?;
        match observed.diagnose(record, &database) {
            None => return Ok(records),
            Some(Diagnosis::Ends(ending, detail)) => end(session, record, ending, &detail).await?,
            Some(Diagnosis::Truncated) => {
                let truncated_at = observed.truncated_at.max(record.baseline.truncated_at.clone());
                let step = Step {
                    set: &[
                        ("TRUNCATIONS", text(record.truncations + 1)),
                        ("TRUNCATED_AT", truncated_at),
                    ],
                    expect: &[("TRUNCATIONS", text(record.truncations))],
                    body: &[record.capture.reset_balance(table)],
                };
                unless_overtaken(session.step(record, step).await)?;
            }
        }
    }
}

/// Does all that the table's control rows call for, and returns them as they then are.
pub async fn advance(session: &mut Session, table: &TableId) -> Result<Vec<Record>> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        let records = session.records_of(table).await?;
        let outcome = match [Phase::Removing, Phase::Closing, Phase::Building]
            .map(|phase| in_phase(&records, phase))
        {
            [Some(doomed), ..] => remove(session, doomed).await,
            [_, Some(old), None] if old.wants_successor() => plan_successor(session, old).await,
            [_, old, Some(new)] if new.sealed == 0 => build_and_cut(session, old, new).await,
            [_, Some(old), new] => close(session, old, new).await,
            [_, None, Some(new)] => activate(session, new, &records).await,
            [None, None, None] => return Ok(records),
        };
        match outcome {
            Err(error)
                if matches!(error.kind, ErrorKind::Outdated | ErrorKind::Unexpected)
                    && attempts.next().is_some() => {}
            outcome => outcome?,
        }
    }
}

/// The same for a task, which can leave the rest to the keeper.
pub async fn try_to_advance(session: &mut Session, table: &TableId) -> Result<Vec<Record>> {
    match advance(session, table).await {
        Err(error) if error.kind.response() != Response::RestartTask => {
            session.records_of(table).await
        }
        outcome => outcome,
    }
}

async fn plan_successor(session: &mut Session, old: &Record) -> Result<()> {
    let columns = session.describe(&old.table).await?;
    if columns.is_empty() {
        return end(session, old, Ending::Dropped, "The table was dropped or renamed").await;
    }
    let lineage = Lineage {
        owner: &old.owner,
        label: "",
        generation: old.generation + 1,
        predecessor: Some(&old.token),
        epoch: old.epoch,
    };
    match build::draft(session, &old.table, &columns, lineage) {
        Ok(draft) => session.step(old, Step { body: &draft.inserts, ..Step::default() }).await,
        Err(error) => {
            end(session, old, Ending::Gap, &format!("The table has changed. {error}")).await
        }
    }
}

/// Gives up a capture that nothing relies on yet.
pub async fn discard(session: &mut Session, new: &Record) -> Result<()> {
    let step = Step {
        set: &[("PHASE", text(Phase::Removing))],
        expect: &[("SEALED", text(0))],
        body: &[],
    };
    unless_overtaken(session.step(new, step).await)
}

async fn build_and_cut(session: &mut Session, old: Option<&Record>, new: &Record) -> Result<()> {
    let unwanted = old.map_or(new.predecessor.is_some(), |old| !old.wants_successor());
    if unwanted
        || !health::observe_columns(session, Scope::Id(&new.capture.id))
            .await?
            .values()
            .any(|seen| seen.has_columns_of(new))
    {
        return discard(session, new).await;
    }
    build::create_missing(session, new).await?;
    // The old triggers must have lasted until the new ones were there.
    if let Some(old) = old
        && let Some(Diagnosis::Ends(ending, detail)) = health::observe_one(session, old)
            .await?
            .diagnose_triggers(old, &session.server.database_id())
        && ending.outweighs(old.ending)
        && session.record(&new.token).await.is_ok_and(|new| new.sealed == 0)
    {
        return end(session, old, ending, &detail).await;
    }
    let set = [("TRUNCATED_AT", health::observe_one(session, new).await?.truncated_at)];
    session
        .step(new, Step { set: &set, expect: &[("SEALED", text(0))], body: &new.capture.cut() })
        .await
}

async fn drop_objects(session: &mut Session, record: &Record, only_triggers: bool) -> Result<()> {
    for (kind, object) in session.objects(&record.capture).await? {
        if kind == "TRIGGER" || !only_triggers {
            session
                .step(
                    record,
                    Step { body: &[exec(&drop_object(&kind, &object))], ..Step::default() },
                )
                .await?;
        }
    }
    Ok(())
}

async fn close(session: &mut Session, old: &Record, new: Option<&Record>) -> Result<()> {
    // After a gap nothing reads the logging table any more.
    let gap = old.ending == Some(Ending::Gap);
    drop_objects(session, old, !gap).await?;
    let mut body = Vec::new();
    if let Some(new) = new.filter(|_| !gap) {
        body.push(old.capture.yield_to(&new.capture));
        // The successor takes the row count as it finds it.
        let observed = health::observe_one(session, old).await?;
        if observed.is_blind(old) && observed.table_oid.is_some() {
            body.push(old.capture.count_lost_rows(&old.table, &new.capture));
        }
    }
    let expect = [("ENDING", old.ending.and_then(text))];
    session
        .step(old, Step { set: &[("PHASE", text(Phase::Closed))], expect: &expect, body: &body })
        .await
}

async fn activate(session: &mut Session, new: &Record, records: &[Record]) -> Result<()> {
    let observed = health::observe_one(session, new).await?;
    // A truncation since the predecessor's last check is this capture's to report.
    let predecessor = records.iter().find(|record| new.predecessor.as_ref() == Some(&record.token));
    let set = [
        ("PHASE", text(Phase::Active)),
        ("DATABASE_ID", Some(session.server.database_id())),
        ("TABLE_OID", observed.table_oid.and_then(text)),
        ("SEQUENCE_OID", observed.sequence_oid.and_then(text)),
        ("TRIGGER_IDS", Some(observed.trigger_ids.join(","))),
        ("TRUNCATED_AT", predecessor.unwrap_or(new).baseline.truncated_at.clone()),
        ("LOG_TRUNCATED_AT", observed.log_truncated_at),
    ];
    let body = Vec::from_iter(
        observed.table_oid.and(observed.log_rows).map(|_| new.capture.reset_balance(&new.table)),
    );
    session.step(new, Step { set: &set, expect: &[], body: &body }).await?;
    tracing::info!(table = %new.table, objects = format!("{}_*", new.capture.id), "installed triggers");
    Ok(())
}

async fn remove(session: &mut Session, doomed: &Record) -> Result<()> {
    drop_objects(session, doomed, false).await?;
    session.step(doomed, Step { body: &doomed.capture.delete(), ..Step::default() }).await
}

/// Marks all of a table's captures for removal, unless a later task has taken them.
pub async fn doom(session: &mut Session, table: &TableId, epoch: i64) -> Result<()> {
    if session.has_control_tables().await? {
        let statement =
            session.control.doom(Scope::OwnedTable(&session.config.owner, table), epoch);
        session.connection.execute(&statement).await?;
    }
    Ok(())
}

/// Drops the table's triggers, and keeps what they recorded.
pub async fn stop(session: &mut Session, table: &TableId) -> Result<()> {
    // A hole in what was recorded must not pass for a clean end.
    let mut records = examine(session, table).await?;
    loop {
        let (new, old) = (in_phase(&records, Phase::Building), in_phase(&records, Phase::Closing));
        match (in_phase(&records, Phase::Active), new, old) {
            (Some(active), ..) => {
                end(session, active, Ending::Stopped, "Recording was stopped").await?
            }
            (_, _, Some(old)) if !session.config.capture.repair => {
                end(session, old, Ending::Stopped, "Recording was stopped").await?
            }
            (_, Some(new), None) => discard(session, new).await?,
            _ => {}
        }
        records = advance(session, table).await?;
        if in_phase(&records, Phase::Active).is_none() {
            return Ok(());
        }
    }
}

/// Takes the table's rows over, and reads them when no earlier task can change them any more.
pub async fn claim(session: &mut Session, table: &TableId, epoch: i64) -> Result<Vec<Record>> {
    if session.has_control_tables().await? {
        let owner = &session.config.owner;
        let statement = session.control.claim(Scope::OwnedTable(owner, table), owner, epoch);
        session.connection.execute(&statement).await?;
    }
    let records = examine(session, table).await?;
    match records.iter().find(|record| record.epoch > epoch) {
        Some(taken) => Err(Error::new(
            ErrorKind::Fenced,
            format!("A later task owns the control row {}", taken.capture.id),
        )),
        None => Ok(records),
    }
}

/// An active capture of the table: the one that it has, one that a DBA installed, or a new one.
pub async fn provide(session: &mut Session, table: &TableId, epoch: i64) -> Result<Record> {
    let columns = session.describe(table).await?;
    if columns.is_empty() {
        return Err(spile_hana::catalog::no_such_table());
    }
    let selection = build::selection_digest(session, table, &columns);
    let records = claim(session, table, epoch).await?;
    let usable = |record: &Record| {
        record.selection == selection
            && (record.is_active()
                || (record.phase == Phase::Building && record.predecessor.is_none()))
    };
    if !records.last().is_some_and(usable) {
        let owner = session.config.owner.clone();
        let generation = records.last().map_or(0, |record| record.generation) + 1;
        let draft = build::draft(
            session,
            table,
            &columns,
            Lineage { owner: &owner, label: "", generation, predecessor: None, epoch },
        )?;
        doom(session, table, epoch).await?;
        session.create_control_tables().await?;
        // One that was made for this connector is taken even if it no longer fits, and so removed.
        let made_for_us = build::capture_of(session, UNCLAIMED, session.config.name(), table, 0).id;
        let mut unclaimed = session.records(Scope::OwnedTable(UNCLAIMED, table)).await?;
        unclaimed.sort_by_key(|record| record.capture.id != made_for_us);
        let installed =
            unclaimed.into_iter().find(|record| record.capture.id == made_for_us || usable(record));
        let statement = installed.map_or(block(&draft.inserts), |record| {
            record.capture.adopt(&owner, generation, epoch)
        });
        // An overtaken task may have got its insert in first.
        if let Err(error) = session.connection.execute(&statement).await
            && !claim(session, table, epoch).await?.last().is_some_and(usable)
        {
            return Err(error);
        }
    }
    let outcome = advance(session, table).await;
    if outcome.as_ref().is_err_and(|error| !error.kind.is_passing()) {
        doom(session, table, epoch).await?;
        try_to_advance(session, table).await?;
    }
    let active = outcome?.pop().filter(Record::is_active);
    active.ok_or_else(|| {
        Error::new(ErrorKind::Outdated, "The table changed while its triggers were created")
    })
}

/// What a DBA can run in place of the DDL that [`advance`] has yet to send.
pub async fn remaining_sql(session: &mut Session, table: &TableId) -> Result<Vec<String>> {
    let (records, mut statements) = (session.records_of(table).await?, Vec::new());
    if let Some(new) = in_phase(&records, Phase::Building).filter(|new| new.sealed == 0) {
        statements.extend(
            build::missing_of(session, new)
                .await?
                .into_iter()
                .flat_map(|creation| creation.statements),
        );
        // Guarded, as the keeper cuts by itself once the objects are there.
        let cut =
            Step { expect: &[("SEALED", text(0))], body: &new.capture.cut(), ..Step::default() };
        statements.push(new.capture.step(&new.token, &new.phase.to_string(), cut).text);
    }
    for record in
        records.iter().filter(|record| matches!(record.phase, Phase::Closing | Phase::Removing))
    {
        let whole = record.phase == Phase::Removing || record.ending == Some(Ending::Gap);
        let objects = session
            .objects(&record.capture)
            .await?
            .into_iter()
            .filter(|(kind, _)| whole || kind == "TRIGGER");
        statements.extend(objects.map(|(kind, object)| drop_object(&kind, &object)));
    }
    Ok(statements)
}
