//! The failover controller, which keeps each broker group's master, epoch and in-sync set.

pub mod rules;
