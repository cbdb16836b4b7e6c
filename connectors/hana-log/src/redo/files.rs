//! Finds the segment or backup that holds a position, within the folders that the worker allows.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use spile_api::{Error, ErrorKind, Result};
use spile_hana::{Connection, sql};

use super::backint::Agent;
use super::backup;
use super::record::{BufferHeader, SLOT};

/// The real path, if it is there. Whether a forbidden one is there does not show.
pub fn allowed(path: &Path, roots: &[String], setting: &str) -> Result<Option<PathBuf>> {
    let real = path.canonicalize();
    let within = |path: &Path| {
        roots.iter().any(|root| {
            path.starts_with(root)
                || Path::new(root).canonicalize().is_ok_and(|root| path.starts_with(root))
        })
    };
    match real {
        Ok(real) if within(&real) => Ok(Some(real)),
        Err(error)
            if within(path)
                && !path.components().any(|part| part == std::path::Component::ParentDir) =>
        {
            if error.kind() == std::io::ErrorKind::NotFound {
                Ok(None)
            } else {
                Err(unreadable(path, error))
            }
        }
        _ => Err(Error::new(
            ErrorKind::Config,
            format!("{} is not within the worker's {setting}", path.display()),
        )
        .remedy("Have the worker's owner list it there, or use log.source=none.")),
    }
}

pub fn unreadable(path: &Path, error: std::io::Error) -> Error {
    Error::new(ErrorKind::Config, format!("Cannot read {}: {error}", path.display()))
        .remedy("Mount it on this worker, and let the worker's user read it: usermod -aG sapsys USER, and chmod g+rx on its folders.")
}

/// File systems can hang, which must not hold up the other tasks.
pub async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(call)
        .await
        .map_err(|failure| Error::new(ErrorKind::Unavailable, failure.to_string()))?
}

/// An open file, of which `offset` holds the position `first`.
#[derive(Clone)]
pub struct Stretch {
    pub file: Arc<File>,
    pub path: PathBuf,
    pub offset: u64,
    pub first: i64,
    /// Known for a backup.
    pub last: Option<i64>,
}

impl Stretch {
    /// Fills `window` with up to `bytes` from `position` on.
    pub fn read(&self, position: i64, bytes: usize, window: &mut Vec<u8>) -> Result<()> {
        let slots =
            self.last.map_or(i64::MAX, |last| (last - position).max(0)).min((bytes / SLOT) as i64);
        window.resize(slots as usize * SLOT, 0);
        let read =
            self.file.read_at(window, self.offset + (position - self.first) as u64 * SLOT as u64);
        window.truncate(read.map_err(|error| unreadable(&self.path, error))?);
        Ok(())
    }
}

#[derive(Clone)]
pub struct Backup {
    pub first: i64,
    pub last: i64,
    pub path: PathBuf,
    pub backint_id: Option<String>,
}

/// Where this database's log is.
#[derive(Clone)]
pub struct Places {
    pub volume: i64,
    pub system_id: String,
    pub roots: Vec<String>,
    pub online: Option<PathBuf>,
    /// Without it, the catalog is asked.
    pub backups: Option<PathBuf>,
    /// An error only once a backup needs it.
    pub agent: Result<Agent>,
}

/// The names in a folder. A link could lead out of it.
fn names(folder: &Path) -> Result<impl Iterator<Item = String>> {
    let entries = folder.read_dir().map_err(|error| unreadable(folder, error))?.flatten();
    Ok(entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
        .filter_map(|entry| entry.file_name().into_string().ok()))
}

