//! The audit log: a line of JSON for each change and each refusal.
//!
//! A thread of its own writes it. Refusals and the changes of ordinary users are rate-limited, so that
//! no flood of them pushes an admin's change out of the queue, or soon out of the files.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use serde::Serialize;
use tracing::error;

use crate::{AuthError, FileError, Identity};

const WAITING_LINES: usize = 16_384;
const REFUSAL_BURST: i64 = 500;
const LINES_PER_TICK: i64 = 10;
const USER_CHANGE_BURST: i64 = 2000;
const TICK: Duration = Duration::from_secs(1);
const FILE_BYTES: u64 = 64 << 20;
const OLDER_FILES: u32 = 4;
const MAX_VALUE_CHARS: usize = 300;

#[derive(Default, Serialize)]
pub struct Event {
    time: String,
    /// `change`, `failed`, `refusal` or `left_out`.
    event: &'static str,
    user: Option<String>,
    address: Option<SocketAddr>,
    request: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    fields: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    detail: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    remark: String,
}

fn clip(text: &str, chars: usize) -> String {
    text.chars().take(chars).collect()
}

impl Event {
    pub const MAX_DETAIL_CHARS: usize = 2000;

    pub fn named(request: &str, address: Option<SocketAddr>) -> Self {
        Self { request: clip(request, MAX_VALUE_CHARS), address, ..Self::default() }
    }

    /// Adds the request's fields and its body. Neither may hold a secret.
    #[must_use]
    pub fn with<'a>(
        self,
        fields: impl Iterator<Item = (&'static str, &'a str)>,
        detail: &str,
    ) -> Self {
        let fields = fields.map(|(name, value)| (name, clip(value, MAX_VALUE_CHARS))).collect();
        Self { fields, detail: clip(detail.trim_end(), Self::MAX_DETAIL_CHARS), ..self }
    }
}

/// Cheap to clone. The default one records nothing.
#[derive(Clone, Debug, Default)]
pub struct Audit(Option<(mpsc::SyncSender<Message>, Arc<RateLimit>)>);

enum Message {
    Record(Box<Event>),
    Flush(mpsc::Sender<()>),
}

#[derive(Debug)]
struct RateLimit {
    refusals: AtomicI64,
    users_changes: AtomicI64,
    left_out: AtomicU64,
}

impl RateLimit {
    fn take(&self, lines: &AtomicI64) -> bool {
        let taken = lines.fetch_update(Relaxed, Relaxed, |left| (left > 0).then(|| left - 1));
        self.left_out.fetch_add(taken.is_err().into(), Relaxed);
        taken.is_ok()
    }

    fn refill(&self) {
        for (lines, most) in
            [(&self.refusals, REFUSAL_BURST), (&self.users_changes, USER_CHANGE_BURST)]
        {
            let _ =
                lines.fetch_update(Relaxed, Relaxed, |left| Some(most.min(left + LINES_PER_TICK)));
        }
    }
}

