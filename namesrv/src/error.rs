//! Why a name server cannot start.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use ringmq_controller::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the name server cannot listen on {address}: {cause}; {}", listen_remedy(.cause))]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(
        "the name server cannot read its saved settings in {path:?}: {cause}; \
         repair or move that file, or change kvConfigPath"
    )]
    KvConfig { path: PathBuf, cause: io::Error },
    #[error(
        "the controller cannot listen on {address}: {cause}; stop the program that has the port \
         (`ss -ltnp` names it), or change this peer's port in controllerDLegerPeers"
    )]
    ControllerListen { address: SocketAddr, cause: io::Error },
    #[error("the name server cannot serve HTTP on {address}: {cause}; change httpListenAddress")]
    Http { address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Secret(#[from] ringmq_access::FileError),
    #[error(transparent)]
    Tls(#[from] ringmq_tls::LoadError),
    #[error(transparent)]
    ControllerStore(#[from] StoreError),
}

fn listen_remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => {
            "stop the program that has the port (`ss -ltnp` names it), or change listenPort \
             (`--namesrv-port` for `ringmq dev`)"
        }
        io::ErrorKind::PermissionDenied => "set listenPort to 1024 or above",
        _ => "set bindAddress to an address of this machine",
    }
}