impl Places {
    /// By position, as files are reused.
    pub async fn segments(&self) -> Result<Vec<Stretch>> {
        let (Some(folder), system_id) = (self.online.clone(), self.system_id.clone()) else {
            return Ok(Vec::new());
        };
        blocking(move || {
            let mut segments = Vec::new();
            for name in names(&folder)?
                .filter(|name| name.starts_with("logsegment_") && !name.contains("directory"))
            {
                let (path, mut start) = (folder.join(name), [0; 80]);
                let file = match File::open(&path) {
                    Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                    outcome => outcome.map_err(|error| unreadable(&path, error))?,
                };
                let header = file
                    .read_exact_at(&mut start, 0)
                    .ok()
                    .and_then(|()| BufferHeader::parse(&start));
                let Some(header) = header.filter(|header| {
                    header.position == header.segment_start
                        && (0..1 << 56).contains(&header.position)
                }) else {
                    continue;
                };
                if header.system_id != system_id.as_bytes() {
                    let cause = format!(
                        "{} belongs to the system {}, not to {system_id}",
                        path.display(),
                        header.system_id.escape_ascii()
                    );
                    return Err(
                        Error::new(ErrorKind::Config, cause).remedy("Correct log.online.path.")
                    );
                }
                segments.push(Stretch {
                    file: Arc::new(file),
                    path,
                    offset: 0,
                    first: header.position,
                    last: None,
                });
            }
            segments.sort_by_key(|segment| segment.first);
            Ok(segments)
        })
        .await
    }

    /// The oldest that ends after `position`, or without one the newest.
    pub async fn backup(
        &self,
        connection: &mut Connection,
        position: Option<i64>,
    ) -> Result<Option<Backup>> {
        let (Some(folder), volume) = (self.backups.clone(), self.volume) else {
            let rows = connection.query(&sql::redo::log_backup(self.volume, position)).await?;
            return Ok(rows.first().and_then(|row| {
                Some(Backup {
                    first: row[0].as_int()?,
                    last: row[1].as_int()?,
                    path: row[2].as_text()?.into(),
                    backint_id: row[3].as_text().map(String::from),
                })
            }));
        };
        blocking(move || {
            let backups = names(&folder)?.filter_map(|name| {
                let (_, first, last) = backup::parse_name(&name)
                    .filter(|found| found.0 == volume && Some(found.2) > position)?;
                Some(Backup { first, last, path: folder.join(name), backint_id: None })
            });
            Ok(if position.is_some() {
                backups.min_by_key(|backup| backup.first)
            } else {
                backups.max_by_key(|backup| backup.first)
            })
        })
        .await
    }

    /// Where a table starts that has no position yet. 0 stands for whatever comes first.
    pub async fn start(&self, connection: &mut Connection) -> Result<i64> {
        Ok(match self.segments().await?.last() {
            Some(newest) => newest.first,
            None => self.backup(connection, None).await?.map_or(0, |newest| newest.last),
        })
    }

    /// The oldest position that is listed, or 0.
    pub async fn oldest(&self, connection: &mut Connection) -> Result<i64> {
        let online = self.segments().await?.first().map(|oldest| oldest.first);
        Ok(self
            .backup(connection, Some(0))
            .await?
            .map(|oldest| oldest.first)
            .into_iter()
            .chain(online)
            .min()
            .unwrap_or(0))
    }

    /// `None` if it has been deleted. It is not bound to `self`, so it can run in the background.
    pub fn fetch(&self, backup: Backup) -> impl Future<Output = Result<Option<File>>> + use<> {
        let (roots, agent) = (self.roots.clone(), self.agent.clone());
        async move {
            let Some(id) = backup.backint_id else {
                let open = move || {
                    allowed(&backup.path, &roots, "connector.allowed.log.paths")?
                        .map(|path| File::open(&path).map_err(|error| unreadable(&path, error)))
                        .transpose()
                };
                return blocking(open).await;
            };
            let (name, most) = (
                backup.path.display().to_string(),
                (backup.last - backup.first) as u64 * SLOT as u64 + (1 << 20),
            );
            agent?.restore(id, name.clone(), most).await.map_err(|error| {
                Error::new(
                    ErrorKind::Busy,
                    format!("The Backint agent could not restore {name}: {error}"),
                )
                .remedy("Check the agent's own log, backint.user and backint.parameter.file.")
            })
        }
    }
}
