//! Why a broker cannot start, or did not stop cleanly.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use ringmq_reactor::SetupError;
use ringmq_store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Archive(#[from] ringmq_s3::OpenError),
    #[error(
        "{address} is already in use; stop the program that listens there, or choose another \
         listenPort (`--port` for `ringmq dev`). A broker also takes the port two below it"
    )]
    PortInUse { address: SocketAddr },
    #[error(
        "cannot listen on {address}: {cause}; set bindAddress to an address of this machine, and \
         listenPort to one above 1025"
    )]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(
        "cannot listen for replicas on {address}: {cause}; set haListenPort to a free port, or \
         stop the program that has this one"
    )]
    HaListen { address: SocketAddr, cause: io::Error },
    #[error(
        "cannot listen for Kafka's clients on {address}: {cause}; stop the program that has this \
         port, or choose another kafkaListenPort (`--kafka-port` for `ringmq dev`)"
    )]
    KafkaListen { address: SocketAddr, cause: io::Error },
    #[error(
        "cannot serve HTTP on {address}: {cause}; set httpListenAddress to another address, or to off"
    )]
    Http { address: SocketAddr, cause: io::Error },
    #[error(
        "cannot resolve brokerIP1={host}: {cause}; give the address that clients reach this broker at"
    )]
    AdvertisedAddress { host: String, cause: io::Error },
    #[error(
        "brokerCores names CPU {cpu}, but this process may only use {allowed:?}; choose among those"
    )]
    CpuNotAllowed { cpu: usize, allowed: Vec<usize> },
    #[error(transparent)]
    Host(#[from] ringmq_tuning::HostError),
    #[error("{0}. Or set ioBackend=auto, to run on epoll")]
    Ring(SetupError),
    #[error("cannot write directly in {path:?}: {cause}; set commitLogWriteMode=buffered")]
    NoDirectWrites { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Control(#[from] ringmq_control::StartError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "{key} is too small for {logs} logs, which need {mib}MiB; raise it, or lower \
         mappedFileSizeCommitLog"
    )]
    LimitTooSmall { key: String, logs: usize, mib: u64 },
    #[error("cannot {action}: {cause}; check this process's limits on threads and open files")]
    System { action: &'static str, cause: io::Error },
}

impl From<SetupError> for StartError {
    fn from(error: SetupError) -> Self {
        Self::Ring(error)
    }
}

impl StartError {
    pub(crate) fn system(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::System { action, cause }
    }

    pub(crate) fn store_error(&self) -> Option<&StoreError> {
        match self {
            Self::Store(error) | Self::Control(ringmq_control::StartError::Store(error)) => {
                Some(error)
            }
            _ => None,
        }
    }
}

pub type StopError = ringmq_replication::StopError<StartError>;
