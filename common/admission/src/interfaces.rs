//! This host's addresses and their subnets, which may change while a server runs.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use ipnet::IpNet;
use tracing::warn;

const READ_EVERY: Duration = Duration::from_secs(2);

/// Each address with its prefix. The first call asks the kernel, and starts a thread that goes on
/// doing so. A server whose peers all have private addresses never calls it.
pub(crate) fn addresses() -> Arc<Vec<IpNet>> {
    static CURRENT: LazyLock<ArcSwap<Vec<IpNet>>> = LazyLock::new(|| {
        let follow = || {
            loop {
                std::thread::sleep(READ_EVERY);
                if let Ok(addresses) = read() {
                    CURRENT.store(Arc::new(addresses));
                }
            }
        };
        let spawned = std::thread::Builder::new().name("interfaces".into()).spawn(follow);
        let first = spawned.and_then(|_| read()).inspect_err(|why| {
            warn!("cannot list this host's subnets: {why}; name them in allowedNetworks");
        });
        ArcSwap::from_pointee(first.unwrap_or_default())
    });
    CURRENT.load_full()
}

fn read() -> std::io::Result<Vec<IpNet>> {
    let with_prefix = |interface: if_addrs::Interface| {
        let bits = match &interface.addr {
            if_addrs::IfAddr::V4(address) => address.prefixlen,
            if_addrs::IfAddr::V6(address) => address.prefixlen,
        };
        // A subnet that is down is reached through a gateway, and one of no bits is the internet.
        let subnet = IpNet::new(interface.ip(), bits).ok();
        subnet.filter(|_| interface.is_oper_up() && bits > 0).unwrap_or(interface.ip().into())
    };
    Ok(if_addrs::get_if_addrs()?.into_iter().map(with_prefix).collect())
}
