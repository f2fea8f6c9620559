//! Readers for values that clients write in more than one way, all of which fastjson accepts.

use std::fmt;

use serde::de::{Deserializer, Error, Visitor};

/// A JSON number or string.
pub(super) enum Scalar {
    Integer(i64),
    Text(String),
}

impl Scalar {
    pub fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor)
    }
}

struct ScalarVisitor;

impl Visitor<'_> for ScalarVisitor {
    type Value = Scalar;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an integer or a string")
    }

    fn visit_i64<E>(self, value: i64) -> Result<Scalar, E> {
        Ok(Scalar::Integer(value))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Scalar, E> {
        value.try_into().map(Scalar::Integer).map_err(E::custom)
    }

    fn visit_str<E>(self, value: &str) -> Result<Scalar, E> {
        Ok(value.parse().map_or_else(|_| Scalar::Text(value.into()), Scalar::Integer))
    }
}

/// An integer, quoted or not.
pub(super) fn integer<'de, D: Deserializer<'de>, T: TryFrom<i64>>(input: D) -> Result<T, D::Error> {
    match Scalar::read(input)? {
        Scalar::Integer(value) => {
            T::try_from(value).map_err(|_| Error::custom("integer out of range"))
        }
        Scalar::Text(_) => Err(Error::custom("expected an integer")),
    }
}

/// A count that Java lets be negative. One such topic must not cost a broker its registration.
pub(super) fn count<'de, D: Deserializer<'de>>(input: D) -> Result<u32, D::Error> {
    integer(input).map(|count: i32| count.try_into().unwrap_or(0))
}

/// A Java enum, read by name in any case or by ordinal. Anything else reads as the default.
macro_rules! java_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
        pub enum $name {
            $($(#[$attribute])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.name().eq_ignore_ascii_case(name))
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                use $crate::body::lenient::Scalar;
                Ok(match Scalar::read(input)? {
                    Scalar::Integer(ordinal) => Self::ALL.get(ordinal as usize).copied(),
                    Scalar::Text(name) => Self::from_name(&name),
                }
                .unwrap_or_default())
            }
        }
    };
}

pub(super) use java_enum;
