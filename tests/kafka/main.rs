//! Kafka's protocol, seen from the wire. `tests/interop` has the stock clients.

mod client;
mod frames;
