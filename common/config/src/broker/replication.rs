//! The keys that say who copies a broker's logs, and what an acknowledgement waits for.

use std::time::Duration;

use super::{BrokerConfig as Config, Draft};
use crate::load::Applied;
use crate::report::Report;
use crate::table::{Key, field};
use crate::value::{self, HOUR, KIB, MIB, MILLISECOND, Parsed, SECOND, TIB, words};

const MAX_REPLICAS: usize = 64;
/// With fewer heartbeats in a timeout, one late heartbeat is a failover.
const MIN_HEARTBEATS_IN_TIMEOUT: u32 = 3;

words! {
    BrokerRole { AsyncMaster = "ASYNC_MASTER", SyncMaster = "SYNC_MASTER", Slave = "SLAVE", }
}

/// A broker's part in its group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replication {
    /// Left at the default in controller mode, whatever the file says.
    pub role: BrokerRole,
    /// `None` and 0 both mean the port after `listen_port`; see [`Config::ha_port`].
    pub ha_listen_port: Option<u16>,
    /// `host:port`.
    pub ha_master_address: Option<String>,
    /// Counts the master. A `SYNC_MASTER` takes 1 for 2.
    pub in_sync_replicas: usize,
    pub all_ack: bool,
    /// Counts the master. `None` means 2 once the group has had two replicas, and 1 until then.
    pub min_in_sync_replicas: Option<usize>,
    pub slave_timeout: Duration,
    pub slave_read_enable: bool,
    /// In bytes.
    pub max_gap: u64,
    pub max_lag: Duration,
    pub housekeeping: Duration,
    /// On top of the rate of new writes.
    pub catch_up_bytes_per_second: u64,
    pub assume_upgraded: bool,
    pub controller_mode: bool,
    /// `host:port` items. Not empty in controller mode.
    pub controller_addr: Vec<String>,
    pub heartbeat_interval: Duration,
    pub heartbeat_timeout: Duration,
    pub disk_hang_timeout: Duration,
}

impl Default for Replication {
    fn default() -> Self {
        Self {
            role: BrokerRole::AsyncMaster,
            ha_listen_port: None,
            ha_master_address: None,
            in_sync_replicas: 1,
            all_ack: false,
            min_in_sync_replicas: None,
            slave_timeout: 3 * SECOND,
            slave_read_enable: false,
            max_gap: 256 * MIB,
            max_lag: 1500 * MILLISECOND,
            housekeeping: 20 * SECOND,
            catch_up_bytes_per_second: 100 * MIB,
            assume_upgraded: false,
            controller_mode: false,
            controller_addr: Vec::new(),
            heartbeat_interval: 200 * MILLISECOND,
            heartbeat_timeout: 1800 * MILLISECOND,
            disk_hang_timeout: 5 * SECOND,
        }
    }
}

pub(super) const REPLICAS: &[Key<Config, Draft>] = &[
    field!("brokerRole", replication.role: str::parse,
        "`ASYNC_MASTER` answers a send without waiting for its slaves, `SYNC_MASTER` waits, and \
         a `SLAVE` copies the master that has its `brokerName`. Ignored in controller mode.")
    .important(),
    field!("haListenPort", replication.ha_listen_port: |v| value::number(v, 0..=u16::MAX).map(Some),
        |port: &Option<u16>| value::show_optional(*port),
        "The port from which other replicas copy the logs. 0 means the default.")
    .default_note("`listenPort` + 1"),
    field!("brokerIP2", broker_ip2: |v| value::advertised_host(v).map(Some),
        |host: &Option<String>| value::show_optional(host.as_ref()),
        "The address or host name that other replicas are told to connect to.")
    .default_note("`brokerIP1`"),
    field!("haMasterAddress", replication.ha_master_address: |v| value::endpoint(v).map(Some),
        |address: &Option<String>| value::show_optional(address.as_ref()),
        "`host:port` of the master's `haListenPort`, for a slave.")
    .default_note("ask the name servers"),
    field!("inSyncReplicas", replication.in_sync_replicas: number(1..=MAX_REPLICAS),
        "The copies, its own included, that a `SYNC_MASTER` waits for. 1 counts as 2, as in \
         RocketMQ 4.9; 5.x would wait for no slave."),
    field!("allAckInSyncStateSet", replication.all_ack: boolean,
        "A `SYNC_MASTER` also waits for every other slave that is in sync. Controller mode \
         always does."),
    field!("slaveTimeout", replication.slave_timeout: |v| up_to_an_hour(v, 1), show_millis,
        "Milliseconds after which a `SYNC_MASTER` stops waiting and answers \
         `FLUSH_SLAVE_TIMEOUT`."),
    field!("assumeReplicasUpgraded", replication.assume_upgraded: boolean,
        "After an upgrade, a master takes Kafka's records without waiting to hear from replicas \
         that are down. One that returns with an older ringmq cannot copy until it is upgraded."),
    field!("slaveReadEnable", replication.slave_read_enable: boolean,
        "Sends a consumer to a slave once what it reads is no longer recent. See \
         `accessMessageInMemoryMaxRatio`."),
    field!("haMaxGapNotInSync", replication.max_gap: size(KIB..=TIB),
        "A slave that is more bytes behind than this is not in sync. Also read as \
         `haSlaveFallbehindMax`."),
    field!("haHousekeepingInterval", replication.housekeeping: |v| up_to_an_hour(v, 1000),
        show_millis,
        "Milliseconds of silence after which a link between replicas is closed, from 1000."),
    field!("maxHaTransferByteInSecond", replication.catch_up_bytes_per_second: size(KIB..=TIB),
        "The bytes a second, on top of the new writes, that a replica gets while it catches up. \
         It always applies, with or without `haFlowControlEnable`."),
];

