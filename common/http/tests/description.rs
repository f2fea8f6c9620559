//! The copy of the API's description in the docs, from which the console's types are made.

#[test]
fn the_committed_description_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/openapi.json");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, ringmq_http::description()).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == ringmq_http::description();
    assert!(is_current, "run UPDATE_DOCS=1 cargo test -p ringmq-http");
}
