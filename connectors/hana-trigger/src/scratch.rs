//! Runs experiments on scratch objects in the capture schema, and removes them again.

use spile_api::{Error, Response, Result, TableId};
use spile_hana::sql::Statement;
use spile_hana::sql::control::Capture;
use spile_hana::sql::objects::drop_object;
use spile_hana::sql::probes::{INVALID_TRIGGER_BLOCKS, Probe, REFUSED};

use crate::session::Session;

/// Named like captures, so that `spile objects` finds what a crash leaves behind.
pub struct Scratch {
    pub capture: Capture,
    further: Capture,
}

impl Scratch {
    pub fn new(session: &Session) -> Self {
        let [capture, further] = [(); 2].map(|()| session.control.capture_named_by(rand::random()));
        Self { capture, further }
    }

    pub fn table(&self) -> TableId {
        self.capture.object("PROBE")
    }

    pub fn statement(&self, template: &str) -> Statement {
        let [insert, update, delete] = self.capture.triggers();
        let objects = [
            ("{T}", self.table()),
            ("{L}", self.capture.log_table()),
            ("{P}", self.further.object("PROBE")),
            ("{I}", insert),
            ("{U}", update),
            ("{D}", delete),
        ];
        let text = template.replace("{t}", &self.table().table);
        Statement::new(
            objects.iter().fold(text, |text, (mark, object)| text.replace(mark, &object.quoted())),
        )
    }

    pub async fn run(&self, session: &mut Session, templates: &[&str]) -> Result<()> {
        for template in templates {
            session.connection.execute(&self.statement(template)).await?;
        }
        Ok(())
    }

    /// Passes on the outcome of the experiment.
    pub async fn remove<T>(self, session: &mut Session, outcome: Result<T>) -> Result<T> {
        for capture in [self.capture, self.further] {
            for (kind, object) in session.objects(&capture).await? {
                session.connection.execute(&Statement::new(drop_object(&kind, &object))).await?;
            }
        }
        outcome
    }
}

/// The probe's answer, and HANA's error if that is a refusal. It fails if the probe cannot be set up.
pub async fn ask(session: &mut Session, probe: &Probe) -> Result<(String, Option<Error>)> {
    let scratch = Scratch::new(session);
    let answer = async {
        scratch.run(session, probe.setup).await?;
        match scratch.run(session, &[probe.action]).await {
            Err(error) if !error.kind.is_passing() => return Ok((REFUSED.into(), Some(error))),
            outcome => outcome?,
        }
        let rows = session.connection.query(&scratch.statement(probe.query)).await?;
        Ok((rows.iter().flatten().map(ToString::to_string).collect::<Vec<_>>().join(" "), None))
    };
    let answer = answer.await;
    scratch.remove(session, answer).await
}

/// Whether it is proven on this server that no write gets past an invalid trigger unrecorded.
pub async fn invalid_triggers_block(session: &mut Session) -> Result<bool> {
    match ask(session, &INVALID_TRIGGER_BLOCKS).await {
        Err(error) if error.kind.response() == Response::FailTable => Ok(false),
        outcome => Ok(outcome?.0 == REFUSED),
    }
}
