//! A running worker: the REST server, and this process's part in the cluster.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use crate::cluster::Cluster;
use crate::logging::Loggers;
use crate::rest::{self, Server};
use crate::settings::worker::WorkerConfig;

pub struct Worker {
    config: Arc<WorkerConfig>,
    server: Server,
    loggers: Loggers,
}

impl Worker {
    pub async fn bind(config: WorkerConfig) -> anyhow::Result<Self> {
        let loggers = Loggers::install(&config.log);
        for setting in &config.ignored {
            tracing::info!(setting, "ignored: this setting has no meaning in Spile");
        }
        Ok(Self { server: Server::bind(&config.rest).await?, config: Arc::new(config), loggers })
    }

    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// Serves until `shutdown`, then lets the tasks commit what they have read.
    pub async fn run(self, shutdown: CancellationToken) -> anyhow::Result<()> {
        let rest = &self.config.rest;
        let host = rest
            .advertised_host
            .clone()
            .unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into());
        let id = format!(
            "{host}:{}",
            rest.advertised_port.map_or(self.address().port().into(), |port| port.0)
        );
        tracing::info!(worker = id, address = %self.address(), version = env!("CARGO_PKG_VERSION"), "listening");

        let app = Arc::new(rest::App {
            config: Arc::clone(&self.config),
            loggers: self.loggers.clone(),
            cluster: OnceLock::new(),
        });
        let work = async {
            let Some(cluster) = shutdown.run_until_cancelled(Cluster::join(self.config, id)).await
            else {
                return Ok(());
            };
            let cluster = cluster?;
            app.cluster.get_or_init(|| Arc::clone(&cluster));
            tracing::info!(kafka_cluster = cluster.kafka_cluster_id, "ready");
            cluster.run(self.loggers, &shutdown).await
        };
        tokio::select! {
            outcome = work => outcome.inspect(|()| tracing::info!("stopped")),
            outcome = self.server.serve(Arc::clone(&app)) => Ok(outcome?),
        }
    }
}
