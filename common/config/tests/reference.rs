//! Keeps `docs/configuration.md` equal to what the key tables say.

use std::path::Path;

#[test]
fn the_reference_is_current() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/configuration.md");
    let expected = ringmq_config::reference();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &expected).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == expected,
        "docs/configuration.md is stale; edit common/config/src, not the page, then run\n    \
         UPDATE_DOCS=1 cargo test -p ringmq-config --test reference"
    );
}
