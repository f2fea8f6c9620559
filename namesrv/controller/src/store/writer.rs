//! The thread that writes the store. Changes that arrive during one write share the next.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, mpsc};

use super::log::Log;
use super::mirror::Mirror;
use super::{Image, Job, StoreError};
use crate::lock;

pub(super) struct Writer {
    pub log: (Arc<Mutex<Log>>, Mirror),
    pub snapshot: (Arc<Mutex<Option<Image>>>, Mirror),
    pub _lock: File,
}

impl Writer {
    /// Ends at the first failure, because a sync that is tried again can report a false success.
    pub fn run(self, queue: mpsc::Receiver<Job>) {
        while let Ok(first) = queue.recv() {
            let mut waiting = Vec::new();
            let (mut outcome, mut is_closing) = (Ok(()), false);
            for job in std::iter::once(first).chain(queue.try_iter()) {
                match job {
                    Job::Log(done) => waiting.push(done),
                    Job::Snapshot(image, done) => {
                        outcome = outcome.and_then(|()| self.save_snapshot(image));
                        done.io_completed(outcome.as_ref().map_err(as_io).copied());
                    }
                    Job::Close => is_closing = true,
                }
            }
            if outcome.is_ok() && (is_closing || !waiting.is_empty()) {
                let log = lock(&self.log.0).clone();
                let durable = || waiting.drain(..).for_each(|done| done.io_completed(Ok(())));
                outcome = self.log.1.save(&log, durable);
            }
            if let Err(error) = &outcome {
                tracing::error!("{error}");
                waiting.into_iter().for_each(|done| done.io_completed(Err(as_io(error))));
            }
            if is_closing || outcome.is_err() {
                return;
            }
        }
    }

    fn save_snapshot(&self, image: Image) -> Result<(), StoreError> {
        let (current, mirror) = &self.snapshot;
        let saved = lock(current).as_ref().and_then(|image| image.meta.last_log_id);
        if image.meta.last_log_id >= saved {
            mirror.save(&image, || {})?;
            *lock(current) = Some(image);
        }
        Ok(())
    }
}

fn as_io(error: &StoreError) -> io::Error {
    io::Error::other(error.to_string())
}
