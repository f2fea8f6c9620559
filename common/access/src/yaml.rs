//! Reading YAML that holds secrets.

use serde::de::DeserializeOwned;

/// An error gives only a line, since the parser's own words quote the text.
pub(crate) fn parse<T: DeserializeOwned>(text: &str, expected: &str) -> Result<T, String> {
    serde_saphyr::from_str(text).map_err(|error| {
        let place = error.location().map(|at| format!(" at line {}", at.line()));
        format!(
            "its YAML is broken{}; expected {expected}, each key once and indented with spaces",
            place.unwrap_or_default()
        )
    })
}
