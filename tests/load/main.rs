//! The broker under load. The tests assert counts and memory, never speed; with
//! `--nocapture` they print what they measured. See `docs/limits.md`.

mod allocation;
#[allow(dead_code)]
#[path = "../kafka/client.rs"]
mod client;
mod cold;
mod flood;
mod idle;
mod isolation;
mod overload;
mod probe;
mod queues;
#[allow(dead_code)]
#[path = "../kafka/records.rs"]
mod records;
mod timers;
#[allow(dead_code)]
#[path = "../kafka/topics.rs"]
mod topics;
#[path = "../requests/wire.rs"]
mod wire;
