//! The broker under load. The tests assert counts and memory, never speed; with
//! `--nocapture` they print what they measured. See `docs/limits.md`.

mod allocation;
mod cold;
mod flood;
mod idle;
mod isolation;
mod overload;
mod probe;
mod queues;
mod timers;
#[path = "../requests/wire.rs"]
mod wire;
