//! `spile demo`: everything in one process, joined only by the protocols that production uses.

mod show;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rdkafka::mocking::MockCluster;
use serde_json::json;
use spile_api::TableId;
use spile_simulator::sample::cds::VIEWS;
use spile_simulator::sample::{self, SCHEMA, TABLES, Workload};
use spile_simulator::{Options, PASSWORD, Simulator, USER};
use tokio_util::sync::CancellationToken;

use self::show::Show;
use super::print::say;
use super::sim::socket_address;
use crate::cluster::offsets::Partition;
use crate::cluster::stores::store_topic;
use crate::kafka::blocking;
use crate::settings::worker::WorkerConfig;
use crate::worker::Worker;

const CONNECTOR: &str = "erp";
const PREFIX: &str = "sap";
const CDS_CONNECTOR: &str = "views";
const CDS_PREFIX: &str = "cds";
const CLIENT: &str = "100";
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Arguments {
    /// The loopback address for the worker's REST API. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8083", value_parser = socket_address)]
    listen: SocketAddr,
    /// Stop after this long, and exit with 0 only if the topics agree with the tables
    #[arg(long, value_name = "N")]
    seconds: Option<u32>,
}

fn topic(table: &str) -> String {
    let is_view = VIEWS.iter().any(|(view, _)| *view == table);
    format!("{}.{SCHEMA}.{table}", if is_view { CDS_PREFIX } else { PREFIX })
}

/// Each table and view, with its name in HANA.
fn captured() -> impl Iterator<Item = (&'static str, &'static str)> {
    TABLES.into_iter().zip(TABLES).chain(VIEWS)
}

pub async fn run(arguments: Arguments, interrupted: CancellationToken) -> anyhow::Result<()> {
    ensure!(
        arguments.listen.ip().is_loopback(),
        "The demo has no login, so give --listen a loopback address"
    );
    let broker = MockCluster::new(1)?;
    let bootstrap_servers = broker.bootstrap_servers();
    let state = tempfile::tempdir()?;
    let settings = [
        ("state.dir", state.path().display().to_string()),
        ("bootstrap.servers", bootstrap_servers.clone()),
        ("listeners", format!("http://{}", arguments.listen)),
        ("cluster.key", rand::random::<u128>().to_string()),
        ("topic.creation.enable", "false".into()),
        ("log.level", "WARN".into()),
        ("log.format", "text".into()),
    ];
    let mut config =
        WorkerConfig::read(settings.map(|(name, value)| (name.into(), value)).into(), None)?;
    config.embedded_broker = true;
    // The embedded broker cannot be asked to create topics over the wire.
    let stores = VIEWS.map(|(view, _)| {
        let partition = Partition::new(CDS_PREFIX, &TableId::new(SCHEMA, view));
        store_topic(&config.cluster.group, CDS_CONNECTOR, &partition)
    });
    let own = captured().map(|(name, _)| topic(name)).chain([PREFIX.into(), CDS_PREFIX.into()]);
    for name in config.cluster.topics().into_iter().chain(stores).chain(own) {
        broker.create_topic(&name, 1, 1)?;
    }

    let worker = Worker::bind(config).await?;
    let (rest, done) = (format!("http://{}", worker.address()), CancellationToken::new());
    let story = async {
        let _stops_the_worker = done.drop_guard_ref();
        blocking(move || tell(&rest, &bootstrap_servers, arguments.seconds, &interrupted)).await
    };
    let (simulator, ()) = tokio::try_join!(story, worker.run(done.clone()))?;
    // Only now, or the worker would report that it has lost its source.
    drop(simulator);
    Ok(())
}

