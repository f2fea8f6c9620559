//! The part of a header that every frame has.

/// The version that we report: RocketMQ 5.3.3. Peers turn features on by it.
pub const VERSION: i32 = 479;

const RESPONSE: i32 = 1;
const ONEWAY: i32 = 2;

/// How a header is written. C++ clients read only JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    #[default]
    Json = 0,
    /// What RocketMQ calls `ROCKETMQ`.
    Binary = 1,
}

/// The language of a peer: its name in a JSON header, its ordinal in a binary one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Language(u8);

impl Language {
    pub const JAVA: Self = Self(0);
    pub const CPP: Self = Self(1);
    pub const OTHER: Self = Self(7);
    pub const GO: Self = Self(9);
    pub const RUST: Self = Self(12);

    const NAMES: [&str; 14] = [
        "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO",
        "PHP", "OMS", "RUST", "NODE_JS",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[usize::from(self.0)]
    }

    pub(super) fn ordinal(self) -> u8 {
        self.0
    }

    pub(super) fn from_ordinal(ordinal: usize) -> Self {
        if ordinal < Self::NAMES.len() { Self(ordinal as u8) } else { Self::OTHER }
    }

    #[inline]
    pub(super) fn from_name(name: &[u8]) -> Self {
        let ordinal = Self::NAMES.iter().position(|known| known.as_bytes() == name);
        ordinal.map_or(Self::OTHER, Self::from_ordinal)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub codec: Codec,
    /// One of [`crate::code::request`] or [`crate::code::response`].
    pub code: i32,
    pub language: Language,
    pub version: i32,
    /// Chosen by the sender of a request, and echoed by the response.
    pub opaque: i32,
    pub flag: i32,
}

impl Head {
    pub const fn request(codec: Codec, code: i32, opaque: i32) -> Self {
        Self { codec, code, language: Language::RUST, version: VERSION, opaque, flag: 0 }
    }

    /// This request, marked as one that is never answered.
    #[must_use]
    pub const fn oneway(self) -> Self {
        Self { flag: self.flag | ONEWAY, ..self }
    }

    /// The head of the response to this request.
    #[must_use]
    pub const fn response(self, code: i32) -> Self {
        // Every client knows JAVA, the only language that a server has ever reported.
        Self { code, language: Language::JAVA, version: VERSION, flag: RESPONSE, ..self }
    }

    pub const fn is_response(self) -> bool {
        self.flag & RESPONSE != 0
    }

    pub const fn is_oneway(self) -> bool {
        self.flag & ONEWAY != 0
    }
}
