//! Changing the settings of a running broker: which keys may be changed, and where values come from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{BrokerConfig as Config, Draft, TABLE, alerts, storage, tuning};
use crate::load::{self, Applied};
use crate::properties;
use crate::report::{Report, excerpt};

/// The keys that change without a restart, besides those for flushing and alerts.
const LIVE: &str = "brokerPermission autoCreateSubscriptionGroup maxTopics maxQueues maxGroups \
    fileReservedTime deleteWhen cleanResourceInterval cleanFileForciblyEnable diskMaxUsedSpaceRatio \
    diskSpaceCleanForciblyRatio diskSpaceWarningLevelRatio transactionCheckMax archiveLocalTime \
    archiveInterval archiveTakeOver";
/// No remotely changeable key names a path or an address, or can keep the broker from starting.
const AT_RESTART: &str = "flushDiskType maxMessageSize messageIndexEnable messageDelayLevel \
    autoCreateTopicEnable defaultTopicQueueNums traceOn enablePropertyFilter longPollingEnable \
    slaveReadEnable accessMessageInMemoryMaxRatio maxTransferBytesOnMessageInMemory \
    maxTransferCountOnMessageInMemory notifyConsumerIdsChangedEnable timerMaxDelaySec \
    recallMessageEnable rejectTransactionMessage transactionTimeOut transactionCheckInterval \
    enablePopMessageThreshold popInflightMessageThreshold maxDeduplicationKeys metricsMaxSeries";
/// Values by key, as a file would have them.
pub type Changes = BTreeMap<String, String>;

/// Where a broker's values have come from.
#[derive(Clone, Debug, Default)]
pub struct Origins {
    pub(super) file: Option<PathBuf>,
    pub(super) applied: Applied,
    /// The option or the variable that gave the name servers.
    pub(super) name_servers: Option<&'static str>,
}

impl Origins {
    /// A file's line, an option or a variable. `None` for a default.
    pub fn of(&self, key: &str) -> Option<String> {
        let outside = self.name_servers.filter(|_| key == "namesrvAddr").map(String::from);
        let of_class = self.applied.open.iter().find(|entry| entry.key == key).map(|it| it.line);
        let line = self.applied.line(key).or(of_class).zip(self.file.as_ref());
        outside.or(line.map(|(line, file)| format!("{}:{line}", file.display())))
    }
}

/// Reads the text of a remote change. An empty value asks to drop the key's earlier change.
pub fn parse_changes(text: &[u8]) -> Result<Changes, String> {
    const MAX_BYTES: usize = 16 << 10;
    if text.len() > MAX_BYTES {
        return Err(format!("a change takes {MAX_BYTES} bytes at most"));
    }
    let mut report = Report::new(None);
    let entries = properties::parse(text, &mut report);
    report.finish(()).map_err(|error| error.to_string().replace('\n', "; "))?;
    Ok(entries.into_iter().map(|entry| (entry.key, entry.value)).collect())
}

pub fn print_changes(changes: &Changes) -> String {
    let mut out = String::new();
    for (key, value) in changes {
        crate::table::print_line(&mut out, &properties::escape(key), value);
    }
    out
}