pub(super) const FAILOVER: &[Key<Config, Draft>] = &[
    field!("enableControllerMode", replication.controller_mode: boolean,
        "The controllers choose the master among the brokers with one `brokerName`. A send is \
         acknowledged once every replica that is in sync has it.")
    .important(),
    field!("controllerAddr", replication.controller_addr: value::endpoints,
        |list: &Vec<String>| list.join(";"),
        "`host:port` of each controller, as in `controllerDLegerPeers`, with `;` between."),
    field!("minInSyncReplicas", replication.min_in_sync_replicas: replicas_or_auto,
        |count: &Option<usize>| count.map_or("auto".into(), |count| count.to_string()),
        "With fewer replicas in sync, the master included, sends are refused. `auto` is 1 until \
         two replicas have been in sync, and 2 from then on. At 1 an acknowledged message may \
         have a single copy, so the broker warns."),
    field!("haMaxTimeSlaveNotCatchup", replication.max_lag: |v| up_to_an_hour(v, 100), show_millis,
        "Milliseconds that a replica may be silent or behind before it leaves the in-sync set, \
         from 100. Sends wait meanwhile. RocketMQ's default is 15000."),
    field!("brokerHeartbeatInterval", replication.heartbeat_interval: |v| up_to_an_hour(v, 10),
        show_millis,
        "Milliseconds between heartbeats to the controllers, from 10. RocketMQ's default is 1000."),
    field!("controllerHeartBeatTimeoutMills",
        replication.heartbeat_timeout: |v| up_to_an_hour(v, 30), show_millis,
        "Milliseconds without a heartbeat after which a broker counts as dead: at least three \
         intervals. RocketMQ's default is 10000."),
    field!("diskHangTimeout", replication.disk_hang_timeout: |v| up_to_an_hour(v, 1000),
        show_millis,
        "Milliseconds that one write may take before its disk counts as hung, from 1000. Any \
         broker then reports it and refuses sends, and under a controller it is replaced.")
    .own(),
];

fn replicas_or_auto(text: &str) -> Parsed<Option<usize>> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    value::number(text, 1..=MAX_REPLICAS).map(Some).map_err(|why| format!("{why}, or auto"))
}

fn up_to_an_hour(text: &str, min_millis: u32) -> Parsed<Duration> {
    match value::duration(text, MILLISECOND, min_millis * MILLISECOND)? {
        span if span <= HOUR => Ok(span),
        _ => Err("expected at most an hour".into()),
    }
}

fn show_millis(span: &Duration) -> String {
    value::show_duration(*span, MILLISECOND)
}

/// Settles the broker's id, and reports the keys that contradict each other.
pub(super) fn check(config: &mut Config, id: i64, applied: &Applied, report: &mut Report) {
    // A key with a bad value has its default, which would contradict others that are right.
    if report.has_errors() {
        return;
    }
    check_port(config, applied, report);
    if config.replication.controller_mode {
        config.replication.role = BrokerRole::AsyncMaster;
        check_controller_mode(&config.replication, applied, report);
    } else {
        config.broker_id = id.unsigned_abs();
        check_id(config.replication.role, id, applied, report);
        check_fixed_role(config, applied, report);
    }
}

fn check_port(config: &Config, applied: &Applied, report: &mut Report) {
    let (port, listen_port) = (config.ha_port(), config.listen_port);
    if port == 0 {
        let text = "listenPort=65535 leaves no port after it for replicas; set haListenPort";
        report.error(applied.line("listenPort"), text.into());
    } else if port == listen_port || port == listen_port - 2 {
        let text = format!(
            "haListenPort={port}: clients use that port, as listenPort is {listen_port}; \
             choose another, or remove this line"
        );
        report.error(applied.line("haListenPort"), text);
    }
}

