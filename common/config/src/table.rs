//! The description of one program's keys, from which loading, printing and the
//! reference all work.
//!
//! To start supporting a key, move it from [`Refused`] or [`Missing`] to [`Key`].

use std::fmt::Write;

use crate::properties;
use crate::value::Parsed;

pub(crate) const HIDDEN: &str = "(hidden)";

/// `C` is the finished configuration; `D` the draft that values are parsed into.
pub(crate) struct Table<C: 'static, D: 'static> {
    pub sections: &'static [Section<C, D>],
    /// Old spellings, each with the key that it stands for.
    pub aliases: &'static [(&'static str, &'static str)],
    /// Keys with these beginnings hold a user's name; the caller reads them.
    pub open_prefixes: &'static [&'static str],
    pub refused: &'static [&'static [Refused]],
    pub missing: &'static [&'static [Missing]],
    pub ignored: &'static [&'static [Ignored]],
}

pub(crate) struct Section<C: 'static, D: 'static> {
    pub title: &'static str,
    pub keys: &'static [Key<C, D>],
}

/// A key that takes effect.
pub(crate) struct Key<C, D> {
    pub name: &'static str,
    pub doc: &'static str,
    /// Is never given an empty value: that leaves the default.
    pub set: fn(&mut D, &str) -> Parsed<()>,
    pub get: fn(&C) -> String,
    /// Printed by `-m`.
    pub important: bool,
    /// RocketMQ has no such key.
    pub own: bool,
    /// The value may hold a `#`, so only one after a space starts a comment.
    pub free_text: bool,
    /// No message and no listing shows the value.
    pub secret: bool,
    /// Describes a default that depends on the machine or on other keys.
    pub default_note: Option<&'static str>,
}

impl<C, D> Key<C, D> {
    pub const fn new(
        name: &'static str,
        doc: &'static str,
        set: fn(&mut D, &str) -> Parsed<()>,
        get: fn(&C) -> String,
    ) -> Self {
        Self {
            name,
            doc,
            set,
            get,
            important: false,
            own: false,
            free_text: false,
            secret: false,
            default_note: None,
        }
    }

    pub const fn important(mut self) -> Self {
        self.important = true;
        self
    }

    pub const fn own(mut self) -> Self {
        self.own = true;
        self
    }

    pub const fn free_text(mut self) -> Self {
        self.free_text = true;
        self
    }

    pub const fn secret(mut self) -> Self {
        self.secret = true;
        self.free_text()
    }

    /// The value for anyone to see.
    pub fn shown(&self, config: &C) -> String {
        match (self.get)(config) {
            value if self.secret && !value.is_empty() => HIDDEN.into(),
            value => value,
        }
    }

    pub const fn default_note(mut self, note: &'static str) -> Self {
        self.default_note = Some(note);
        self
    }
}

/// A [`Key`] for one field of the draft's `config`: `field!(name, field: kind, doc)`.
macro_rules! field {
    ($name:literal, $($field:ident).+: boolean, $doc:literal) => {
        $crate::table::field!($name, $($field).+: $crate::value::boolean, $doc)
    };
    ($name:literal, $($field:ident).+: file, $doc:literal) => {
        $crate::table::field!(
            $name, $($field).+: $crate::value::optional_path, $crate::value::show_path, $doc
        )
        .free_text()
    };
    ($name:literal, $($field:ident).+: number($range:expr), $doc:literal) => {
        $crate::table::field!($name, $($field).+: |v| $crate::value::number(v, $range), $doc)
    };
    ($name:literal, $($field:ident).+: size($range:expr), $doc:literal) => {
        $crate::table::field!($name, $($field).+: |v| $crate::value::size(v, $range), $doc)
    };
    ($name:literal, $($field:ident).+: duration($unit:expr, $min:expr), $doc:literal) => {
        $crate::table::field!(
            $name,
            $($field).+: |v| $crate::value::duration(v, $unit, $min),
            |span: &std::time::Duration| $crate::value::show_duration(*span, $unit),
            $doc
        )
    };
    ($name:literal, $($field:ident).+: $parse:expr, $doc:literal) => {
        $crate::table::field!($name, $($field).+: $parse, ToString::to_string, $doc)
    };
    ($name:literal, $($field:ident).+: $parse:expr, $show:expr, $doc:literal) => {
        $crate::table::Key::<Config, Draft>::new(
            $name,
            $doc,
            |draft, text| ($parse)(text).map(|value| draft.config.$($field).+ = value),
            |config| ($show)(&config.$($field).+),
        )
    };
}
pub(crate) use field;

