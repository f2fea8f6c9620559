//! A load generator that measures a broker and checks what it reads back.
//!
//! What to send and when ([`producer`], [`pace`]) and what arrived ([`consumer`],
//! [`check`]) are plain state machines that know no wire protocol. A [`driver`]
//! moves their messages: [`remoting`] in RocketMQ's protocol, or [`kafka`] in Kafka's.
//! [`page`] presents the reports of many runs.
#![allow(rustdoc::private_intra_doc_links)]

mod check;
mod client;
mod clock;
mod connection;
mod consumer;
mod cost;
mod driver;
mod floor;
mod histogram;
mod humanize;
mod kafka;
mod memory;
mod merge;
mod mixed;
mod options;
mod pace;
mod page;
mod payload;
mod phase;
mod probe;
mod process;
mod producer;
mod ranges;
mod remoting;
mod report;
mod run;
mod sweep;
mod tally;
mod timeline;
mod worker;

pub use check::Faults;
pub use client::cost_of_command;
pub use cost::BrokerCost;
pub use driver::Acknowledgement;
pub use floor::serve_floor;
pub use histogram::{Distribution, Latency};
pub use memory::{HeldMemory, hold_memory};
pub use merge::{merge, read_reports};
pub use options::{HeaderCodec, Options, Side};
pub use page::Page;
pub use page::trade_offs::{Curve, CurvePoint, plot_trade_offs};
pub use phase::Progress;
pub use probe::{Probe, probe};
pub use report::{Flow, Report, write_histogram_log};
pub use run::run;
pub use sweep::{Goal, Sweep, sweep};
pub use tally::{Refusal, Traffic};
pub use timeline::{Interval, Slice};
