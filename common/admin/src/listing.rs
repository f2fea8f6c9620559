//! Searching, sorting and paging a list of topics or groups.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct Listing {
    /// Only the names that have this in them, in either case.
    pub search: Option<String>,
    /// Include the internal topics or groups.
    pub all: bool,
    #[param(inline)]
    pub sort: Order,
    pub skip: usize,
    pub limit: Option<usize>,
}

/// The order of a list. By any but `name`, the largest come first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Name,
    Rate,
    Lag,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct List<T> {
    pub rows: Vec<T>,
    /// How many match, before `skip` and `limit`.
    pub total: usize,
    /// How many more would match with `all`.
    pub hidden: usize,
    /// The brokers that did not answer.
    pub warnings: Vec<String>,
}

impl<T> List<T> {
    /// A list that leaves no row out.
    pub(crate) fn complete(rows: Vec<T>, warnings: Vec<String>) -> Self {
        Self { total: rows.len(), hidden: 0, rows, warnings }
    }
}

/// What a list searches, hides and sorts a row by.
pub(crate) struct Keys<'a> {
    pub name: &'a str,
    pub is_internal: bool,
    pub rate: f64,
    pub lag: u64,
}

pub(crate) trait Row {
    fn keys(&self) -> Keys<'_>;
}

impl Listing {
    /// Searches, sorts and pages `rows`, which must be in the order of their names.
    pub(crate) fn of<T: Row>(&self, mut rows: Vec<T>, warnings: Vec<String>) -> List<T> {
        if let Some(wanted) = self.search.as_ref().map(|it| it.to_lowercase()) {
            rows.retain(|row| row.keys().name.to_lowercase().contains(&wanted));
        }
        let matching = rows.len();
        rows.retain(|row| self.all || !row.keys().is_internal);
        match self.sort {
            Order::Name => {}
            Order::Rate => rows.sort_by(|a, b| b.keys().rate.total_cmp(&a.keys().rate)),
            Order::Lag => rows.sort_by_key(|row| std::cmp::Reverse(row.keys().lag)),
        }
        let total = rows.len();
        let rows = rows.into_iter().skip(self.skip).take(self.limit.unwrap_or(usize::MAX));
        List { rows: rows.collect(), total, hidden: matching - total, warnings }
    }
}
