//! A broker's settings, as operators see them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub struct Setting {
    pub key: String,
    /// The one in force.
    pub value: String,
    /// Of the value that a restart would take: `default`, `remote`, an option, or a file's line.
    pub source: String,
    /// The value that a restart would take, if it differs.
    pub after_restart: Option<String>,
    pub change: Changeable,
}

/// What becomes of a remote change to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
pub enum Changeable {
    Live,
    AtRestart,
    Never,
}
