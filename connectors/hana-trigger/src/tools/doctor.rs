//! Checks a config against its server, and probes what Spile assumes about HANA.

use std::time::{Duration, Instant};

use spile_api::settings::{Secret, SettingType};
use spile_api::{ErrorKind, Finding, Result, Severity};
use spile_hana::sql::objects::grant;
use spile_hana::sql::probes::{self, Probe, REFUSED};
use spile_hana::sql::{self, Statement};
use spile_hana::{Connection, ConnectionSettings, catalog, doctor};

use super::plan;
use crate::scratch::{self, Scratch};
use crate::session::Session;

const SECOND_USER: &str = "A user without rights on the logging table can write";

pub async fn run(session: &mut Session, writer: Option<(&str, &str)>) -> Vec<Finding> {
    let mut findings = doctor::connection(&session.config.connection, &session.server);
    findings.push(
        scale_out(session)
            .await
            .unwrap_or_else(|error| Finding::of(Severity::Unknown, "Scale-out", error)),
    );
    if let Err(error) = tables(session, &mut findings).await {
        findings.push(Finding::of(Severity::Error, "Tables", error));
    }
    match overhead(session).await {
        Ok(finding) => findings.push(finding),
        Err(error) if error.kind == ErrorKind::Denied => {
            let remedy = format!(
                "GRANT CREATE ANY ON SCHEMA {} TO {}, or have a DBA run spile plan --sql install.",
                sql::quote(&session.control.schema),
                sql::quote(&session.server.user)
            );
            findings.push(Finding::of(Severity::Error, "Capture schema", error.remedy(remedy)));
        }
        Err(error) => findings.push(Finding::of(Severity::Error, "Trigger overhead", error)),
    }
    for probe in probes::ALL {
        findings.push(behaviour(session, probe).await);
    }
    findings.push(
        second_user(session, writer)
            .await
            .unwrap_or_else(|error| Finding::of(Severity::Unknown, SECOND_USER, error)),
    );
    let unprobed = [
        (
            "IMPORT FROM fires triggers",
            "It needs a file on the server",
            "Load a table again after importing into it.",
        ),
        (
            "LAST_TRUNCATION_TIME outlasts a restart",
            "It needs a restart",
            "Load a table again if it was truncated just before a restart, with no worker running.",
        ),
    ];
    findings.extend(unprobed.map(|(check, detail, remedy)| {
        Finding::new(Severity::Unknown, check, detail).remedy(remedy)
    }));
    findings
}

async fn scale_out(session: &mut Session) -> Result<Finding> {
    Ok(match catalog::may_be_scale_out(&mut session.connection).await? {
        true => Finding::new(
            Severity::Warning,
            "Scale-out",
            "There may be several nodes, so sequences have no cache, which slows writes",
        )
        .remedy("On a single node, GRANT CATALOG READ lets Spile see that."),
        false => Finding::new(Severity::Ok, "Scale-out", "One node"),
    })
}

async fn tables(session: &mut Session, findings: &mut Vec<Finding>) -> Result<()> {
    let tables = plan::selected(session).await?;
    findings.extend(
        doctor::tables(
            &mut session.connection,
            &session.server,
            &session.config.selection,
            &tables,
            &["SELECT", "TRIGGER"],
        )
        .await?,
    );
    for table in &tables {
        findings.extend(
            plan::draft(session, table)
                .await?
                .err()
                .map(|error| Finding::of(Severity::Error, table.to_string(), error)),
        );
    }
    for first in tables.chunk_by(|a, b| a.schema == b.schema).map(|of_schema| &of_schema[0]) {
        let schema = &first.schema;
        let grants =
            doctor::dictionary_grants(&mut session.connection, &session.server, schema).await?;
        if grants.is_empty() {
            continue;
        }
        let detail = "It looks like an ABAP system's schema. Triggers there block structural changes by transports and upgrades";
        findings.push(
            Finding::new(Severity::Warning, schema, detail)
                .remedy("Run spile maintenance begin before them, and end after."),
        );
        if session.connection.notes(first).await?.is_none() {
            let detail = format!(
                "The ABAP dictionary cannot be read, or lacks {}, so shifted amounts and replaced tables go unnoticed",
                first.table
            );
            findings
                .push(Finding::new(Severity::Warning, schema, detail).remedy(grants.join("; ")));
        }
    }
    Ok(())
}

