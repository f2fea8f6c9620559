//! The host: checking and tuning it, the broker's knobs, and running where little is allowed.
//!
//! `ringmq tune apply` only ever runs here with `--root`, on trees that the tests make.

mod anywhere;
mod apply;
mod check;
mod knobs;
mod measure;
mod servers;
mod tree;
