//! `broker.conf` and the name server's file.
#![no_main]

use std::io::Write;

use ringmq_config::{BrokerConfig, NamesrvConfig, Overrides};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    _ = NamesrvConfig::load(Some(file.path()), &Overrides::default());
    if let Ok(loaded) = BrokerConfig::load(Some(file.path()), &Overrides::default()) {
        // What `-p` prints is a valid file itself.
        std::fs::write(file.path(), loaded.config.print(false)).unwrap();
        BrokerConfig::load(Some(file.path()), &Overrides::default()).unwrap();
    }
});
