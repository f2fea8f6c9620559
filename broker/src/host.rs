//! What the broker takes from its machine at the start: CPUs, ports, disks and limits.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ringmq_config::{BrokerConfig, BrokerRole, Cores, WriteMode};
use ringmq_net::Protocol;
use ringmq_reactor::DirectWriter;
use ringmq_store::{DirectWrites, Space};
use ringmq_tuning::{Host, Plan, Root, bytes};
use rustix::process::{Resource, getrlimit};
use socket2::{Domain, Socket, Type};
use tracing::{info, warn};

use crate::StartError;

/// A killed broker's ring keeps its ports for a moment.
const PORT_TIMEOUT: Duration = Duration::from_secs(1);
/// The kernel lowers it to `net.core.somaxconn`.
const ACCEPT_BACKLOG: i32 = 65_535;
/// The VIP port, which the RocketMQ dashboard dials, lies this far below the main one.
const VIP_DISTANCE: u16 = 2;
const MEMORY_BUDGET: std::ops::RangeInclusive<usize> = 32 << 20..=256 << 20;

/// The part of the machine that is the broker's.
pub(crate) struct Share {
    pub plan: Plan,
    /// With the page cache.
    pub memory: u64,
    pub memory_budget: usize,
}

pub(crate) fn share(config: &BrokerConfig) -> Result<Share, StartError> {
    let allowed = ringmq_reactor::cpu::allowed().map_err(StartError::system("list the CPUs"))?;
    let host = Host::read(Root::this_machine(), config, None)?;
    let plan = Plan::new(&host, &config.broker_cores);
    if let Some(cpu) = plan.cpus().into_iter().find(|cpu| !allowed.contains(cpu)) {
        return Err(StartError::CpuNotAllowed { cpu, allowed });
    }
    if config.broker_cores == Cores::Auto || plan.floats {
        info!("placement: {plan}");
    } else if let Some(quota) = host.limits.cpus.filter(|&quota| quota < plan.seats.len() as f64) {
        warn!(
            "the cgroup allows {quota:.2} CPUs, so under load all threads will be stopped at times; name fewer in brokerCores"
        );
    }
    let system = rustix::system::sysinfo();
    let installed = u128::from(system.totalram) * u128::from(system.mem_unit);
    let memory = installed.min(host.limits.memory.unwrap_or(u64::MAX).into()) as u64;
    let (least, most) = MEMORY_BUDGET.into_inner();
    let memory_budget = config.memory_budget.unwrap_or((memory as usize / 4).clamp(least, most));
    if memory_budget as u64 > memory / 2 {
        warn!(
            "memoryBudget is over half of the {} that the broker may use; lower it",
            bytes(memory)
        );
    }
    Ok(Share { plan, memory, memory_budget })
}

/// Which of the logs' writes may go past the page cache.
pub(crate) fn direct_writes(
    config: &BrokerConfig,
    plan: &Plan,
) -> Result<DirectWrites, StartError> {
    let check = || {
        config.store_path_commit_log.iter().try_for_each(|path| {
            DirectWriter::check(path)
                .map_err(|cause| StartError::NoDirectWrites { path: path.clone(), cause })
        })
    };
    let obstacle = match config.write_mode {
        WriteMode::Buffered => return Ok(DirectWrites::Never),
        WriteMode::Direct => return check().map(|()| DirectWrites::Always),
        // It would seek for every reader that the page cache could have served.
        WriteMode::Auto if plan.has_spinning_disks() => "a disk of the store spins".into(),
        WriteMode::Auto => match check() {
            Err(StartError::NoDirectWrites { path, cause }) => format!("in {path:?}, {cause}"),
            _ => return Ok(DirectWrites::WhereFaster),
        },
    };
    info!("writing through the page cache: {obstacle}");
    Ok(DirectWrites::Never)
}

