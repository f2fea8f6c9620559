//! The names of topics and groups as a client knows them.
//!
//! Kafka's clients have no namespace setting. So a tenant's user says `orders` for `shop%orders`.

use std::borrow::Cow;

use ringmq_access::Identity;
use ringmq_records::name::DLQ_PREFIX;

/// The name in the catalog of what this user calls `name`.
#[inline]
pub(crate) fn stored<'a>(who: &Identity<'_>, name: &'a str) -> Cow<'a, str> {
    match (who.tenant(), name.strip_prefix(DLQ_PREFIX)) {
        (None, _) => name.into(),
        (Some(tenant), Some(group)) => format!("{DLQ_PREFIX}{tenant}%{group}").into(),
        (Some(tenant), None) => format!("{tenant}%{name}").into(),
    }
}

/// What this user calls a name of the catalog. `None` if that is outside its tenant.
pub(crate) fn shown<'a>(who: &Identity<'_>, stored: &'a str) -> Option<Cow<'a, str>> {
    let Some(tenant) = who.tenant() else { return Some(stored.into()) };
    let own = |name: &'a str| name.strip_prefix(tenant)?.strip_prefix('%');
    match stored.strip_prefix(DLQ_PREFIX) {
        Some(group) => Some(format!("{DLQ_PREFIX}{}", own(group)?).into()),
        None => own(stored).map(Cow::from),
    }
}
