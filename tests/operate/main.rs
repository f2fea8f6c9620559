//! Operating a cluster: the command line, the REST API, metrics, alerts and logs.

mod alerts;
mod api;
#[allow(dead_code, reason = "the delivery tests use the rest")]
#[path = "../delivery/asks.rs"]
mod asks;
mod attributes;
mod concurrent;
mod config;
mod doctor;
mod down;
mod groups;
mod import;
mod logs;
mod messages;
mod metrics;
mod mirror;
mod moving;
mod names;
mod old_store;
mod previews;
mod purge;
mod retention;
mod site;
mod takeover;
mod timelines;
mod topics;
#[path = "../requests/wire.rs"]
mod wire;

use ringmq_client::Message;
use ringmq_harness::*;
use ringmq_remoting::Command;
use ringmq_remoting::code::request::*;
use serde_json::{Value, json};
use site::*;
