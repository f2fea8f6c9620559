//! A parsed expression. Its nodes and its strings each lie in one buffer.

use std::cmp::Ordering;

use super::number::Number;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NodeId(u32);

/// Numbers the distinct properties that an expression names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot(pub usize);

/// A string's position in the tree's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    start: u32,
    end: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Below,
    AtMost,
    AtLeast,
    Above,
}

impl Order {
    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Below => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::AtLeast => ordering.is_ge(),
            Self::Above => ordering.is_gt(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Anchor {
    Anywhere,
    Start,
    End,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Node {
    Null,
    Bool(bool),
    Number(Number),
    Text(Span),
    Property(Slot),
    Negative(NodeId),
    Not(NodeId),
    /// A whole chain of AND, which FALSE decides, or of OR, which TRUE does.
    Chain {
        decided_by: bool,
        parts: Vec<NodeId>,
    },
    IsNull(NodeId),
    Equal(NodeId, NodeId),
    Order(Order, NodeId, NodeId),
    Between {
        value: NodeId,
        low: NodeId,
        high: NodeId,
    },
    /// The strings are in the order of [`sort_key`].
    In(Slot, Vec<Span>),
    /// `negated` is no NOT: without a string to search, both forms are FALSE.
    Search {
        within: NodeId,
        anchor: Anchor,
        needle: Span,
        negated: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Tree {
    pub nodes: Vec<Node>,
    pub strings: Vec<u8>,
    /// In the order of [`sort_key`].
    pub names: Vec<(Span, Slot)>,
}

impl Tree {
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }

    pub fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    pub fn string(&self, span: Span) -> &[u8] {
        &self.strings[span.start as usize..span.end as usize]
    }

    /// Takes what stands between a string's quotes, where `''` is one quote.
    pub fn add_string(&mut self, mut text: &[u8]) -> Span {
        let start = self.strings.len() as u32;
        while let Some(quote) = memchr::memchr(b'\'', text) {
            self.strings.extend_from_slice(&text[..=quote]);
            text = &text[quote + 2..];
        }
        self.strings.extend_from_slice(text);
        Span { start, end: self.strings.len() as u32 }
    }
}

/// Length first, so that most steps of a search read no text.
pub(super) fn sort_key(text: &[u8]) -> (usize, &[u8]) {
    (text.len(), text)
}
