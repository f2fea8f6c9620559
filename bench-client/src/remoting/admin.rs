//! Set-up before the load, one blocking request at a time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ringmq_records::name::AUTO_CREATE_TOPIC;
use ringmq_remoting::body::{self, ClusterInfo};
use ringmq_remoting::code::{request, response};
use ringmq_remoting::{Command, Decoder, frame};

use super::Broker;
use crate::Options;
use crate::connection::Socket;

/// A broker that was started a moment ago may not have registered yet.
const REGISTRATION_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Peer {
    socket: Socket,
    decoder: Decoder,
}

impl Peer {
    pub fn connect(address: &str, options: &Options) -> Result<Self> {
        Ok(Self { socket: Socket::connect(address, options)?, decoder: Decoder::new() })
    }

    pub fn exchange(&mut self, request: &Command) -> Result<Command> {
        self.exchange_bytes(&request.to_bytes())
    }

    pub fn exchange_bytes(&mut self, request: &[u8]) -> Result<Command> {
        self.socket.write(request.to_vec())?;
        let mut bytes = Vec::new();
        loop {
            let length = frame::frame_len(&bytes).context("the peer does not speak Remoting")?;
            if let Some(answer) = length.and_then(|length| bytes.get(..length)) {
                return Ok(Command::from(&self.decoder.decode(answer)?));
            }
            self.socket.read_more(&mut bytes)?;
        }
    }

    pub fn call(&mut self, request: &Command) -> Result<Command> {
        succeeded(self.exchange(request)?)
    }
}

pub(super) fn succeeded(answer: Command) -> Result<Command> {
    let (code, remark) = (answer.head.code, answer.remark.as_deref().unwrap_or(""));
    ensure!(code == response::SUCCESS, "refused with code {code}: {remark:?}");
    Ok(answer)
}

/// The masters of the cluster, as the first name server that answers knows them.
pub(super) fn masters(options: &Options) -> Result<Vec<Broker>> {
    let deadline = Instant::now() + REGISTRATION_WAIT.min(options.timeout);
    loop {
        let info = cluster_info(options)?;
        let clusters: Vec<_> = info.cluster_addr_table.keys().collect();
        let wanted = options.cluster.as_ref();
        ensure!(
            wanted.is_some() || clusters.len() <= 1,
            "the name server knows the clusters {clusters:?}; choose one with --cluster"
        );
        let masters: Vec<_> = info
            .broker_addr_table
            .values()
            .filter(|broker| wanted.is_none_or(|cluster| broker.cluster == *cluster))
            .filter_map(|broker| {
                let address = broker.master()?.to_owned();
                Some(Broker { name: broker.broker_name.clone(), address })
            })
            .collect();
        if !masters.is_empty() {
            return Ok(masters);
        }
        if Instant::now() >= deadline {
            match wanted {
                Some(cluster) => {
                    bail!("--cluster {cluster:?} has no master; there are {clusters:?}")
                }
                None => bail!("no master has registered with the name server; start a broker"),
            }
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn cluster_info(options: &Options) -> Result<ClusterInfo> {
    let request = Command::request(request::GET_BROKER_CLUSTER_INFO);
    ask_name_servers(options, |peer| Ok(body::decode(&peer.call(&request)?.body)?))
}

/// The first answer that is not an error.
pub(super) fn ask_name_servers<T>(
    options: &Options,
    ask: impl Fn(&mut Peer) -> Result<T>,
) -> Result<T> {
    let mut failures = Vec::new();
    for address in &options.name_servers {
        match Peer::connect(address, options).and_then(|mut peer| ask(&mut peer)) {
            Ok(answer) => return Ok(answer),
            Err(error) => failures.push(format!("{address}: {error:#}")),
        }
    }
    bail!(
        "no name server answered ({}); name yours with -n, or start one with `ringmq dev`",
        failures.join("; ")
    )
}

/// Creates the topics and, if there are consumers, their group. Gives the offsets at which
/// those are to start, so that earlier runs are not read again.
pub(super) fn set_up(broker: &Broker, topics: &[String], options: &Options) -> Result<Vec<u64>> {
    let mut peer = Peer::connect(&broker.address, options)?;
    for topic in topics {
        let create = Command::request(request::UPDATE_AND_CREATE_TOPIC)
            .with("topic", topic)
            .with("defaultTopic", AUTO_CREATE_TOPIC)
            .with("readQueueNums", options.queues)
            .with("writeQueueNums", options.queues)
            .with("perm", ringmq_cluster::perm::READ_WRITE)
            .with("topicFilterType", "SINGLE_TAG")
            .with("topicSysFlag", 0)
            .with("order", false);
        peer.call(&create).with_context(|| format!("creating the topic {topic}"))?;
    }
    if options.consumers == 0 {
        let counted = if options.counts_stored() { topics } else { &[] };
        return end_offsets(&mut peer, counted, options);
    }

    let group = body::encode(&serde_json::json!({ "groupName": options.prefix }));
    let create = Command::request(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_body(group);
    let created = peer.exchange(&create).and_then(|answer| match answer.head.code {
        // The first pull then has to create it.
        response::REQUEST_CODE_NOT_SUPPORTED => Ok(answer),
        _ => succeeded(answer),
    });
    created.with_context(|| format!("creating the group {}", options.prefix))?;

    let offsets = end_offsets(&mut peer, topics, options)?;
    // A pop names no offset, so the group has to be moved there.
    for (index, offset) in offsets.iter().enumerate().filter(|_| options.pop) {
        let commit = Command::request(request::UPDATE_CONSUMER_OFFSET)
            .with("consumerGroup", &options.prefix)
            .with("topic", &topics[index / options.queues])
            .with("queueId", index % options.queues)
            .with("commitOffset", offset);
        peer.call(&commit).with_context(|| format!("moving the group {}", options.prefix))?;
    }
    Ok(offsets)
}

/// The offset that each queue's next message will get.
pub(super) fn end_offsets(
    peer: &mut Peer,
    topics: &[String],
    options: &Options,
) -> Result<Vec<u64>> {
    let mut offsets = Vec::new();
    for topic in topics {
        for queue_id in 0..options.queues {
            let ask = Command::request(request::GET_MAX_OFFSET)
                .with("topic", topic)
                .with("queueId", queue_id);
            let offset = peer.call(&ask).and_then(|answer| Ok(answer.required("offset")?));
            offsets.push(offset.with_context(|| format!("finding the end of {topic}"))?);
        }
    }
    Ok(offsets)
}
