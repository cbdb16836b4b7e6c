//! Resolves a connector's secrets at each login, and never repeats a refused password.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::settings::Properties;
use crate::{Connector, Error, ErrorKind, Result};

/// A connector that is configured with one version of its secrets.
pub struct Credentials {
    pub connector: Arc<dyn Connector>,
    /// All of its settings, with provider references resolved.
    pub properties: Properties,
    /// The resolved values of the settings that have a provider reference.
    pub secrets: Properties,
    /// The values of the settings that decide who receives the password.
    pub recipient: Vec<Option<String>>,
}

/// Reads a connector's secrets from its config providers.
pub trait CredentialsProvider: Send + Sync {
    /// Returns the current [`Credentials::secrets`]. It is called for each login.
    fn read_secrets(&self) -> Result<Properties>;

    /// Configures a new connector with the current secrets.
    fn create_credentials(&self) -> Result<Credentials>;
}

#[derive(Default)]
struct LoginHistory {
    /// The credentials of the last successful login, unless they have been refused since.
    accepted: Option<Arc<Credentials>>,
    refused: Option<(Arc<Credentials>, Error)>,
}

/// Serializes the logins of one connector on one worker. A refused password is not tried again,
/// because a few failed logins lock the account.
pub struct LoginGate {
    provider: Box<dyn CredentialsProvider>,
    history: tokio::sync::Mutex<LoginHistory>,
    is_reset_requested: AtomicBool,
}

impl LoginGate {
    pub fn new(provider: impl CredentialsProvider + 'static) -> Self {
        let (history, is_reset_requested) = Default::default();
        Self { provider: Box::new(provider), history, is_reset_requested }
    }

    /// The next login configures the connector anew, and tries a refused password again.
    pub fn request_reset(&self) {
        self.is_reset_requested.store(true, Ordering::Relaxed);
    }

    pub fn read_secrets(&self) -> Result<Properties> {
        self.provider.read_secrets()
    }

    /// Calls `login` with the current secrets. If the server refuses those, it may not have the
    /// new password yet: the previous one is then used until it is refused too.
    pub async fn pass<T, F>(&self, login: impl Fn(Arc<Credentials>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut history = self.history.lock().await;
        if self.is_reset_requested.swap(false, Ordering::Relaxed) {
            history.refused = None;
            // A previous password is kept: the server may not have the new one yet.
            let secrets = self.provider.read_secrets().ok();
            history.accepted.take_if(|accepted| Some(&accepted.secrets) == secrets.as_ref());
        }
        let current = self.resolve_credentials(&history)?;
        let earlier_refusal = history.get_refusal(&current);
        let refusal = match earlier_refusal.clone() {
            Some(refusal) => refusal,
            None => match history.record(&current, login(Arc::clone(&current)).await) {
                Err(error) if error.kind == ErrorKind::Login => error,
                outcome => return outcome,
            },
        };
        let previous = history.accepted.clone();
        let Some(previous) = previous.filter(|previous| previous.recipient == current.recipient)
        else {
            return Err(refusal);
        };
        match login(previous).await {
            Err(error) if error.kind == ErrorKind::Login => history.accepted = None,
            outcome => return outcome,
        }
        if earlier_refusal.is_none() {
            return Err(refusal);
        }
        // The server's password has changed since it refused the current secrets.
        history.refused = None;
        let current = Arc::new(self.provider.create_credentials()?);
        history.record(&current, login(Arc::clone(&current)).await)
    }

    fn resolve_credentials(&self, history: &LoginHistory) -> Result<Arc<Credentials>> {
        let secrets = match self.provider.read_secrets() {
            Ok(secrets) => secrets,
            // A secret's file can be missing while it is replaced.
            Err(error) => return history.accepted.clone().ok_or(error),
        };
        let refused = history.refused.as_ref().map(|(credentials, _)| credentials);
        match history.accepted.iter().chain(refused).find(|known| known.secrets == secrets) {
            Some(known) => Ok(Arc::clone(known)),
            None => self.provider.create_credentials().map(Arc::new),
        }
    }
}

impl LoginHistory {
    fn get_refusal(&self, credentials: &Credentials) -> Option<Error> {
        let (refused, error) = self.refused.as_ref()?;
        (refused.secrets == credentials.secrets).then(|| error.clone())
    }

    fn record<T>(&mut self, credentials: &Arc<Credentials>, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Ok(_) => {
                self.accepted = Some(Arc::clone(credentials));
                self.refused = None;
            }
            Err(error) if error.kind == ErrorKind::Login => {
                self.accepted.take_if(|accepted| accepted.secrets == credentials.secrets);
                self.refused = Some((Arc::clone(credentials), error.clone()));
            }
            Err(_) => {}
        }
        outcome
    }
}
