//! `ringmq mirror`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringmq_admission::Admission;
use ringmq_client::{Cluster, NameServers, parse_addresses};
use ringmq_config::{Networks, Tls, parse};
use ringmq_migrate::mirror::kafka::{self, Brokers};
use ringmq_migrate::mirror::{Metrics, Mirror, Patterns, Settings};
use ringmq_records::record::body_crc;

use crate::credentials::CredentialArgs;
use crate::logging::LogArgs;
use crate::server::{announce_boot, serve, stop_signal, tell_supervisor};

const KAFKA_SCHEME: &str = "kafka://";

/// The options of one side. clap cannot put a prefix before those of a shared struct.
macro_rules! side {
    ($name:ident, $side:literal, $heading:literal) => {
        #[derive(clap::Args)]
        #[command(next_help_heading = $heading)]
        struct $name {
            /// Its name servers as host:port, with `;` between several. Or its Kafka ports, as
            /// kafka://host:port,host:port
            #[arg(id = $side, long = $side, value_name = "ADDRS")]
            addresses: String,
            /// A file with the lines `accessKey: USER` and `secretKey: SECRET`
            #[arg(id = concat!($side, "-credentials"), long = concat!($side, "-credentials"), value_name = "FILE")]
            credentials: Option<PathBuf>,
            /// Use TLS, and trust the system's authorities
            #[arg(id = concat!($side, "-tls"), long = concat!($side, "-tls"))]
            tls: bool,
            /// Use TLS, and trust these authorities
            #[arg(id = concat!($side, "-tls-ca"), long = concat!($side, "-tls-ca"), value_name = "FILE")]
            tls_ca: Option<PathBuf>,
            /// Use TLS, and trust any server
            #[arg(id = concat!($side, "-tls-insecure"), long = concat!($side, "-tls-insecure"))]
            tls_insecure: bool,
            /// The certificate to show a server that wants one
            #[arg(id = concat!($side, "-tls-cert"), long = concat!($side, "-tls-cert"), value_name = "FILE", requires = concat!($side, "-tls-key"))]
            tls_cert: Option<PathBuf>,
            /// That certificate's private key
            #[arg(id = concat!($side, "-tls-key"), long = concat!($side, "-tls-key"), value_name = "FILE", requires = concat!($side, "-tls-cert"))]
            tls_key: Option<PathBuf>,
        }

        impl $name {
            fn is_kafka(&self) -> bool {
                self.addresses.contains(KAFKA_SCHEME)
            }

            fn brokers(self) -> Result<Brokers> {
                let Self { addresses, credentials, tls, tls_ca, tls_insecure, tls_cert, tls_key } = self;
                let access = CredentialArgs { credentials, tls, tls_ca, tls_insecure, tls_cert, tls_key, ..Default::default() };
                Ok(Brokers { addresses: parse_addresses(&addresses.replace(KAFKA_SCHEME, ""))?, dialer: access.dialer()? })
            }
        }
    };
}

side!(Source, "from", "The source");
side!(Target, "to", "The target");

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq mirror --from ns1:9876 --to dr-ns1:9876 --topics 'Orders*,Payments'
  ringmq mirror --from ns1:9876 --to dr-ns1:9876 --topics '*,!*Test' --metrics 127.0.0.1:5558
  ringmq mirror --from kafka://kafka-1:9092 --to kafka://ring-1:9092 --topics '*'

Either side may be ringmq or RocketMQ, or with kafka:// on both, ringmq or Kafka. Run it near the \
target. It keeps no files, and goes on where it had stopped.")]
pub struct Args {
    /// Names with `*` for any characters, commas between them, and `!` before those to leave out
    #[arg(long, value_name = "PATTERN")]
    topics: Patterns,
    /// The consumer groups whose offsets and retries are carried
    #[arg(long, value_name = "PATTERN", default_value = "*")]
    groups: Patterns,
    /// Tells this mirror from others. Give one if the addresses may ever change [default: made
    /// from them]
    #[arg(long)]
    name: Option<String>,
    /// The tenant to put its own consumer group in
    #[arg(long)]
    namespace: Option<String>,
    /// How often it looks for new topics, and translates offsets
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse::duration)]
    interval: Duration,
    /// Serve its lag at /metrics there
    #[arg(long, value_name = "IP:PORT")]
    metrics: Option<SocketAddr>,
    /// Who may read it, as a broker's allowedNetworks has them
    #[arg(long, value_name = "NETWORKS", default_value = "private,subnets", requires = "metrics")]
    allowed_networks: Networks,
    #[command(flatten)]
    log: LogArgs,
    #[command(flatten)]
    from: Source,
    #[command(flatten)]
    to: Target,
}

fn default_name(sides: [&Brokers; 2]) -> String {
    let sorted = sides.map(|side| BTreeSet::from_iter(side.addresses.iter().map(String::as_str)));
    let text = sorted.map(|addresses| Vec::from_iter(addresses).join(";")).join(" ");
    format!("{:08x}", body_crc(text.as_bytes()))
}

fn cluster(side: Brokers) -> Cluster {
    Cluster::new(NameServers::new(side.addresses).with_dialer(side.dialer))
}

pub fn run(args: Args) -> Result<()> {
    let Args { topics, groups, name, namespace, interval, log, .. } = args;
    ensure!(interval >= Duration::from_millis(100), "--interval must be at least 100ms");
    let is_plain = |name: &String| !name.is_empty() && !name.contains(['%', '|']);
    ensure!(
        name.iter().chain(&namespace).all(is_plain),
        "--name and --namespace take letters, digits, _ and -"
    );
    let is_kafka = args.from.is_kafka();
    ensure!(
        is_kafka == args.to.is_kafka(),
        "only one of --from and --to begins with {KAFKA_SCHEME}; give Kafka ports for both, which \
         for ringmq is a broker's kafkaListenPort"
    );
    ensure!(
        !is_kafka || namespace.is_none(),
        "--namespace does not go with {KAFKA_SCHEME}; give the credentials of a tenant's user"
    );
    let (from, to) = (args.from.brokers()?, args.to.brokers()?);
    let name = name.unwrap_or_else(|| default_name([&from, &to]));
    serve(log, async {
        let (mirror_metrics, stop) = (Metrics::default(), stop_signal()?);
        if let Some(address) = args.metrics {
            let listener = ringmq_http::bind(address);
            let listener =
                listener.with_context(|| format!("cannot serve --metrics at {address}"))?;
            let acceptor = ringmq_tls::Acceptor::new(&Tls::default())?;
            let admission =
                Admission::new("--allowed-networks", Some(&args.allowed_networks), None);
            tokio::spawn(ringmq_http::serve(
                listener,
                mirror_metrics.router(),
                acceptor,
                admission,
            ));
        }
        let started = format!("The mirror {name} has started.");
        let mirror: Pin<Box<dyn Future<Output = ()>>> = if is_kafka {
            let settings = kafka::Settings { topics, groups, name, interval };
            Box::pin(kafka::Mirror::connect(from, to, settings, mirror_metrics).await?.run())
        } else {
            let (from, to) = (cluster(from), cluster(to));
            let settings = Settings { from, to, topics, groups, name, namespace, interval };
            Box::pin(Mirror::connect(settings, mirror_metrics).await?.run())
        };
        announce_boot(log, started);
        tell_supervisor(sd_notify::NotifyState::Ready);
        tokio::select! {
            () = mirror => {}
            () = stop => {}
        }
        Ok(())
    })
}
