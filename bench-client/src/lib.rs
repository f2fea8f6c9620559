//! A load generator that measures a broker and checks what it reads back.
//!
//! What to send and when ([`producer`], [`pace`]) and what arrived ([`consumer`],
//! [`check`]) are plain state machines that know no wire protocol. A driver
//! moves their messages; [`remoting`] is the one for ringmq and RocketMQ.
#![allow(rustdoc::private_intra_doc_links)]

mod check;
mod clock;
mod consumer;
mod options;
mod pace;
mod payload;
mod phase;
mod process;
mod producer;
mod ranges;
mod remoting;
mod report;
mod run;
mod tally;
mod worker;

pub use check::Faults;
pub use options::{HeaderCodec, Options};
pub use phase::Progress;
pub use report::{BrokerCost, Flow, Report};
pub use run::run;
pub use tally::{Latency, Refusal};