async fn fastest_update(session: &mut Session, scratch: &Scratch) -> Result<Duration> {
    let mut fastest = Duration::MAX;
    for _ in 0..3 {
        let start = Instant::now();
        scratch.run(session, &[probes::TIMED_UPDATE]).await?;
        fastest = fastest.min(start.elapsed());
    }
    Ok(fastest)
}

/// Times an update without and with Spile's own triggers.
async fn overhead(session: &mut Session) -> Result<Finding> {
    let scratch = Scratch::new(session);
    let measure = async {
        scratch.run(session, &[probes::TIMED_TABLE, probes::TIMED_FILL]).await?;
        let bare = fastest_update(session, &scratch).await?;
        let columns = session.describe(&scratch.table()).await?;
        let layout = session.layout(&scratch.table(), columns)?;
        let (capture, scale_out) =
            (&scratch.capture, catalog::may_be_scale_out(&mut session.connection).await?);
        let storage =
            [capture.create_sequence(scale_out)].into_iter().chain(capture.create_log(&layout));
        for statement in storage
            .chain(capture.create_triggers(&layout).map(|(_, create)| create))
            .collect::<Vec<_>>()
        {
            session.connection.execute(&Statement::new(statement)).await?;
        }
        let recorded = fastest_update(session, &scratch).await?;
        let [bare, recorded] =
            [bare, recorded].map(|time| time.as_secs_f64() * 1e6 / f64::from(probes::TIMED_ROWS));
        let detail = format!(
            "An update of {} rows takes {bare:.1} µs a row without triggers, and {recorded:.1} µs with them",
            probes::TIMED_ROWS
        );
        Ok(Finding::new(Severity::Ok, "Trigger overhead", detail))
    };
    let finding = measure.await;
    scratch.remove(session, finding).await
}

async fn behaviour(session: &mut Session, probe: &Probe) -> Finding {
    let (answer, refusal) = match scratch::ask(session, probe).await {
        Ok(outcome) => outcome,
        Err(error) => return Finding::new(Severity::Unknown, probe.question, error.cause),
    };
    let evidence = refusal.map_or(format!("the probe returned {answer:?}"), |error| error.cause);
    match answer == probe.expected {
        true if answer == REFUSED => {
            Finding::new(Severity::Ok, probe.question, format!("Yes: {evidence}"))
        }
        true => Finding::new(Severity::Ok, probe.question, "Yes"),
        false if probe.otherwise.is_empty() => Finding::new(
            Severity::Ok,
            probe.question,
            format!("No, which Spile allows for: {evidence}"),
        ),
        false => Finding::new(Severity::Warning, probe.question, format!("No: {evidence}"))
            .remedy(probe.otherwise),
    }
}

async fn second_user(session: &mut Session, writer: Option<(&str, &str)>) -> Result<Finding> {
    let Some((user, Ok(password))) = writer.map(|(user, password)| (user, Secret::parse(password)))
    else {
        return Ok(Finding::new(Severity::Unknown, SECOND_USER, "It needs a second user")
            .remedy("Name one with --writer."));
    };
    let settings =
        ConnectionSettings { user: user.into(), password, ..session.config.connection.clone() };
    let mut connection = Connection::open(&settings).await?;
    let (scratch, user) = (Scratch::new(session), catalog::server(&mut connection).await?.user);
    let attempt = async {
        scratch.run(session, &probes::FOR_SECOND_USER).await?;
        session
            .connection
            .execute(&Statement::new(grant("INSERT", &scratch.table(), &user)))
            .await?;
        match connection.execute(&scratch.statement(probes::SECOND_USERS_WRITE)).await {
            Err(error) if error.kind == ErrorKind::Denied => Ok(Finding::new(Severity::Warning, SECOND_USER, format!("No: {}", error.cause))
                .remedy("List every user who writes to the tables in capture.writer.users before they are captured.")),
            outcome => outcome.map(|()| Finding::new(Severity::Ok, SECOND_USER, "Yes")),
        }
    };
    let finding = attempt.await;
    scratch.remove(session, finding).await
}
