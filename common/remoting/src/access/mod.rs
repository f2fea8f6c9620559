//! Access control for requests: who signed one, what it needs, and what the audit log keeps of it.

mod audit;
mod permissions;
mod signature;

pub use audit::{audit_event, is_change};
pub use permissions::{Voucher, authorize, is_decided_by_body, voucher};
pub use signature::{Signer, has_signed, identify};
