//! Reads a stored connector's secrets through the worker's config providers.

use std::sync::Arc;

use spile_api::settings::Properties;
use spile_api::{Credentials, CredentialsProvider, Error, ErrorKind, Result};

use crate::settings::connector::ConnectorConfig;
use crate::settings::providers;
use crate::settings::worker::WorkerConfig;

/// A connector's config as the config topic holds it.
pub struct StoredCredentials {
    pub stored: Properties,
    pub worker: Arc<WorkerConfig>,
    pub kafka_cluster_id: String,
}

impl CredentialsProvider for StoredCredentials {
    fn read_secrets(&self) -> Result<Properties> {
        let create_error = |cause: String| Error::new(ErrorKind::Config, cause);
        let unsealed = self.worker.sealer.unseal(&self.stored);
        let mut secrets = unsealed.map_err(|problem| create_error(problem.to_string()))?;
        secrets.retain(|_, value| providers::has_reference(value));
        for (name, value) in &mut secrets {
            *value = providers::resolve(value, Some(&self.worker.scopes))
                .map_err(|message| create_error(format!("{name}: {message}")))?;
        }
        Ok(secrets)
    }

    fn create_credentials(&self) -> Result<Credentials> {
        let config =
            ConnectorConfig::from_stored(&self.stored, &self.worker, &self.kafka_cluster_id)?;
        Ok(config.into_credentials())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use spile_api::LoginGate;

    use super::*;

    /// Each step sets the password in the file (`f`) or on the server (`s`), deletes the file
    /// (`x`), resets the gate (`r`), or logs in and expects success (`+`) or a refusal (`-`).
    async fn count_failed_logins(steps: &str) -> usize {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().display();
        let to_properties = |pairs: &[(&str, &str)]| -> Properties {
            pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
        };
        let worker = to_properties(&[
            ("cluster.key", "a key for tests only"),
            ("config.providers.directory.param.allowed.paths", &root.to_string()),
        ]);
        let worker = Arc::new(WorkerConfig::read(worker, None).unwrap());
        let stored = worker.sealer.seal(to_properties(&[
            ("name", "c"),
            ("connector.class", "HanaTriggerConnector"),
            ("topic.prefix", "p"),
            ("table.include.list", "S.T"),
            ("database.hostname", "127.0.0.1"),
            ("database.user", "U"),
            ("database.password", &format!("${{directory:{root}:password}}")),
        ]));
        let gate =
            LoginGate::new(StoredCredentials { stored, worker, kafka_cluster_id: "k".into() });
        let (server_password, failure_count) = (Cell::new(""), Cell::new(0));
        let login = async |credentials: Arc<Credentials>| {
            if credentials.properties["database.password"] == server_password.get() {
                return Ok(());
            }
            failure_count.set(failure_count.get() + 1);
            Err(Error::new(ErrorKind::Login, "refused"))
        };
        let file = directory.path().join("password");
        for step in steps.split(' ') {
            match step.split_at(1) {
                ("f", password) => std::fs::write(&file, password).unwrap(),
                ("s", password) => server_password.set(password),
                ("r", _) => gate.request_reset(),
                ("x", _) => std::fs::remove_file(&file).unwrap(),
                (sign, _) => assert_eq!(gate.pass(login).await.is_ok(), sign == "+", "{steps}"),
            }
        }
        failure_count.get()
    }

    #[tokio::test]
    async fn a_rotation_works_in_either_order_and_no_refusal_is_repeated() {
        for (steps, expected) in [
            ("f1 s1 + s2 f2 + +", 0),
            ("f1 s1 + x + f1 +", 0),
            ("f1 s1 + s2 - - - f2 + +", 1),
            ("f1 s1 + f2 + + + s2 + +", 2),
            ("f1 s1 + f2 s3 - - - f3 +", 2),
            ("f1 s2 - - -", 1),
            ("f1 s2 - s1 - r +", 1),
            ("f1 s1 + f2 r + s2 +", 2),
        ] {
            assert_eq!(count_failed_logins(steps).await, expected, "{steps}");
        }
    }
}
