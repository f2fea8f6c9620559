//! Sharing a cluster: access control, the cluster secret, TLS, tenants and quotas.

mod aliases;
#[allow(dead_code, reason = "the delivery tests use the rest")]
#[path = "../delivery/asks.rs"]
mod asks;
mod cluster_secret;
mod files;
mod hidden;
mod http;
mod networks;
mod polls;
mod quotas;
mod secrets;
mod side_doors;
mod site;
mod tenants;
mod tls;
mod users;
mod walk;
#[path = "../requests/wire.rs"]
mod wire;

use ringmq_harness::*;
use ringmq_remoting::Command;
use ringmq_remoting::code::request::{self, *};
use ringmq_remoting::code::response::{self, NO_PERMISSION, SUCCESS};
use serde_json::{Value, json};
use site::*;
use wire::*;
