//! Ways into ringmq and out of it. `docs/migrate.md` says which suits whom.

pub mod import;
pub mod mirror;
