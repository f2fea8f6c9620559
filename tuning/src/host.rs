//! The parts of a machine that one broker uses.

use std::net::IpAddr;

use ringmq_config::BrokerConfig;

use crate::block::Device;
use crate::cpus::Topology;
use crate::mounts::Mount;
use crate::nic::{self, Nic};
use crate::{Limits, Root};

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("cannot tell which CPUs there are; check that /sys and /proc are mounted")]
    NoCpus,
    #[error("there is no network interface {name:?}; choose among {}", known.join(", "))]
    NoInterface { name: String, known: Vec<String> },
}

/// A file system that holds some of the store.
pub(crate) struct Volume {
    pub mount: Mount,
    pub device: Option<Device>,
    /// Whether logs lie on it, and not only indexes.
    pub has_logs: bool,
}

pub struct Host {
    pub(crate) root: Root,
    pub(crate) topology: Topology,
    pub limits: Limits,
    pub(crate) interface: Option<String>,
    pub(crate) nics: Vec<Nic>,
    pub(crate) volumes: Vec<Volume>,
}

impl Host {
    /// Reads the machine. By default `interface` has the broker's address or the default route.
    pub fn read(
        root: Root,
        config: &BrokerConfig,
        interface: Option<&str>,
    ) -> Result<Self, HostError> {
        let topology = Topology::read(&root);
        if topology.allowed.is_empty() {
            return Err(HostError::NoCpus);
        }
        let known = root.list(nic::FOLDER);
        if let Some(name) = interface.filter(|name| !known.iter().any(|it| it == name)) {
            return Err(HostError::NoInterface { name: name.into(), known });
        }
        let bound = Some(config.bind_address).filter(|address| !address.is_unspecified());
        let address = bound.or(config.broker_ip1.parse::<IpAddr>().ok());
        let interface = interface.map(String::from).or_else(|| nic::interface_for(&root, address));
        let nics = interface.iter().flat_map(|name| Nic::under(&root, name)).collect();

        let (mounts, mut volumes) = (Mount::all(&root), Vec::<Volume>::new());
        let logs = config.store_path_commit_log.iter().map(|folder| (folder, true));
        for (folder, has_logs) in logs.chain([(&config.store_path_root_dir, false)]) {
            if let Some(mount) = Mount::holding(&root, &mounts, folder)
                && volumes.iter().all(|known| known.mount.device != mount.device)
            {
                let device = Device::of(&root, mount);
                volumes.push(Volume { mount: mount.clone(), device, has_logs });
            }
        }
        Ok(Self { limits: Limits::read(&root), root, topology, interface, nics, volumes })
    }

    pub(crate) fn log_devices(&self) -> impl Iterator<Item = &Device> {
        self.volumes.iter().filter(|it| it.has_logs).filter_map(|it| it.device.as_ref())
    }
}
