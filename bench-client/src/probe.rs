//! Waiting until a group of replicas takes a send, as a client would that never keeps a route.
//!
//! Attempts overlap, each with connections of its own. One that hangs on a frozen master then
//! delays no other, so the time that is found is the cluster's and not a timeout of ours.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use ringmq_config::parse;

use crate::driver::Acknowledgement;
use crate::options::List;
use crate::{Options, kafka, remoting};

const PERIOD: Duration = Duration::from_millis(50);
/// The timeout of each step of an attempt.
const STEP_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ATTEMPTS_AT_ONCE: usize = 200;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Probe {
    /// Name servers, with ';' between
    #[arg(short = 'n', long = "namesrv", value_name = "ADDRS", env = "NAMESRV_ADDR")]
    #[arg(default_value = "127.0.0.1:9876", value_parser = parse::endpoints)]
    pub name_servers: List<String>,
    /// Uses Kafka's protocol instead, through these brokers, with ',' between
    #[arg(long, value_name = "ADDRS")]
    pub kafka: Option<String>,
    /// Goes on until so many replicas are in sync, the master included
    #[arg(long, value_name = "N")]
    pub in_sync: Option<usize>,
    /// How long to try
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse::duration)]
    pub timeout: Duration,
    #[arg(skip)]
    pub dialer: ringmq_client::Dialer,
}

/// Sends to the topic `ringmq-probe-0`, which is created if need be, until a send is acknowledged.
pub fn probe(probe: &Probe) -> Result<Acknowledgement> {
    let attempt = match probe.kafka {
        None => remoting::attempt,
        Some(_) => kafka::attempt,
    };
    let options = Arc::new(Options {
        name_servers: probe.name_servers.clone(),
        kafka: probe.kafka.clone(),
        dialer: probe.dialer.clone(),
        prefix: "ringmq-probe".into(),
        queues: 1,
        timeout: STEP_TIMEOUT,
        ..Options::default()
    });
    options.check()?;
    let (outcomes, finished) = mpsc::channel();
    let (began, mut running) = (Instant::now(), 0);
    let mut failure = anyhow!("no answer came");
    while began.elapsed() < probe.timeout {
        if running < MAX_ATTEMPTS_AT_ONCE {
            let (options, outcomes, in_sync) = (options.clone(), outcomes.clone(), probe.in_sync);
            thread::Builder::new().spawn(move || outcomes.send(attempt(&options, in_sync)).ok())?;
            running += 1;
        }
        thread::sleep(PERIOD);
        for outcome in finished.try_iter() {
            running -= 1;
            match outcome {
                Ok(acknowledgement) => return Ok(acknowledgement),
                Err(error) => failure = error,
            }
        }
    }
    Err(failure.context(format!("the probe did not succeed in a --timeout of {:?}", probe.timeout)))
}