impl Audit {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let unusable = |error| {
            FileError::new(path, format!("cannot keep the audit log: {error}; check auditLogFile"))
        };
        let limit = Arc::new(RateLimit {
            refusals: REFUSAL_BURST.into(),
            users_changes: USER_CHANGE_BURST.into(),
            left_out: 0.into(),
        });
        path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(unusable)?;
        let writer = Writer {
            file: append_to(path).map_err(unusable)?,
            path: path.into(),
            has_failed: false,
        };
        let ((sender, messages), shared) = (mpsc::sync_channel(WAITING_LINES), Arc::clone(&limit));
        let thread = std::thread::Builder::new().name("audit".into());
        thread.spawn(move || writer.run(&messages, &shared)).map_err(unusable)?;
        Ok(Self(Some((sender, limit))))
    }

    /// Whether to record one more change of this user's. If not, it is counted as left out.
    pub fn takes_change_by(&self, who: &Identity<'_>) -> bool {
        self.0.as_ref().is_some_and(|(_, limit)| who.is_admin() || limit.take(&limit.users_changes))
    }

    /// Records a change that was allowed, with why it failed, if it did.
    pub fn change(&self, event: Event, user: Option<&str>, failure: Option<&str>) {
        self.record(Event {
            event: if failure.is_some() { "failed" } else { "change" },
            user: user.map(String::from),
            remark: clip(failure.unwrap_or_default(), Event::MAX_DETAIL_CHARS),
            ..event
        });
    }

    /// Records a refusal, within the rate limit. It never blocks.
    pub fn refusal(&self, event: impl FnOnce() -> Event, error: &AuthError) {
        self.refusal_for(event, error.user(), error);
    }

    pub fn refusal_for(
        &self,
        event: impl FnOnce() -> Event,
        user: Option<&str>,
        why: &dyn std::fmt::Display,
    ) {
        let Some((_, limit)) = &self.0 else { return };
        if limit.take(&limit.refusals) {
            let (user, remark) =
                (user.map(String::from), clip(&why.to_string(), Event::MAX_DETAIL_CHARS));
            self.record(Event { event: "refusal", user, remark, ..event() });
        }
    }

    fn record(&self, event: Event) {
        if let Some((sender, limit)) = &self.0 {
            let event = Event { time: jiff::Timestamp::now().to_string(), ..event };
            if sender.try_send(Message::Record(Box::new(event))).is_err() {
                limit.left_out.fetch_add(1, Relaxed);
            }
        }
    }

    /// Waits briefly for what has been recorded to be written.
    pub fn flush(&self) {
        let (done, written) = mpsc::channel();
        if self.0.as_ref().is_some_and(|(sender, _)| sender.try_send(Message::Flush(done)).is_ok())
        {
            let _ = written.recv_timeout(TICK);
        }
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

struct Writer {
    path: PathBuf,
    file: File,
    has_failed: bool,
}

impl Writer {
    fn run(mut self, messages: &mpsc::Receiver<Message>, limit: &RateLimit) {
        let (mut ticked, mut is_dirty) = (std::time::Instant::now(), false);
        loop {
            let (mut asker, message) = (None, messages.recv_timeout(TICK));
            match message {
                Ok(Message::Record(event)) => is_dirty |= self.write(&event, limit),
                Ok(Message::Flush(done)) => asker = Some(done),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
            if ticked.elapsed() < TICK && asker.is_none() {
                continue;
            }
            ticked = std::time::Instant::now();
            limit.refill();
            let count = limit.left_out.swap(0, Relaxed);
            if count > 0 {
                let (time, remark) =
                    (jiff::Timestamp::now().to_string(), format!("{count} events"));
                let event = Event { time, event: "left_out", remark, ..Event::default() };
                if self.write(&event, limit) {
                    is_dirty = true;
                } else {
                    limit.left_out.fetch_add(count - 1, Relaxed);
                }
            }
            if std::mem::take(&mut is_dirty) {
                let _ = self.file.sync_data();
            }
            asker.into_iter().for_each(|done| _ = done.send(()));
        }
    }

    fn write(&mut self, event: &Event, limit: &RateLimit) -> bool {
        let mut line = serde_json::to_vec(event).expect("its maps have text keys");
        line.push(b'\n');
        let written = self.rotate().and_then(|()| self.file.write_all(&line));
        if let Err(why) = &written {
            limit.left_out.fetch_add(1, Relaxed);
            if !self.has_failed {
                error!(
                    "cannot write the audit log {}: {why}; its events are left out",
                    self.path.display()
                );
            }
        }
        self.has_failed = written.is_err();
        written.is_ok()
    }

    /// Starts a new file if this one is full, or if another program has moved it away.
    fn rotate(&mut self) -> io::Result<()> {
        let numbered = |number| PathBuf::from(format!("{}.{number}", self.path.display()));
        match self.path.metadata() {
            Ok(known) if known.len() < FILE_BYTES => return Ok(()),
            Ok(_) => {
                (1..OLDER_FILES)
                    .rev()
                    .for_each(|it| _ = std::fs::rename(numbered(it), numbered(it + 1)));
                std::fs::rename(&self.path, numbered(1))?;
            }
            Err(_) => {}
        }
        append_to(&self.path).map(|file| self.file = file)
    }
}
