//! Plans a capture, and creates its sequence, logging table and triggers.

use spile_api::{Error, ErrorKind, Result, TableId};
use spile_hana::catalog::digest;
use spile_hana::layout::{Described, Layout, Role, assign_roles};
use spile_hana::sql::control::{Capture, NewCapture, Step, exec};
use spile_hana::{catalog, sql};

use crate::record::Record;
use crate::session::Session;

/// Changes with the role that the settings give each of these columns.
pub fn selection_digest(session: &Session, table: &TableId, columns: &[Described]) -> String {
    let mut columns = columns.to_vec();
    assign_roles(&mut columns, table, &session.config.selection);
    let roles: Vec<_> = columns
        .iter()
        .map(|column| (column.role == Role::Logged, column.role == Role::Reread))
        .collect();
    hex::encode_upper(digest(&serde_json::json!(roles)))
}

/// A capture that does not exist yet.
pub struct Draft {
    pub capture: Capture,
    pub layout: Layout,
    /// What adds its control row.
    pub inserts: Vec<String>,
}

/// Who a new capture is for. Two who draft with the same lineage collide, so only one builds.
pub struct Lineage<'a> {
    pub owner: &'a str,
    /// Tells apart the captures of one table that have no owner yet.
    pub label: &'a str,
    pub generation: i64,
    pub predecessor: Option<&'a str>,
    pub epoch: i64,
}

pub fn capture_of(
    session: &Session,
    owner: &str,
    label: &str,
    table: &TableId,
    generation: i64,
) -> Capture {
    session.control.capture_named_by(digest(&serde_json::json!([owner, label, table, generation])))
}

pub fn draft(
    session: &Session,
    table: &TableId,
    columns: &[Described],
    lineage: Lineage,
) -> Result<Draft> {
    let Lineage { owner, label, generation, predecessor, epoch } = lineage;
    let layout = session.layout(table, columns.to_vec())?.recordable()?;
    let capture = capture_of(session, owner, label, table, generation);
    let selection = &selection_digest(session, table, columns);
    let inserts = capture.insert(&NewCapture {
        owner,
        table,
        generation,
        predecessor,
        epoch,
        selection,
        columns,
    });
    Ok(Draft { capture, layout, inserts })
}

/// Statements that are sent together.
pub struct Creation {
    pub statements: Vec<String>,
    /// The capture may work without it.
    optional: bool,
}

/// What creates those of a capture's objects that are not among `present`.
pub async fn missing(
    session: &mut Session,
    capture: &Capture,
    layout: &Layout,
    present: &[(String, TableId)],
) -> Result<Vec<Creation>> {
    let lacks = |object: &TableId| present.iter().all(|(_, other)| other != object);
    let required = |statements| Creation { statements, optional: false };
    let mut creations = Vec::new();
    if lacks(&capture.sequence()) {
        let scale_out = catalog::may_be_scale_out(&mut session.connection).await?;
        creations.push(required(vec![capture.create_sequence(scale_out)]));
    }
    if lacks(&capture.log_table()) {
        creations.push(required(capture.create_log(layout).into()));
    }
    if capture.triggers().iter().all(lacks) {
        let owners =
            session.connection.query(&sql::catalog::schema_owner(&layout.schema.id.schema)).await?;
        let owners = owners.iter().map(|row| (row[0].to_string(), true));
        let listed = session.config.capture.writers.iter().map(|user| (user.clone(), false));
        let writers = owners.chain(listed).filter(|(user, _)| *user != session.server.user);
        creations.extend(writers.map(|(user, optional)| Creation {
            statements: capture.grant_to_writer(&user).into(),
            optional,
        }));
    }
    let triggers =
        capture.create_triggers(layout).into_iter().filter(|(trigger, _)| lacks(trigger));
    creations.extend(triggers.map(|(_, create)| required(vec![create])));
    Ok(creations)
}

pub async fn missing_of(session: &mut Session, record: &Record) -> Result<Vec<Creation>> {
    let (layout, present) =
        (session.recorded_layout(record).await?, session.objects(&record.capture).await?);
    missing(session, &record.capture, &layout, &present).await
}

pub fn ensure_repair_is_allowed(session: &Session) -> Result<()> {
    let refusal = || {
        Error::new(
            ErrorKind::Denied,
            "The triggers must be rebuilt, and capture.repair.enabled is false",
        )
    };
    session.config.capture.repair.then_some(()).ok_or_else(refusal)
}

pub async fn create_missing(session: &mut Session, record: &Record) -> Result<()> {
    for Creation { statements, optional } in missing_of(session, record).await? {
        if record.predecessor.is_some() {
            ensure_repair_is_allowed(session)?;
        }
        let body: Vec<_> = statements.iter().map(|ddl| exec(ddl)).collect();
        let uncut = [("SEALED", Some("0".into()))];
        match session.step(record, Step { expect: &uncut, body: &body, ..Step::default() }).await {
            Err(error) if optional && !error.kind.is_passing() => {
                tracing::debug!(%error, "cannot grant to the schema's owner")
            }
            Err(error)
                if error.kind == ErrorKind::Denied
                    && statements[0].starts_with("CREATE TRIGGER") =>
            {
                return Err(error
                    .remedy(format!("Grant TRIGGER on {}, then restart the task.", record.table)));
            }
            outcome => outcome?,
        }
    }
    Ok(())
}
