//! Which name servers the broker registers with.

use std::time::Duration;

use ringmq_client::{BrokerIdentity, Dialer, NameServers, Registrar, discover};
use ringmq_config::BrokerConfig;
use tokio::sync::watch;
use tracing::{info, warn};

/// How often the address server is asked again, as in RocketMQ, and after a failure.
const DISCOVER_EVERY: Duration = Duration::from_secs(120);
const DISCOVER_RETRY: Duration = Duration::from_secs(5);

/// The broker is in the routes only once the registrar has been given a role.
pub async fn register(config: &BrokerConfig, dialer: &Dialer) -> (Registrar, NameServers) {
    let (sender, name_servers) = watch::channel(config.namesrv_addr.clone());
    match config.namesrv_address_server.clone() {
        _ if !config.namesrv_addr.is_empty() => {}
        Some(url) => {
            let is_failing = !refresh(&url, &sender, false).await;
            tokio::spawn(follow(url, sender.clone(), is_failing));
        }
        None => {}
    }
    let identity = BrokerIdentity {
        cluster: config.broker_cluster_name.clone(),
        broker_name: config.broker_name.clone(),
        address: config.advertised_addr(),
        ha_address: config.ha_address(),
        permission: config.broker_permission,
    };
    let period = config.register_name_server_period;
    let name_servers = NameServers::watching(name_servers).with_dialer(dialer.clone());
    (Registrar::start(identity, None, &name_servers, period, Vec::new()), name_servers)
}

async fn follow(url: String, name_servers: watch::Sender<Vec<String>>, mut is_failing: bool) {
    while !name_servers.is_closed() {
        tokio::time::sleep(if is_failing { DISCOVER_RETRY } else { DISCOVER_EVERY }).await;
        is_failing = !refresh(&url, &name_servers, is_failing).await;
    }
}

/// Whether the address server answered. The last list stays if it did not.
async fn refresh(url: &str, name_servers: &watch::Sender<Vec<String>>, was_failing: bool) -> bool {
    match discover(url).await {
        Ok(found) if found != *name_servers.borrow() => {
            info!("the address server names these name servers: {}", found.join(";"));
            name_servers.send_replace(found);
        }
        Ok(_) => {}
        Err(error) => {
            if !was_failing {
                warn!("{error}; asking the address server again every few seconds");
            }
            return false;
        }
    }
    true
}
