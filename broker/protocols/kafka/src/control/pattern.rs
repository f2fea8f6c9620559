//! Clients' regular expressions.

use regex_lite::{Regex, RegexBuilder};

/// Matching takes time in proportion to this.
const MAX_COMPILED_BYTES: usize = 256 << 10;

/// Compiles one, so that it matches whole names. The error says why it is none.
pub(super) fn whole_match(regex: &str) -> Result<Regex, String> {
    let compile = |regex: &str| {
        let compiled = RegexBuilder::new(regex).size_limit(MAX_COMPILED_BYTES).build();
        compiled.map_err(|why| format!("it is no regular expression: {why}"))
    };
    // Alone first, since a stray parenthesis would pair up with those around it.
    compile(regex).and_then(|_| compile(&format!("^(?:{regex})$")))
}