fn tell(
    rest: &str,
    broker: &str,
    seconds: Option<u32>,
    interrupted: &CancellationToken,
) -> anyhow::Result<Simulator> {
    let simulator = Simulator::start(Options::default())?;
    sample::install(&simulator)?;
    let hana = simulator.address();
    say!(
        "HANA simulator  {hana}\nKafka broker    {broker} (embedded, in memory)\nSpile worker    {rest}\nConsole         {rest}/ui\n"
    );

    let mut show = Show::new(broker)?;
    let client =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    show.until("the worker has started", |_| {
        Ok(client.get(format!("{rest}/health")).call()?.status().is_success())
    })?;
    let connector = json!({
        "name": CONNECTOR,
        "config": {
            "connector.class": "HanaTriggerConnector",
            "database.hostname": hana.ip(),
            "database.port": hana.port(),
            "database.user": USER,
            "database.password": PASSWORD,
            "table.include.list": format!("{SCHEMA}.({})", TABLES.join("|")),
            "topic.prefix": PREFIX,
            "key.converter.schemas.enable": false,
            "value.converter.schemas.enable": false,
            "abap.values": "stored",
            "decimal.handling.mode": "string",
            "time.precision.mode": "isostring",
        },
    });
    let mut views = json!({ "name": CDS_CONNECTOR, "config": connector["config"] });
    let config = &mut views["config"];
    config.as_object_mut().and_then(|config| config.shift_remove("table.include.list"));
    config["connector.class"] = "SapCdsConnector".into();
    config["topic.prefix"] = CDS_PREFIX.into();
    config["cds.include.list"] = VIEWS.map(|(view, _)| view).join(",").into();
    config["abap.clients"] = CLIENT.into();
    for connector in [connector, views] {
        let mut reply = client.post(format!("{rest}/connectors")).send_json(&connector)?;
        let (status, body) = (reply.status(), reply.body_mut().read_to_string()?);
        ensure!(status.is_success(), "The worker refused the connector: {body}");
        say!("POST /connectors -> {status}\n{body}\n");
    }
    say!("Loading:");

    let mut session = simulator.session();
    session.execute(&format!("SET 'CDS_CLIENT' = '{CLIENT}'"))?;
    session.execute("SET 'LOCALE_SAP' = 'E'")?;
    let mut agree = |show: &Show| {
        captured().try_fold(true, |agree, (table, in_hana)| {
            let rows = session.query_with_names(&format!("SELECT * FROM {SCHEMA}.{in_hana}"))?;
            anyhow::Ok(agree && show.chain(table).holds(&rows.into()))
        })
    };
    show.until("the tables are loaded", &mut agree)?;
    for (table, _) in captured() {
        say!("  {SCHEMA}.{table} -> {}  {:4} rows", topic(table), show.chain(table).reads);
    }
    say!(
        "\nOpen {rest}/ui, or try in another terminal:\n  {spile} tables {CONNECTOR} --worker {rest}\n  curl -s {rest}/connectors/{CONNECTOR}/tables\n  curl -s {rest}/metrics\n  \
         kcat -b {broker} -C -t {}\n  \
         {spile} sql hdbsql://{USER}:{PASSWORD}@{hana} \"UPDATE {SCHEMA}.LFA1 SET ORT01 = 'Walldorf'\"\n\n\
         Live changes (Ctrl-C ends the demo):",
        topic("VBAK"),
        spile = std::env::args().next().unwrap_or_default(),
    );

    let workload = Workload::start(&simulator);
    let end = seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
    while !interrupted.is_cancelled() && end.is_none_or(|end| Instant::now() < end) {
        show.next()?;
    }
    let transactions = workload.stop().context("The workload failed")?;
    // Whoever ends it by hand may have changed or deleted its connectors.
    if interrupted.is_cancelled() {
        return Ok(simulator);
    }
    show.until("the topics agree with the tables", |show| {
        ensure!(!interrupted.is_cancelled(), "Ended before the topics were compared");
        for connector in [CONNECTOR, CDS_CONNECTOR] {
            let reply = client.get(format!("{rest}/connectors/{connector}")).call()?;
            ensure!(reply.status() != 404, "The topics cannot agree, as {connector} was deleted");
        }
        agree(show)
    })?;
    if let Some(broken) = captured().flat_map(|(table, _)| &show.chain(table).violations).next() {
        bail!("A key's chain of events is broken: {}", broken.description);
    }
    let changes: usize = captured().map(|(table, _)| show.chain(table).changes).sum();
    say!(
        "\nThe topics agree with the tables, after {changes} changes in {transactions} transactions."
    );
    Ok(simulator)
}
