//! SQL92 filters over a message's properties, with RocketMQ 5.5's grammar and results.
//!
//! Logic has three values, and only TRUE delivers. A property is read as the type of what it is
//! compared with; if it cannot be, the message is left out whatever the rest would say.
//!
//! Where RocketMQ's parser is at fault, this one differs. It refuses text after the end of the
//! expression, which RocketMQ drops without a word (`a LIKE 'x'` is just `a` there), and it
//! accepts `0.0` and `0L`. A double may be off in its last bit if it has over 19 significant
//! digits, or is subnormal and in hexadecimal.

mod error;
mod evaluate;
mod lexer;
mod number;
mod parser;
mod search;
#[cfg(test)]
mod tests;
mod tree;

pub use error::SqlError;
use tree::{NodeId, Tree};

pub const MAX_TEXT_BYTES: usize = 32 << 10;
/// Comparisons and other tests. A whole `IN` list is one.
pub const MAX_TERMS: usize = 2048;
/// Parentheses, `NOT` and signs inside one another.
pub const MAX_NESTING: usize = 32;
/// `CONTAINS` terms, each of which may read all of a message's properties again. One with a
/// string of over 64 bytes counts as four.
pub const MAX_SEARCHES: usize = 32;

/// A filter that is ready to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expression {
    tree: Tree,
    root: NodeId,
    fixed_cost: usize,
    cost_per_byte: usize,
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self, SqlError> {
        let (tree, root) = parser::parse(text)?;
        let (fixed_cost, cost_per_byte) = evaluate::costs(&tree);
        Ok(Self { tree, root, fixed_cost, cost_per_byte })
    }

    /// Whether a record with these property bytes is delivered. It allocates only if the
    /// expression names more than 16 properties.
    pub fn matches(&self, properties: &[u8]) -> bool {
        evaluate::is_true(&self.tree, self.root, properties)
    }

    /// A bound on the work of one [`Self::matches`], in steps of about a nanosecond.
    pub fn cost(&self, properties_len: usize) -> usize {
        self.fixed_cost.saturating_add(self.cost_per_byte.saturating_mul(properties_len))
    }
}
