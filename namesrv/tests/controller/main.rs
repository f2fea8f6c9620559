//! Controllers inside name servers, over real sockets, with stand-ins for the brokers.

mod failover;
mod replacing;
mod rig;
