//! Kafka's protocol, seen from the wire. `tests/interop` has the stock clients.

mod admin;
mod bench;
mod client;
mod cluster;
mod coordinators;
mod copies;
mod fetching;
mod frames;
mod group_rights;
mod groups;
mod login;
mod member;
mod mixed;
mod offsets;
mod producing;
mod records;
mod sharing;
mod tools;
mod topic_rights;
mod topics;
mod transactions;
mod transactor;
mod transfer;
mod upgrades;
