//! The row of a log that links to its archive.

use super::names::RootLink;
use crate::format::FORMAT;
use crate::format::frame::{Frame, RunKind};
use crate::format::metadata::{Metadata, Rows};

pub(crate) const ROOT_ROW: &[u8] = b"archive";

impl RootLink {
    pub(crate) fn among(rows: &Rows) -> Option<Self> {
        Self::decode(rows.get(ROOT_ROW)?)
    }

    pub(crate) fn row(&self) -> Metadata {
        Metadata::Row { key: ROOT_ROW.into(), value: self.encode().into() }
    }

    /// The links that a frame stores, in order. A frame with none costs next to nothing.
    pub(crate) fn all_in<'a>(frame: &Frame<'a>) -> impl Iterator<Item = Self> + use<'a> {
        let runs = (frame.header.format >= FORMAT).then(|| frame.runs().flatten());
        let runs = runs.into_iter().flatten().filter(|run| {
            run.kind == RunKind::Metadata && memchr::memmem::find(run.bytes, ROOT_ROW).is_some()
        });
        let records = runs
            .flat_map(|mut run| std::iter::from_fn(move || Metadata::decode(&mut run.bytes).ok()));
        records.filter_map(|record| match record {
            Metadata::Row { key, value } if *key == *ROOT_ROW => Self::decode(&value),
            _ => None,
        })
    }
}
