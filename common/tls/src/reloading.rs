//! Something that is made from files, and made again when they change.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use ringmq_config::Tls;
use tracing::{error, info};

use crate::{LoadError, pem};

const CHECK_EVERY: Duration = Duration::from_secs(1);

type Contents = Vec<Option<Vec<u8>>>;

pub(crate) struct Reloading<T> {
    current: ArcSwap<T>,
    settings: Tls,
    files: Vec<PathBuf>,
    make: fn(&Tls) -> Result<T, LoadError>,
}

impl<T: Send + Sync + 'static> Reloading<T> {
    /// If it `watches`, a thread does so for as long as the result is kept.
    pub(crate) fn start(
        settings: &Tls,
        files: [&Option<PathBuf>; 3],
        make: fn(&Tls) -> Result<T, LoadError>,
        watches: bool,
    ) -> Result<Arc<Self>, LoadError> {
        let files = Vec::from_iter(files.into_iter().flatten().cloned());
        let (seen, current) = (contents(&files), ArcSwap::from_pointee(make(settings)?));
        let made = Arc::new(Self { current, settings: settings.clone(), files, make });
        if watches && !made.files.is_empty() {
            let (weak, thread) =
                (Arc::downgrade(&made), std::thread::Builder::new().name("tls".into()));
            let spawned = thread.spawn(move || Self::watch(&weak, seen));
            spawned.map_err(|error| LoadError(format!("cannot start a thread: {error}")))?;
        }
        Ok(made)
    }

    pub(crate) fn get(&self) -> Arc<T> {
        self.current.load_full()
    }

    /// A certificate and its key are replaced one after the other, so wait for both.
    fn watch(weak: &Weak<Self>, mut tried: Contents) {
        let mut last = tried.clone();
        loop {
            std::thread::sleep(CHECK_EVERY);
            let Some(own) = weak.upgrade() else { return };
            let before = std::mem::replace(&mut last, contents(&own.files));
            if last == before && last != tried {
                tried = before;
                match (own.make)(&own.settings) {
                    Ok(made) => {
                        own.current.store(Arc::new(made));
                        info!(
                            "new connections use the new certificates of {}",
                            own.files[0].display()
                        );
                    }
                    Err(why) => error!("keeping the certificates as they are: {why}"),
                }
            }
        }
    }
}

fn contents(files: &[PathBuf]) -> Contents {
    files.iter().map(|path| pem::read(path).ok()).collect()
}
