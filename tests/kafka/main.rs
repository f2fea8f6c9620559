//! Kafka's protocol, seen from the wire. `tests/interop` has the stock clients.

mod admin;
mod bench;
mod client;
mod cluster;
mod coordinators;
mod frames;
mod group_rights;
mod groups;
mod member;
mod tools;
mod topic_rights;
mod topics;
mod upgrades;
