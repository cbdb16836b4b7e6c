//! Whether this database's log can be read, and where. Each refusal says what mends it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use spile_api::{Error, ErrorKind, Result, Value};
use spile_hana::{Outcome, sql};

use crate::redo::backint::Agent;
use crate::redo::files::{Places, allowed, blocking, unreadable};
use crate::session::Session;
use crate::settings::LogSource;

const OR_SWEEPS: &str = "Use log.source=none, which needs no log.";

/// Each check with its outcome.
pub type Checks = Vec<(&'static str, Result<()>)>;

fn refusal(cause: impl Into<String>, remedy: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, cause).remedy(remedy).about("log.source")
}

fn require(holds: bool, cause: &str, remedy: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(refusal(cause, remedy)) }
}

fn alter(key: &str, value: &str) -> String {
    format!(
        "ALTER SYSTEM ALTER CONFIGURATION ('global.ini', 'SYSTEM') SET ('persistence', '{key}') = '{value}' WITH RECONFIGURE"
    )
}

/// `None` with `log.source=none`.
pub async fn places(session: &mut Session) -> Result<Option<Places>> {
    if session.config.log.source == LogSource::Absent {
        return Ok(None);
    }
    let mut checks = Checks::new();
    let places = survey(session, &mut checks).await;
    checks.into_iter().try_for_each(|(_, outcome)| outcome)?;
    places.map(Some)
}

/// It fails where no further check makes sense.
pub async fn survey(session: &mut Session, checks: &mut Checks) -> Result<Places> {
    let Session { connection, server, config } = session;
    require(!server.version.starts_with("4."), "HANA Cloud gives no access to its log", OR_SWEEPS)?;
    let volumes = connection.query(&sql::redo::indexserver_volumes()).await?;
    let grant =
        format!("GRANT CATALOG READ TO {}, or use log.source=none.", sql::quote(&server.user));
    let volume = volumes
        .first()
        .and_then(|row| row[0].as_int())
        .ok_or_else(|| refusal("This user cannot see the log's volume", grant))?;
    checks.push((
        "Topology",
        require(volumes.len() == 1, "A scale-out system has a log for each node", OR_SWEEPS),
    ));

    let parameters = connection.query(&sql::redo::parameters()).await?;
    let mut facts: HashMap<_, _> =
        parameters.iter().map(|row| (row[0].to_string(), row[1].clone())).collect();
    if let Outcome::Rows { columns, mut rows } =
        connection.run(&sql::redo::backup_configuration()).await?
    {
        facts.extend(columns.into_iter().zip(rows.pop().unwrap_or_default()));
    }
    let fact =
        |name: &str| facts.get(name).and_then(Value::as_text).filter(|text| !text.is_empty());
    let is = |name, words: &[&str]| {
        fact(name).is_some_and(|value| words.iter().any(|word| word.eq_ignore_ascii_case(value)))
    };
    let remedy =
        format!("Run {}, restart HANA, and take a full backup.", alter("log_mode", "normal"));
    checks.push((
        "Log mode",
        require(
            is("log_mode", &["normal"]),
            "log_mode is not normal, so the log is overwritten",
            &remedy,
        ),
    ));
    let remedy = format!("Run {}.", alter("enable_auto_log_backup", "yes"));
    checks.push((
        "Log backups",
        require(
            is("enable_auto_log_backup", &["yes", "true"]),
            "Automatic log backup is off",
            &remedy,
        ),
    ));
    let backed_up =
        connection.query_number(&sql::redo::full_backups_since_break()).await? > Some(0);
    let cause =
        "There has been no full backup since logging began, so the log is still overwritten";
    checks.push(("Full backup", require(backed_up, cause, "Run BACKUP DATA USING FILE ('full').")));

    let (online, scopes) = (
        config.log.source == LogSource::Online,
        connection.query(&sql::redo::encrypted_scopes()).await?,
    );
    let encrypted = |scope| scopes.iter().any(|row| row[0].is_text(scope));
    let compressed = is("IS_LOG_BACKUP_COMPRESSION_ENABLED", &["true"]);
    let readable = match (encrypted("LOG") && online, encrypted("BACKUP")) {
        (_, true) => Err(refusal(
            "The log backups are encrypted, and Spile does not decrypt them",
            OR_SWEEPS,
        )),
        _ if compressed => Err(refusal("The log backups are compressed", OR_SWEEPS)),
        (true, _) => Err(refusal(
            "The online log is encrypted, but its backups are not",
            "Use log.source=archive.",
        )),
        _ => Ok(()),
    };
    checks.push(("Encryption and compression", readable));

    let mut online_path = config.log.online_path.as_ref().filter(|_| online).map(PathBuf::from);
    if online && online_path.is_none() {
        let rows = connection.query(&sql::redo::any_segment(volume)).await?;
        let folder = rows.first().and_then(|row| Path::new(row[0].as_text()?).parent());
        online_path = Some(
            folder
                .ok_or_else(|| refusal("The catalog lists no log segment", "Set log.online.path."))?
                .into(),
        );
    }
    let (log, host) = (config.log.clone(), config.host.clone());
    let program = log.agent.as_deref().or(fact("BACKINT_EXECUTABLE")).map(PathBuf::from);
    let parameter_file =
        log.agent_parameters.as_deref().or(fact("log_backup_parameter_file")).map(PathBuf::from);
    let (user, system_id) = (
        log.agent_user.clone().unwrap_or(format!("{}@{}", server.database, server.system_id)),
        server.system_id.clone(),
    );
    let places = blocking(move || {
        let existing = |path: PathBuf, roots, setting| {
            allowed(&path, roots, setting)?
                .ok_or_else(|| unreadable(&path, std::io::ErrorKind::NotFound.into()))
        };
        let folder = |path: Option<PathBuf>| {
            path.map(|path| existing(path, &host.log_paths, "connector.allowed.log.paths"))
                .transpose()
        };
        let agent = || {
            let file = |path| existing(path, &host.agent_paths, "connector.allowed.agent.paths");
            let program =
                file(program.ok_or_else(|| {
                    refusal("HANA names no Backint agent", "Set backint.agent.")
                })?)?;
            Ok(Agent {
                program,
                parameter_file: parameter_file.map(file).transpose()?,
                user,
                timeout: log.agent_timeout.0,
                scratch: host.scratch.clone(),
            })
        };
        let (online, backups) = (folder(online_path)?, folder(log.backup_path.map(PathBuf::from))?);
        Ok(Places {
            volume,
            system_id,
            roots: host.log_paths.clone(),
            online,
            backups,
            agent: agent(),
        })
    });
    let places = places.await.map_err(|error| error.about("log.source"))?;

    let files = async {
        let cause = "The folder of the online log holds no segment that Spile can read";
        require(
            !online || !places.segments().await?.is_empty(),
            cause,
            "Correct log.online.path, or use log.source=archive or none.",
        )?;
        match places.backup(connection, None).await? {
            Some(newest) if newest.backint_id.is_some() => places.agent.clone().map(drop),
            Some(newest) => places.fetch(newest).await.map(drop),
            None => Ok(()),
        }
    };
    checks.push(("Log files", files.await.map_err(|error| error.about("log.source"))));
    Ok(places)
}
