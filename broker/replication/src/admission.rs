//! Whether clients are served, held through a change of role, or tunnelled to the new master.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::sync::watch;

/// Stock clients keep a route for 30 s, and then finish a long poll on it.
const TUNNEL_LASTS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Admission {
    is_open: watch::Sender<bool>,
    tunnel_until: Cell<Option<Instant>>,
}

impl Admission {
    /// False while clients are held.
    pub fn is_open(&self) -> bool {
        *self.is_open.borrow()
    }

    /// Is marked as changed each time that clients are admitted or held.
    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.is_open.subscribe()
    }

    pub fn tunnel_until(&self) -> Option<Instant> {
        self.tunnel_until.get()
    }

    pub fn is_tunnelling(&self, now: Instant) -> bool {
        self.tunnel_until.get().is_some_and(|until| now < until)
    }

    pub(crate) fn set_open(&self, is_open: bool) {
        self.is_open.send_replace(is_open);
    }

    /// Holds clients, and tunnels them from when they are next admitted.
    pub(crate) fn hold_for_tunnel(&self, now: Instant) {
        self.set_open(false);
        self.tunnel_until.set(Some(now + TUNNEL_LASTS));
    }

    pub(crate) fn stop_tunnelling(&self) {
        self.tunnel_until.set(None);
    }
}
