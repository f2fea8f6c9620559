//! One attempt of the probe: a fresh route, and a send to its master.

use anyhow::{Context, Result, bail};
use ringmq_cluster::replicas::ReplicaReport;
use ringmq_remoting::body::{self, TopicRouteData};
use ringmq_remoting::code::{request, response};
use ringmq_remoting::send::SendRequest;
use ringmq_remoting::{Codec, Command, Head};
use serde::Deserialize;

use super::Cluster;
use super::admin::{Peer, ask_name_servers, succeeded};
use super::send::fresh_properties;
use crate::Options;
use crate::driver::{Acknowledgement, check_in_sync};

/// RocketMQ's counterpart of the replica report.
const GET_BROKER_HA_STATUS: i32 = 907;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HaStatus {
    in_sync_slave_nums: usize,
}

pub(crate) fn attempt(options: &Options, in_sync: Option<usize>) -> Result<Acknowledgement> {
    let topic = &options.topic_names()?[0];
    let address = master(options, topic)?;
    let mut peer = Peer::connect(&address, options)?;

    let (message, mut bytes) = (vec![0; options.size], Vec::new());
    let mut send = SendRequest::new(&options.prefix, topic, 0, &message);
    let mut properties = Vec::new();
    send.properties = str::from_utf8(fresh_properties(&mut properties))?;
    send.write(&mut bytes, Head::request(Codec::Json, send.code(), 0));
    succeeded(peer.exchange_bytes(&bytes)?)?;
    let acknowledgement = Acknowledgement::now(address);
    if let Some(wanted) = in_sync {
        check_in_sync(1 + slaves_in_sync(&mut peer)?, wanted)?;
    }
    Ok(acknowledgement)
}

fn master(options: &Options, topic: &str) -> Result<String> {
    let ask = Command::request(request::GET_ROUTEINFO_BY_TOPIC).with("topic", topic);
    let answer = ask_name_servers(options, |peer| peer.exchange(&ask))?;
    if answer.head.code == response::TOPIC_NOT_EXIST {
        Cluster::prepare(options)?;
        bail!("the topic {topic} has no route yet");
    }
    let route: TopicRouteData = body::decode(&succeeded(answer)?.body)?;
    let master = route.broker_datas.iter().find_map(|broker| broker.master());
    Ok(master.context("the route has no master")?.to_owned())
}

fn slaves_in_sync(master: &mut Peer) -> Result<usize> {
    let answer = master.exchange(&Command::request(request::GET_REPLICA_REPORT))?;
    if answer.head.code == response::REQUEST_CODE_NOT_SUPPORTED {
        let answer = master.call(&Command::request(GET_BROKER_HA_STATUS))?;
        return Ok(body::decode::<HaStatus>(&answer.body)?.in_sync_slave_nums);
    }
    let report: ReplicaReport = body::decode(&succeeded(answer)?.body)?;
    Ok(report.replicas.iter().filter(|slave| slave.is_linked && slave.is_in_sync).count())
}
