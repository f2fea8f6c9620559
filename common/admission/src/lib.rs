//! Which networks a port serves, and telling the others why not.
//!
//! A port that authenticates its callers serves anyone. Any other serves loopback, private ranges
//! and the host's own subnets. `allowedNetworks` replaces both rules.

mod interfaces;
mod policy;
mod refusals;
mod stranger;

pub use policy::Admission;
pub use refusals::Refusals;
pub use stranger::Spoken;