/// The address that goes into records and offset ids. IPv4 if there is a choice,
/// since C++ clients can read no other.
pub fn advertised_address(config: &BrokerConfig) -> Result<SocketAddr, StartError> {
    let resolved = (config.broker_ip1.as_str(), config.listen_port).to_socket_addrs();
    resolved
        .and_then(|found| {
            found.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound.into())
        })
        .map_err(|cause| StartError::AdvertisedAddress { host: config.broker_ip1.clone(), cause })
}

/// Listens on every port for clients.
pub(crate) fn listen(config: &BrokerConfig) -> Result<Vec<(TcpListener, Protocol)>, StartError> {
    let deadline = Instant::now() + PORT_TIMEOUT;
    let listen_on = |(port, protocol)| {
        let address = SocketAddr::new(config.bind_address, port);
        bind_by(address, deadline).map(|listener| (listener, protocol)).map_err(|cause| match cause
            .kind()
        {
            _ if protocol != Protocol::RocketMq => StartError::KafkaListen { address, cause },
            io::ErrorKind::AddrInUse => StartError::PortInUse { address },
            _ => StartError::Listen { address, cause },
        })
    };
    let vip_port = config.listen_port.saturating_sub(VIP_DISTANCE);
    let ports = [(config.listen_port, Protocol::RocketMq), (vip_port, Protocol::RocketMq)];
    let kafka = [
        config.kafka.internal.port.map(|port| (port, Protocol::Kafka)),
        config.kafka.external.port.map(|port| (port, Protocol::KafkaExternal)),
    ];
    ports.into_iter().chain(kafka.into_iter().flatten()).map(listen_on).collect()
}

/// A broker whose settings say nothing of replicas can do without. The listener does not block.
pub(crate) fn listen_for_replicas(
    config: &BrokerConfig,
) -> Result<Option<TcpListener>, StartError> {
    let (settings, address) =
        (&config.replication, SocketAddr::new(config.bind_address, config.ha_port()));
    let is_needed = settings.controller_mode
        || settings.role != BrokerRole::AsyncMaster
        || settings.ha_listen_port.is_some();
    let bound = bind_by(address, Instant::now() + PORT_TIMEOUT);
    match bound.and_then(|listener| listener.set_nonblocking(true).map(|()| listener)) {
        Ok(listener) => Ok(Some(listener)),
        Err(cause) if is_needed => Err(StartError::HaListen { address, cause }),
        Err(cause) => {
            warn!(
                "no slave can copy from this broker, as {address} cannot be used: {cause}; set haListenPort"
            );
            Ok(None)
        }
    }
}

fn bind_by(address: SocketAddr, deadline: Instant) -> io::Result<TcpListener> {
    loop {
        match bind(address) {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            bound => return bound,
        }
    }
}

/// Without `SO_REUSEPORT`, which would let a second broker share the port.
fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(ACCEPT_BACKLOG)?;
    Ok(socket.into())
}

/// How many connections the limit on open files leaves room for. A quarter is kept for the store.
pub(crate) fn connection_limit(config: &BrokerConfig) -> usize {
    let files = getrlimit(Resource::Nofile).current;
    let room = files.map_or(usize::MAX, |files| (files - files / 4) as usize);
    if room < config.max_connections {
        info!("the limit on open files (`ulimit -Hn`) allows {room} connections");
    }
    room.min(config.max_connections)
}

/// How much of one of `logs` logs is reckoned to be in the page cache.
pub(crate) fn in_memory_bytes(config: &BrokerConfig, memory: u64, logs: usize) -> u64 {
    memory / 100 * u64::from(config.access_message_in_memory_max_ratio) / logs.max(1) as u64
}

/// The size of the smallest file system among those of `folders`.
pub(crate) fn smallest_disk(folders: &[PathBuf]) -> Result<u64, StartError> {
    folders.iter().try_fold(u64::MAX, |smallest, path| {
        let space = Space::of(path)
            .map_err(|cause| ringmq_control::StartError::Disk { path: path.clone(), cause })?;
        Ok(smallest.min(space.used + space.available))
    })
}
