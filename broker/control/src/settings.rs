//! The settings of a running broker: its file, and the remote changes that it keeps in its store.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;
use ringmq_cluster::settings::{Changeable, Setting};
use ringmq_config::{BrokerConfig, Changes, Origins};
use ringmq_engine::{Error, ErrorKind};
use ringmq_store::{OsDisk, SlotFile};
use tokio::sync::watch;
use tracing::{error, info, warn};

use crate::error::StartError;

const FILE: &str = "settings";

pub struct Settings {
    /// What is in force.
    pub running: Arc<ArcSwap<BrokerConfig>>,
    pub(crate) has_changed: watch::Sender<()>,
    layers: RefCell<Layers>,
    /// Held from checking a change until it is in force.
    turn: tokio::sync::Mutex<()>,
    stored: Arc<Mutex<Option<SlotFile<OsDisk>>>>,
}

#[derive(Clone)]
struct Layers {
    file: BrokerConfig,
    origins: Origins,
    remote: Changes,
    /// What a restart would take.
    wanted: BrokerConfig,
}

impl Layers {
    fn new(file: BrokerConfig, origins: Origins, remote: Changes) -> Result<Self, String> {
        Ok(Self { wanted: file.changed(&origins, &remote)?, file, origins, remote })
    }

    fn read(file: BrokerConfig, origins: Origins) -> Result<Self, StartError> {
        let root = file.store_path_root_dir.clone();
        let unusable = |cause| StartError::RemoteChanges { path: root.join(FILE), cause };
        let stored = match root.join(FILE).exists() {
            true => SlotFile::open(&OsDisk::ReadOnly, &root, FILE)?.1,
            false => None,
        };
        let remote = stored.map(|json| serde_json::from_slice(&json)).transpose();
        let remote = remote.map_err(|_| unusable("it is damaged".into()))?;
        Self::new(file, origins, remote.unwrap_or_default()).map_err(unusable)
    }

    /// A warning for each line that a remote change overrides, as editing it does nothing.
    fn overridden(&self) -> Vec<String> {
        let (in_file, wanted) = (self.file.values(), self.wanted.values());
        let warning = |key: &String| {
            let (line, value) = (self.origins.of(key)?, &wanted[key]);
            (in_file[key] != *value).then(|| {
                format!(
                    "{line}: the remote change {key}={value} overrides this; \
                     `ringmq config unset {key}` drops it"
                )
            })
        };
        self.remote.keys().filter_map(warning).collect()
    }
}

/// The settings with the store's remote changes, and a warning for each line that those override.
pub fn as_it_would_start(
    file: BrokerConfig,
    origins: Origins,
) -> Result<(BrokerConfig, Vec<String>), StartError> {
    let layers = Layers::read(file, origins)?;
    let warnings = layers.overridden();
    Ok((layers.wanted, warnings))
}

impl Settings {
    /// Changes nothing in the store, which is not locked yet.
    pub fn open(file: BrokerConfig, origins: Origins) -> Result<Self, StartError> {
        let layers = Layers::read(file, origins)?;
        layers.overridden().iter().for_each(|warning| warn!("{warning}"));
        Ok(Self {
            running: Arc::new(ArcSwap::from_pointee(layers.wanted.clone())),
            has_changed: watch::Sender::new(()),
            layers: RefCell::new(layers),
            turn: tokio::sync::Mutex::default(),
            stored: Arc::default(),
        })
    }

    /// Takes what the file has now.
    pub async fn reload(&self, file: BrokerConfig, origins: Origins) {
        let _turn = self.turn.lock().await;
        let remote = self.layers.borrow().remote.clone();
        match Layers::new(file, origins, remote) {
            Ok(layers) => {
                layers.overridden().iter().for_each(|warning| warn!("{warning}"));
                info!("read the settings again; {} have changed", self.adopt(layers));
            }
            Err(why) => error!("keeping the settings as they are: {why}"),
        }
    }

    /// Takes all of the changes, durably, or none. An empty value drops an earlier change.
    pub async fn change(&self, changes: &Changes) -> Result<(), Error> {
        let _turn = self.turn.lock().await;
        let Layers { file, origins, mut remote, .. } = self.layers.borrow().clone();
        for (key, value) in changes {
            BrokerConfig::check_remote_key(key).map_err(|why| ErrorKind::Forbidden.because(why))?;
            match value.is_empty() {
                true => remote.remove(key),
                false => remote.insert(key.clone(), value.clone()),
            };
        }
        let json = serde_json::to_vec(&remote).expect("they are text");
        let layers = Layers::new(file, origins, remote).map_err(Error::invalid)?;
        let (stored, config) = (Arc::clone(&self.stored), self.running.load_full());
        let write = move || {
            let mut file = stored.lock().unwrap_or_else(PoisonError::into_inner);
            let open = || SlotFile::open(&OsDisk::ReadWrite, &config.store_path_root_dir, FILE);
            let opened = file.take().map_or_else(|| open().map(|(file, _)| file), Ok)?;
            file.insert(opened).write(&json)
        };
        let written = tokio::task::spawn_blocking(write)
            .await
            .map_err(|why| ErrorKind::Other.because(why))?;
        written
            .map_err(|why| ErrorKind::Other.because(format!("cannot keep the change: {why}")))?;
        self.adopt(layers);
        Ok(())
    }

    /// Returns how many keys differ from what was running.
    fn adopt(&self, layers: Layers) -> usize {
        let before = self.running.load().values();
        self.running.store(Arc::new(self.running.load().with_live_of(&layers.wanted)));
        self.layers.replace(layers);
        self.has_changed.send_replace(());
        let mut changed = 0;
        for Setting { key, value, after_restart, .. } in self.list() {
            match (before.get(&key), after_restart) {
                (_, Some(_)) => warn!("the change of {key} needs a restart"),
                (Some(before), _) if *before != value => info!("{key} is now {value}"),
                _ => continue,
            }
            changed += 1;
        }
        changed
    }

    pub fn list(&self) -> Vec<Setting> {
        let Layers { origins, remote, wanted, .. } = &*self.layers.borrow();
        let (running, wanted) = (self.running.load().values(), wanted.values());
        let setting = |key: &String| {
            let [value, next] =
                [&running, &wanted].map(|it| it.get(key).cloned().unwrap_or_default());
            let source = remote.get(key).map(|_| "remote".into()).or_else(|| origins.of(key));
            Setting {
                key: key.clone(),
                after_restart: (next != value).then_some(next),
                value,
                source: source.unwrap_or_else(|| "default".into()),
                change: match key {
                    _ if BrokerConfig::live_keys().any(|it| it == key) => Changeable::Live,
                    _ if BrokerConfig::restart_keys().any(|it| it == key) => Changeable::AtRestart,
                    _ => Changeable::Never,
                },
            }
        };
        let keys = std::collections::BTreeSet::from_iter(running.keys().chain(wanted.keys()));
        keys.into_iter().map(setting).collect()
    }
}