fn check_id(role: BrokerRole, id: i64, applied: &Applied, report: &mut Report) {
    let remedy = match (role, id) {
        (_, ..0) => {
            "only a controller assigns ids; write 0 for a master and 1 or more for a \
                     slave, or set enableControllerMode=true"
        }
        (BrokerRole::Slave, 0) => "0 is the master's id; give each slave its own, from 1",
        (BrokerRole::Slave, _) | (_, 0) => return,
        _ => "a master's id is 0; write that, or brokerRole=SLAVE",
    };
    let line = applied.line("brokerId").or(applied.line("brokerRole"));
    report.error(line, format!("brokerId={id} with brokerRole={role}: {remedy}"));
}

fn check_fixed_role(config: &Config, applied: &Applied, report: &mut Report) {
    let keys = &config.replication;
    if keys.role == BrokerRole::AsyncMaster {
        for (key, asks_to_wait) in [
            ("inSyncReplicas", keys.in_sync_replicas > 1),
            ("minInSyncReplicas", keys.min_in_sync_replicas > Some(1)),
            ("allAckInSyncStateSet", keys.all_ack),
        ] {
            if asks_to_wait {
                let text = format!(
                    "{key} asks for copies, but an ASYNC_MASTER waits for no slave; set \
                     brokerRole=SYNC_MASTER or enableControllerMode=true, or remove this line"
                );
                report.error(applied.line(key), text);
            }
        }
    } else if let Some(count) = keys.min_in_sync_replicas
        && count > keys.in_sync_replicas.max(2)
    {
        let text = format!(
            "minInSyncReplicas applies only in controller mode; with fixed roles, write \
             inSyncReplicas={count}"
        );
        report.error(applied.line("minInSyncReplicas"), text);
    }
    if !keys.controller_addr.is_empty() {
        let text = "controllerAddr has no effect, and there is no failover, without \
                    enableControllerMode=true";
        report.warn(applied.line("controllerAddr"), text.into());
    }
    let has_name_servers =
        !config.namesrv_addr.is_empty() || config.namesrv_address_server.is_some();
    if keys.role == BrokerRole::Slave && keys.ha_master_address.is_none() && !has_name_servers {
        let text = "this slave has no way to find its master; name the name servers with -n or \
                    namesrvAddr, or set haMasterAddress";
        report.warn(applied.line("brokerRole"), text.into());
    }
}

fn check_controller_mode(keys: &Replication, applied: &Applied, report: &mut Report) {
    let mode_line = applied.line("enableControllerMode");
    let line = |key: &str| applied.line(key).or(mode_line);
    if keys.controller_addr.is_empty() {
        let text = "enableControllerMode=true needs controllerAddr; list the addresses that the \
                    name servers have in controllerDLegerPeers";
        report.error(mode_line, text.into());
    }
    let shortest_timeout = keys.heartbeat_interval * MIN_HEARTBEATS_IN_TIMEOUT;
    if keys.heartbeat_timeout < shortest_timeout {
        let text = format!(
            "controllerHeartBeatTimeoutMills is {}, under three times brokerHeartbeatInterval, so \
             a late heartbeat would cause a failover; raise it to {} or shorten the interval",
            keys.heartbeat_timeout.as_millis(),
            shortest_timeout.as_millis()
        );
        let timeout_line = applied.line("controllerHeartBeatTimeoutMills");
        report.error(timeout_line.or(line("brokerHeartbeatInterval")), text);
    }
    // With allAckInSyncStateSet, RocketMQ disregards the count too.
    if keys.in_sync_replicas > keys.min_in_sync_replicas.unwrap_or(2) && !keys.all_ack {
        let count = keys.in_sync_replicas;
        let text = format!(
            "inSyncReplicas={count}: controller mode waits for the whole in-sync set, which may \
             shrink to minInSyncReplicas; write minInSyncReplicas={count}"
        );
        report.error(line("inSyncReplicas"), text);
    }
    if keys.min_in_sync_replicas == Some(1) {
        let text = "with minInSyncReplicas=1 a master whose slaves are away acknowledges alone, \
                    and those messages are lost if it then loses its disk or, under ASYNC_FLUSH, \
                    its power; remove this line and run three replicas";
        report.warn(line("minInSyncReplicas"), text.into());
    }
    if keys.ha_master_address.is_some() {
        let text = "haMasterAddress has no effect in controller mode: the controllers name the \
                    master";
        report.warn(line("haMasterAddress"), text.into());
    }
}
