//! The net under a toy protocol, over loopback sockets and a real ring.

mod budgets;
mod fairness;
mod frames;
mod order;
mod server;
mod sessions;
mod toy;
