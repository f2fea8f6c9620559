//! Runs a tree against one message.
//!
//! The order of evaluation is RocketMQ's, and it shows: an unreadable property rejects the message
//! only if its term is reached.

use std::cell::OnceCell;
use std::cmp::Ordering;

use smallvec::SmallVec;

use super::number::{self, Number};
use super::search;
use super::tree::{Anchor, Node, NodeId, Order, Slot, Tree, sort_key};
use crate::properties;

/// A value could not be read as the type that it is compared with.
struct Unreadable;

/// `None` is SQL's unknown.
type Truth = Result<Option<bool>, Unreadable>;

/// A string, with the numbers read from it so far: many terms may ask for the same one.
#[derive(Default)]
struct Text<'a> {
    bytes: &'a [u8],
    long: OnceCell<Option<i64>>,
    double: OnceCell<Option<f64>>,
}

impl<'a> Text<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, ..Self::default() }
    }

    fn read_like(&self, model: Number) -> Result<Number, Unreadable> {
        let long = || *self.long.get_or_init(|| number::long(self.bytes));
        let read = match model {
            Number::Int(_) => long().and_then(|value| value.try_into().ok()).map(Number::Int),
            Number::Long(_) => long().map(Number::Long),
            Number::Double(_) => {
                self.double.get_or_init(|| number::double(self.bytes)).map(Number::Double)
            }
        };
        read.ok_or(Unreadable)
    }
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Literal(&'a [u8]),
    Property(&'a Text<'a>),
}

impl<'a> Value<'a> {
    fn bytes(self) -> Option<&'a [u8]> {
        match self {
            Self::Literal(bytes) | Self::Property(&Text { bytes, .. }) => Some(bytes),
            _ => None,
        }
    }

    fn read_like(self, model: Number) -> Result<Number, Unreadable> {
        match self {
            Self::Number(number) => Ok(number),
            Self::Literal(bytes) => Text::new(bytes).read_like(model),
            Self::Property(text) => text.read_like(model),
            Self::Null | Self::Bool(_) => Err(Unreadable),
        }
    }
}

struct Message<'a> {
    tree: &'a Tree,
    /// By slot. One that the message lacks is empty, which no stored value is.
    properties: &'a [Text<'a>],
}

