//! Writes `docs/configuration.md` from the tables that the parser uses.

use crate::table::{Key, Table};
use crate::value::show_list;
use crate::{BrokerConfig, NamesrvConfig, broker, namesrv};

/// The text of `docs/configuration.md`.
pub fn reference() -> String {
    let broker_defaults = BrokerConfig::defaults("store".into());
    let namesrv_defaults = NamesrvConfig::defaults("namesrv".as_ref());
    let class_keys = key_table(&broker::CLASS_KEYS, &broker_defaults.storage_classes[0]);
    include_str!("reference.md")
        .replace("{broker keys}\n", &sections(&broker::TABLE, &broker_defaults, "###"))
        .replace("{live keys}", &code_list(BrokerConfig::live_keys()))
        .replace("{restart keys}", &code_list(BrokerConfig::restart_keys()))
        .replace("{class keys}\n", &class_keys)
        .replace("{name server keys}\n", &sections(&namesrv::TABLE, &namesrv_defaults, "##"))
        .replace("{broker others}\n", &others(&broker::TABLE))
        .replace("{name server others}\n", &others(&namesrv::TABLE))
}

fn sections<C, D>(table: &Table<C, D>, defaults: &C, heading: &str) -> String {
    let sections = table.sections.iter().map(|section| {
        let keys = key_table(section.keys, defaults);
        format!("{heading} {}\n\n{keys}", section.title)
    });
    show_list(sections, "\n")
}

fn key_table<C, D>(keys: &[Key<C, D>], defaults: &C) -> String {
    let mut out = String::from("| Key | Default | Meaning |\n|---|---|---|\n");
    for key in keys {
        let default = match (key.default_note, (key.get)(defaults)) {
            (Some(note), _) => note.to_owned(),
            (None, value) if value.is_empty() => "none".to_owned(),
            (None, value) => format!("`{value}`"),
        };
        let mark = if key.own { " †" } else { "" };
        out += &format!("| `{}`{mark} | {default} | {} |\n", key.name, key.doc);
    }
    out
}

fn others<C, D>(table: &Table<C, D>) -> String {
    let mut out = String::from("These stop the start:\n\n| Key | When | Why |\n|---|---|---|\n");
    for key in table.refused.iter().copied().flatten() {
        let cause = key.reason.split(';').next().unwrap_or(key.reason);
        out += &format!("| `{}` | {} | {cause} |\n", key.name, key.when);
    }

    out += "\nThese warn when they differ from RocketMQ's default:\n\n";
    out += "| ringmq lacks | Keys |\n|---|---|\n";
    for group in table.missing.iter().copied().flatten() {
        let keys = code_list(group.keys().map(|(name, _)| name));
        out += &format!("| {} | {keys} |\n", group.feature);
    }

    out += "\n<details><summary>These are not needed, and are noted in one line.</summary>\n\n";
    out += "| They tune | Keys |\n|---|---|\n";
    for group in table.ignored.iter().copied().flatten() {
        let keys = code_list(group.keys.split_whitespace());
        out += &format!("| {} | {keys} |\n", group.part);
    }
    out + "\n</details>\n"
}

fn code_list(names: impl Iterator<Item = &'static str>) -> String {
    show_list(names.map(|name| format!("`{name}`")), ", ")
}
