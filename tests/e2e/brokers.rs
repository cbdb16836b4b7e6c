//! Brokers of a test's own, which workers reach through Kafka-aware proxies.

use xtask::broker::{Broker, Options};
use xtask::process::free_port;

use crate::support::KafkaProxy;

const LISTENER_NAMES: [&str; 3] = ["A", "B", "C"];

/// Returns a cluster with Kafka's default topic settings, and proxies that each lead to all of
/// its brokers. Each proxy has its own listener, so a client never leaves the one it started with.
pub fn start_proxied_cluster(
    broker_count: usize,
    proxy_count: usize,
) -> (Vec<Broker>, Vec<KafkaProxy>) {
    let properties = "group.min.session.timeout.ms=1000\ngroup.initial.rebalance.delay.ms=0\n";
    let create_options = |_| Options { properties: properties.into(), ..Options::default() };
    let mut options: Vec<_> = (0..broker_count).map(create_options).collect();
    let mut proxies = Vec::new();
    for name in &LISTENER_NAMES[..proxy_count] {
        let ports: Vec<_> = options.iter().map(|_| free_port()).collect();
        let proxy = KafkaProxy::start(&ports);
        for ((options, port), proxy_port) in options.iter_mut().zip(ports).zip(&proxy.ports) {
            options.listeners.push((name, "PLAINTEXT", port));
            options.advertised_ports.push((port, *proxy_port));
        }
        proxies.push(proxy);
    }
    (Broker::start_cluster(&options).unwrap(), proxies)
}

pub fn join_addresses(brokers: &[Broker]) -> String {
    brokers.iter().map(|broker| broker.address.as_str()).collect::<Vec<_>>().join(",")
}