impl Config {
    /// The keys for flushing, the page cache and polling.
    pub fn tuning_keys() -> impl Iterator<Item = &'static str> {
        tuning::LIVE.iter().map(|key| key.name)
    }

    /// The keys that a running broker applies at once.
    pub fn live_keys() -> impl Iterator<Item = &'static str> {
        let thresholds = alerts::THRESHOLDS.iter().map(|key| key.name);
        LIVE.split(' ').chain(Self::tuning_keys()).chain(thresholds)
    }

    /// The keys that may be changed remotely, and take effect at a restart.
    pub fn restart_keys() -> impl Iterator<Item = &'static str> {
        AT_RESTART.split(' ')
    }

    /// Every effective value, with secrets hidden.
    pub fn values(&self) -> Changes {
        let own = TABLE.keys().map(|key| (key.name.to_owned(), key.shown(self)));
        let of_classes = self.storage_classes.iter().skip(1).flat_map(|class| class.values());
        own.chain(of_classes).collect()
    }

    /// Says why the key cannot be changed remotely, unless it can.
    pub fn check_remote_key(key: &str) -> Result<(), String> {
        let (allowed, shown) = (|| Self::live_keys().chain(Self::restart_keys()), excerpt(key));
        if allowed().any(|name| name == key) {
            Ok(())
        } else if TABLE.keys().any(|it| it.name == key) || key.starts_with(storage::CLASS_PREFIX) {
            Err(format!("{shown} cannot be changed remotely; edit the broker's file"))
        } else if TABLE.classes().any(|(name, _)| name == key) {
            Err(format!("{shown} has no effect on ringmq"))
        } else {
            let hint = load::nearest(key, allowed()).map(|name| format!("; did you mean {name}?"));
            Err(format!("there is no key {shown:?}{}", hint.unwrap_or_default()))
        }
    }

    /// Checks a remote change without a broker. Returns the values that it sets, as they are shown.
    pub fn check_changes(changes: &Changes) -> Result<Changes, String> {
        if changes.is_empty() {
            return Err("the change names no key".into());
        }
        changes.keys().try_for_each(|key| Self::check_remote_key(key))?;
        let mut set = changes.clone();
        set.retain(|_, value| !value.is_empty());
        let mut shown = Self::defaults("store".into()).changed(&Origins::default(), &set)?.values();
        shown.retain(|key, _| set.contains_key(key));
        Ok(shown)
    }

    /// These settings with all of `changes`, or else the reason against one of them.
    pub fn changed(&self, origins: &Origins, changes: &Changes) -> Result<Self, String> {
        let (mut draft, mut report) = (Draft::of(self.clone()), Report::new(None));
        for (name, value) in changes {
            Self::check_remote_key(name)?;
            let key = TABLE.keys().find(|key| key.name == name).expect("it has been checked");
            let refuse = |why| format!("{name}={}: {why}", excerpt(value).escape_debug());
            (key.set)(&mut draft, value).map_err(refuse)?;
        }
        let mut config = draft.config;
        let asked = config.values();
        config.clamp(&Applied::default(), &mut report);
        if let Some((key, used)) = config.values().iter().find(|(key, used)| asked[*key] != **used)
        {
            return Err(format!("{key}={}: out of range; the nearest is {used}", asked[key]));
        }
        config.storage_classes = storage::classes(&config, &origins.applied.open, &mut report);
        Ok(config)
    }

    /// These settings, with those of `wanted` that need no restart.
    #[must_use]
    pub fn with_live_of(&self, wanted: &Self) -> Self {
        let mut draft = Draft::of(self.clone());
        for key in TABLE.keys().filter(|key| Self::live_keys().any(|live| live == key.name)) {
            (key.set)(&mut draft, &(key.get)(wanted)).expect("what is printed loads again");
        }
        for class in &mut draft.config.storage_classes {
            if let Some(newer) = wanted.class_named(&class.name) {
                (class.file_reserved_time, class.delete_when) =
                    (newer.file_reserved_time, newer.delete_when);
            }
        }
        draft.config
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allow_list_has_only_keys_that_exist_and_none_that_takes_a_path_or_an_address() {
        let config = Config::defaults("store".into());
        assert_eq!(config.with_live_of(&config), config);
        for name in Config::live_keys().chain(Config::restart_keys()) {
            assert!(TABLE.keys().any(|key| key.name == name), "{name}");
            for value in ["/etc/passwd", "store", "10.0.0.1", "10.0.0.1:80", "http://a/b"] {
                let changes = Changes::from([(name.into(), value.into())]);
                assert!(config.changed(&Origins::default(), &changes).is_err(), "{name}={value}");
            }
        }
    }
}