pub(super) fn is_true(tree: &Tree, root: NodeId, stored: &[u8]) -> bool {
    let mut found: SmallVec<[Text<'_>; 16]> = SmallVec::new();
    found.resize_with(tree.names.len(), Text::default);
    for (name, value) in properties::iter(stored) {
        let key = sort_key(name);
        if let Ok(index) = tree.names.binary_search_by_key(&key, |n| sort_key(tree.string(n.0))) {
            found[tree.names[index].1.0].bytes = value;
        }
    }
    matches!(Message { tree, properties: &found }.truth(root), Ok(Some(true)))
}

/// The most work that [`is_true`] does for any message, and for each byte of its properties.
pub(super) fn costs(tree: &Tree) -> (usize, usize) {
    const STEP: usize = 16;
    let search_steps = |items: usize| (usize::BITS - items.leading_zeros()) as usize;
    let is_property = |id: &NodeId| matches!(tree.node(*id), Node::Property(_));
    let mut fixed = STEP * (tree.nodes.len() + tree.names.len()) + tree.strings.len();
    // The pass itself, finding each name, and reading values as numbers.
    let mut per_byte = 4 + 2 * search_steps(tree.names.len());
    let mut whole_comparisons: usize = 0;
    for node in &tree.nodes {
        match node {
            Node::In(_, strings) => fixed += STEP * search_steps(strings.len()),
            Node::Search { anchor: Anchor::Anywhere, .. } => per_byte += 5,
            Node::Equal(a, b) if is_property(a) && is_property(b) => whole_comparisons += 1,
            // A string literal may be read as a number, and that is not remembered.
            Node::Equal(a, b) if !is_property(a) && !is_property(b) => fixed += 8 * STEP,
            _ => {}
        }
    }
    (fixed, per_byte + whole_comparisons.div_ceil(STEP))
}

impl<'a> Message<'a> {
    fn property(&self, slot: Slot) -> Option<&'a Text<'a>> {
        Some(&self.properties[slot.0]).filter(|text| !text.bytes.is_empty())
    }

    fn value(&self, id: NodeId) -> Result<Value<'a>, Unreadable> {
        Ok(match *self.tree.node(id) {
            Node::Number(number) => Value::Number(number),
            Node::Text(span) => Value::Literal(self.tree.string(span)),
            Node::Property(slot) => self.property(slot).map_or(Value::Null, Value::Property),
            // A property is a string, so its negative is unknown.
            Node::Negative(inner) => match self.value(inner)? {
                Value::Number(number) => Value::Number(number.negated()),
                _ => Value::Null,
            },
            _ => self.truth(id)?.map_or(Value::Null, Value::Bool),
        })
    }

    fn truth(&self, id: NodeId) -> Truth {
        Ok(match *self.tree.node(id) {
            Node::Null | Node::Number(_) | Node::Text(_) | Node::Negative(_) => None,
            Node::Bool(value) => Some(value),
            // Even one that reads "true".
            Node::Property(slot) => self.property(slot).map(|_| false),
            Node::Not(inner) => self.truth(inner)?.map(|value| !value),
            Node::Chain { decided_by, ref parts } => {
                chain(decided_by, parts.iter().map(|part| self.truth(*part)))?
            }
            Node::IsNull(inner) => Some(matches!(self.value(inner)?, Value::Null)),
            Node::Equal(left, right) => equal(self.value(left)?, self.value(right)?)?,
            Node::Order(order, left, right) => self.order(self.value(left)?, order, right)?,
            Node::Between { value, low, high } => {
                let value = self.value(value)?;
                let bounds = [(Order::AtLeast, low), (Order::AtMost, high)].into_iter();
                chain(false, bounds.map(|(order, bound)| self.order(value, order, bound)))?
            }
            Node::In(slot, ref strings) => self.property(slot).map(|text| {
                let key = sort_key(text.bytes);
                strings.binary_search_by_key(&key, |s| sort_key(self.tree.string(*s))).is_ok()
            }),
            Node::Search { within, anchor, needle, negated } => {
                let needle = self.tree.string(needle);
                let text = if needle.is_empty() { None } else { self.value(within)?.bytes() };
                Some(text.is_some_and(|text| search::finds(text, anchor, needle) != negated))
            }
        })
    }

    fn order(&self, left: Value<'a>, order: Order, right: NodeId) -> Truth {
        if let Value::Null = left {
            return Ok(None);
        }
        match self.value(right)? {
            Value::Null => Ok(None),
            right => Ok(Some(order.holds(compare(left, right)?))),
        }
    }
}

fn chain(decided_by: bool, parts: impl Iterator<Item = Truth>) -> Truth {
    let mut undecided = Some(!decided_by);
    for part in parts {
        match part? {
            Some(value) if value == decided_by => return Ok(Some(value)),
            Some(_) => {}
            None => undecided = None,
        }
    }
    Ok(undecided)
}

/// RocketMQ's `=`, which is not symmetric for unknowns or for truth values.
fn equal(left: Value<'_>, right: Value<'_>) -> Truth {
    Ok(Some(match (left, right) {
        (Value::Null, Value::Null) => true,
        (Value::Null, _) => return Ok(None),
        (_, Value::Null) => false,
        (Value::Bool(left), Value::Bool(right)) => left == right,
        (Value::Bool(_), Value::Number(_)) | (Value::Number(_), Value::Bool(_)) => false,
        (Value::Bool(_), _) => return Err(Unreadable),
        (_, Value::Bool(right)) => {
            left.bytes().is_some_and(|text| text.eq_ignore_ascii_case(b"true")) == right
        }
        (Value::Number(_), _) | (_, Value::Number(_)) => compare(left, right)?.is_eq(),
        _ => left.bytes() == right.bytes(),
    }))
}

/// A string is read as the type of the number that it meets, and two strings as doubles.
fn compare(left: Value<'_>, right: Value<'_>) -> Result<Ordering, Unreadable> {
    let model = match (left, right) {
        (Value::Number(number), _) | (_, Value::Number(number)) => number,
        _ => Number::Double(0.0),
    };
    Ok(left.read_like(model)?.compare(right.read_like(model)?))
}
