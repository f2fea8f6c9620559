//! Kafka's protocol, seen from the wire. `tests/interop` has the stock clients.

mod admin;
mod client;
mod cluster;
mod frames;
mod topics;
