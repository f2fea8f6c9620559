//! Who may do what. `docs/security.md` has the model.
//!
//! [`Rules`] authenticate a caller, whatever its protocol. The [`Identity`] that they give decides
//! what it is allowed. Accounts from ACL files and stored users are the same kind of [`User`].

mod acl_files;
mod addresses;
mod audit;
mod credentials;
mod files;
mod identity;
pub mod info;
mod plain_acl;
mod policy;
mod rules;
mod user;
mod yaml;

pub use acl_files::AclFiles;
pub use audit::{Audit, Event};
pub use credentials::{CLUSTER_USER, Credentials, random_secret};
pub use files::{FileError, warn_unless_private};
pub use identity::{AuthError, Identity};
pub use plain_acl::Accounts;
pub use policy::{Actions, Entry, Kind, Resource};
pub use ringmq_config::Secret;
pub use rules::Rules;
pub use user::{Profile, User};
