//! The store on the real file system.

#[path = "../common/mod.rs"]
mod common;
mod opening;
mod recovery;
mod repair;
mod site;