/// A key that can ask for durability or security that ringmq does not provide.
pub(crate) struct Refused {
    pub name: &'static str,
    /// The values that are refused, for the reference.
    pub when: &'static str,
    pub asks: fn(&str) -> Parsed<bool>,
    /// The cause and the remedy.
    pub reason: &'static str,
}

impl Refused {
    pub const fn when_true(name: &'static str, reason: &'static str) -> Self {
        Self { name, when: "`true`", asks: crate::value::boolean, reason }
    }
}

/// Keys of a feature that ringmq lacks; changing one from its default warns.
pub(crate) struct Missing {
    pub feature: &'static str,
    /// `key=default` with commas between; `|` separates the defaults of different releases.
    pub keys: &'static str,
}

impl Missing {
    pub fn keys(&self) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        let items = self.keys.split(',');
        items.map(|item| item.trim().split_once('=').unwrap_or((item, "")))
    }
}

/// Keys that tune a part of RocketMQ with no counterpart here.
pub(crate) struct Ignored {
    pub part: &'static str,
    /// Names, with spaces between.
    pub keys: &'static str,
}

pub(crate) enum Class<C: 'static, D: 'static> {
    Used(&'static Key<C, D>),
    Refused(&'static Refused),
    Missing { feature: &'static str, defaults: &'static str },
    Ignored,
}

impl<C, D> Table<C, D> {
    pub fn keys(&self) -> impl Iterator<Item = &'static Key<C, D>> + use<C, D> {
        self.sections.iter().flat_map(|section| section.keys)
    }

    /// Every known name, the ones that take effect first.
    pub fn classes(&self) -> impl Iterator<Item = (&'static str, Class<C, D>)> + use<C, D> {
        let used = self.keys().map(|key| (key.name, Class::Used(key)));
        let refused = self.refused.iter().copied().flatten();
        let refused = refused.map(|key| (key.name, Class::Refused(key)));
        let missing = self.missing.iter().copied().flatten().flat_map(|group| {
            let feature = group.feature;
            let class = move |(name, defaults)| (name, Class::Missing { feature, defaults });
            group.keys().map(class)
        });
        let ignored = self.ignored.iter().copied().flatten();
        let ignored = ignored.flat_map(|group| group.keys.split_whitespace());
        let ignored = ignored.map(|name| (name, Class::Ignored));
        used.chain(refused).chain(missing).chain(ignored)
    }

    pub fn print(&self, config: &C, important_only: bool) -> String {
        let mut out = String::new();
        for key in self.keys().filter(|key| key.important || !important_only) {
            let value = key.shown(config);
            if key.secret && !value.is_empty() {
                out += "# ";
            }
            print_line(&mut out, key.name, &value);
        }
        out
    }
}

pub(crate) fn print_line(out: &mut String, key: &str, value: &str) {
    let _ = writeln!(out, "{key}={}", properties::escape(value));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_each_name_once<C, D>(table: &Table<C, D>) {
        let mut seen = std::collections::HashSet::new();
        for (name, _) in table.classes() {
            let plain = |b: u8| b.is_ascii_alphanumeric() || b == b'.';
            assert!(!name.is_empty() && name.bytes().all(plain), "{name:?}");
            assert!(seen.insert(name), "{name} is listed twice");
        }
        for (old, new) in table.aliases {
            assert!(!seen.contains(old) && seen.contains(new), "{old}");
        }
    }

    #[test]
    fn every_key_has_one_class() {
        assert_each_name_once(&crate::broker::TABLE);
        assert_each_name_once(&crate::namesrv::TABLE);
    }
}
