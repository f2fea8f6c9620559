//! The rules of the source's layout: what may depend on what.

mod imports;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const WIRE_CRATES: [&str; 3] = ["ringmq-kafka", "ringmq-remoting", "ringmq-rocketmq"];

struct Crate {
    folder: PathBuf,
    /// Those of this workspace that it links. `Cargo.lock` would add the ones of its tests.
    dependencies: BTreeSet<String>,
}

/// The workspace's crates, by name.
fn crates() -> BTreeMap<String, Crate> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manifest = |folder: &Path| fs::read_to_string(folder.join("Cargo.toml")).unwrap();
    let quoted_after = |text: &str, start: &str, end: char| {
        let list = text.split_once(start).unwrap().1.split_once(end).unwrap().0;
        Vec::from_iter(list.split('"').skip(1).step_by(2).map(String::from))
    };
    let members = quoted_after(&manifest(root), "\nmembers = [", ']');
    let read = |folder: PathBuf| {
        let text = manifest(&folder);
        let sections = text.split("\n[").filter(|it| it.starts_with("dependencies]"));
        let names = sections.flat_map(str::lines).filter_map(|line| line.split(['.', ' ']).next());
        let dependencies = names.filter(|it| it.starts_with("ringmq-")).map(String::from).collect();
        (quoted_after(&text, "\nname = ", '\n').remove(0), Crate { folder, dependencies })
    };
    members.iter().map(|member| root.join(member)).chain([root.into()]).map(read).collect()
}

/// The wire crates that `name` links, directly or through others.
fn wire_crates_under(crates: &BTreeMap<String, Crate>, name: &str) -> BTreeSet<String> {
    let direct = &crates[name].dependencies;
    let indirect = direct.iter().flat_map(|it| wire_crates_under(crates, it));
    direct.iter().filter(|it| WIRE_CRATES.contains(&it.as_str())).cloned().chain(indirect).collect()
}

#[test]
fn the_neutral_crates_link_no_wire_format() {
    let crates = crates();
    assert!(wire_crates_under(&crates, "ringmq").contains("ringmq-remoting"));
    let neutral = "access admission cluster engine net records replication store";
    for name in neutral.split(' ').map(|name| format!("ringmq-{name}")) {
        assert_eq!(wire_crates_under(&crates, &name), BTreeSet::new(), "under {name}");
    }
    // It reaches name servers through the client, which speaks Remoting.
    let control = &crates["ringmq-control"];
    assert_eq!(WIRE_CRATES.iter().find(|it| control.dependencies.contains(**it)), None);
}

#[test]
fn no_sibling_modules_import_each_other_in_a_circle() {
    let mut circles = Vec::new();
    for (name, Crate { folder, .. }) in crates() {
        let roots = ["src/lib.rs", "src/main.rs"].map(|file| folder.join(file));
        assert!(roots.iter().any(|root| root.exists()), "{name} has no source");
        for root in roots.iter().filter(|root| root.exists()) {
            circles.extend(imports::circles(root).iter().map(|it| format!("{name}: {it}")));
        }
    }
    assert!(circles.is_empty(), "\n{}", circles.join("\n"));
}

fn circles_in(source: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("lib.rs"), source).unwrap();
    fs::write(folder.path().join("a.rs"), "use crate::b::B; pub struct A;").unwrap();
    imports::circles(&folder.path().join("lib.rs"))
}

#[test]
fn a_circle_is_found_however_it_is_written() {
    for source in [
        "mod a; mod b { use crate::a::A; }",
        "mod a; mod b { use super::{a::{self}}; }",
        "mod a; pub use a::A as Renamed; mod b { use crate::Renamed; }",
        "mod a; pub use a::*; mod b { use super::*; fn f(_: A) {} }",
        "mod a; mod b { mod child { fn f() { dbg!(super::super::a::A); } } }",
    ] {
        assert_eq!(circles_in(source), ["a -> b -> a"], "{source}");
    }
    let of_three = "mod a; mod b { use crate::c; } mod c { use crate::a; }";
    assert_eq!(circles_in(of_three), ["a -> b -> c -> a"]);
    let nested = "mod p { mod x { use super::y; } mod y { use super::x; } }";
    assert_eq!(circles_in(nested), ["p::x -> p::y -> p::x"]);
}

#[test]
fn using_a_parent_or_testing_with_a_sibling_is_no_circle() {
    let source = "mod a; pub use a::A; struct Parent;
                  mod b { use super::Parent; #[cfg(test)] mod tests { use crate::A; } }";
    assert_eq!(circles_in(source), [""; 0]);
}
