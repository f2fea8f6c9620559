//! The grammar, loosest first: OR; AND; `=`, `<>` and IS; the other comparisons; signs and NOT.
//!
//! So NOT binds tighter than in SQL: `NOT a = 1` is `(NOT a) = 1`.

use std::collections::BTreeMap;

use super::error::{Cause, SqlError};
use super::lexer::{Lexer, Token};
use super::tree::{Anchor, Node, NodeId, Slot, Span, Tree, sort_key};
use super::{MAX_NESTING, MAX_SEARCHES, MAX_TERMS, MAX_TEXT_BYTES, search};

/// Bounds evaluation's recursion, which `a = b = c ...` deepens without any parentheses.
/// Each level of nesting has room for OR, AND and two negated comparisons.
const MAX_HEIGHT: usize = 6 * (MAX_NESTING + 1);

type Parsed<T = Part> = Result<T, SqlError>;

/// A finished piece of the expression.
#[derive(Clone, Copy)]
struct Part {
    id: NodeId,
    /// Where its text starts.
    at: usize,
    height: usize,
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    tree: Tree,
    slots: BTreeMap<(usize, &'a [u8]), Slot>,
    nesting: usize,
    terms: usize,
    searches: usize,
}

pub(super) fn parse(text: &str) -> Parsed<(Tree, NodeId)> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(SqlError::new(text, MAX_TEXT_BYTES, Cause::TooLong));
    }
    let (lexer, tree, slots) = (Lexer::new(text)?, Tree::default(), BTreeMap::new());
    let mut parser = Parser { lexer, tree, slots, nesting: 0, terms: 0, searches: 0 };
    let root = parser.any()?;
    if !parser.lexer.is_finished() {
        return Err(parser.lexer.unexpected("a comparison, AND, OR or the end"));
    }
    parser.check_condition(root)?;
    let Parser { mut tree, slots, .. } = parser;
    tree.names = slots.into_iter().map(|((_, name), slot)| (tree.add_string(name), slot)).collect();
    Ok((tree, root.id))
}

impl Parser<'_> {
    fn any(&mut self) -> Parsed {
        self.chain(Token::Or, |parser| parser.chain(Token::And, Self::equality))
    }

    fn chain(&mut self, joint: Token, next: fn(&mut Self) -> Parsed) -> Parsed {
        let first = next(self)?;
        if self.lexer.token != joint {
            return Ok(first);
        }
        let mut parts = vec![first];
        while self.lexer.take(joint)? {
            parts.push(next(self)?);
        }
        let ids = parts.iter().map(|part| self.check_condition(*part).map(|()| part.id));
        let ids = ids.collect::<Parsed<_>>()?;
        self.branch(Node::Chain { decided_by: joint == Token::Or, parts: ids }, &parts)
    }

    fn equality(&mut self) -> Parsed {
        let mut left = self.comparison()?;
        while let operator @ (Token::Equal | Token::NotEqual | Token::Is) = self.lexer.token {
            self.count_term()?;
            self.lexer.advance()?;
            left = if operator == Token::Is {
                let negated = self.lexer.take(Token::Not)?;
                self.lexer.expect(Token::Null, "NULL, as in IS NULL or IS NOT NULL")?;
                self.negate_if(negated, Node::IsNull(left.id), &[left])?
            } else {
                let right = self.comparison()?;
                self.check_equatable(left, right)?;
                let negated = operator == Token::NotEqual;
                self.negate_if(negated, Node::Equal(left.id, right.id), &[left, right])?
            };
        }
        Ok(left)
    }

    fn comparison(&mut self) -> Parsed {
        let mut left = self.unary()?;
        loop {
            let negated = self.lexer.take(Token::Not)?;
            left = match self.lexer.token {
                Token::Between => self.between(left, negated)?,
                Token::In => self.list(left, negated)?,
                Token::Search(anchor) => self.search(left, anchor, negated)?,
                _ if negated => {
                    let expected = "BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH";
                    return Err(self.lexer.unexpected(expected));
                }
                Token::Order(order) => {
                    self.check_ordered(left)?;
                    let right = self.bound()?;
                    self.branch(Node::Order(order, left.id, right.id), &[left, right])?
                }
                _ => return Ok(left),
            };
            self.count_term()?;
        }
    }

    /// The operand after the current token, which must have an order.
    fn bound(&mut self) -> Parsed {
        self.lexer.advance()?;
        let bound = self.unary()?;
        self.check_ordered(bound).map(|()| bound)
    }

    fn between(&mut self, value: Part, negated: bool) -> Parsed {
        self.check_ordered(value)?;
        let low = self.bound()?;
        if self.lexer.token != Token::And {
            return Err(self.lexer.unexpected("AND and the upper bound"));
        }
        let high = self.bound()?;
        if let (Node::Number(from), Node::Number(to)) = (self.node(low), self.node(high))
            && !negated
            && from.compare(*to).is_gt()
        {
            return Err(self.lexer.error(low.at, Cause::ReversedBounds));
        }
        let node = Node::Between { value: value.id, low: low.id, high: high.id };
        self.negate_if(negated, node, &[value, low, high])
    }

    fn list(&mut self, left: Part, negated: bool) -> Parsed {
        let &Node::Property(slot) = self.node(left) else {
            return Err(self.lexer.error(left.at, Cause::InWithoutProperty));
        };
        self.lexer.advance()?;
        self.lexer.expect(Token::Open, "a list in parentheses, as in IN ('x', 'y')")?;
        let mut strings = vec![self.string()?];
        while self.lexer.take(Token::Comma)? {
            strings.push(self.string()?);
        }
        self.lexer.expect(Token::Close, "a comma or )")?;
        strings.sort_unstable_by_key(|span| sort_key(self.tree.string(*span)));
        self.negate_if(negated, Node::In(slot, strings), &[left])
    }

    fn search(&mut self, within: Part, anchor: Anchor, negated: bool) -> Parsed {
        self.lexer.advance()?;
        let needle = self.string()?;
        self.searches += search::weight(anchor, self.tree.string(needle));
        self.require(self.searches <= MAX_SEARCHES, within.at, Cause::TooManySearches)?;
        self.branch(Node::Search { within: within.id, anchor, needle, negated }, &[within])
    }

    fn unary(&mut self) -> Parsed {
        let (token, at) = (self.lexer.token, self.lexer.start);
        if !matches!(token, Token::Open | Token::Not | Token::Plus | Token::Minus) {
            return self.leaf();
        }
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err(self.lexer.error(at, Cause::TooDeep));
        }
        self.lexer.advance()?;
        let mut inner = if token == Token::Open { self.any()? } else { self.unary()? };
        match token {
            Token::Open => self.lexer.expect(Token::Close, "a comparison, AND, OR or )")?,
            Token::Minus => inner = self.branch(Node::Negative(inner.id), &[inner])?,
            Token::Not => {
                self.check_condition(inner)?;
                inner = self.branch(Node::Not(inner.id), &[inner])?;
            }
            _ => {}
        }
        self.nesting -= 1;
        Ok(Part { at, ..inner })
    }

    fn leaf(&mut self) -> Parsed {
        let at = self.lexer.start;
        let node = match self.lexer.token {
            Token::Null => Node::Null,
            Token::Bool(value) => Node::Bool(value),
            Token::Number(value) => Node::Number(value),
            Token::Text => Node::Text(self.keep_string()),
            Token::Name => {
                let (name, next) = (self.lexer.spelling().as_bytes(), Slot(self.slots.len()));
                Node::Property(*self.slots.entry(sort_key(name)).or_insert(next))
            }
            _ => return Err(self.lexer.unexpected("a property's name, a value or (")),
        };
        self.lexer.advance()?;
        Ok(Part { id: self.tree.add(node), at, height: 0 })
    }

    fn string(&mut self) -> Parsed<Span> {
        if self.lexer.token != Token::Text {
            return Err(self.lexer.unexpected("a string in single quotes"));
        }
        let span = self.keep_string();
        self.lexer.advance().map(|()| span)
    }

    fn keep_string(&mut self) -> Span {
        let quoted = self.lexer.spelling().as_bytes();
        self.tree.add_string(&quoted[1..quoted.len() - 1])
    }

    fn node(&self, part: Part) -> &Node {
        self.tree.node(part.id)
    }

    fn branch(&mut self, node: Node, children: &[Part]) -> Parsed {
        let at = children[0].at;
        let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
        if height > MAX_HEIGHT {
            return Err(self.lexer.error(at, Cause::TooDeep));
        }
        Ok(Part { id: self.tree.add(node), at, height })
    }

    fn negate_if(&mut self, negated: bool, node: Node, children: &[Part]) -> Parsed {
        let part = self.branch(node, children)?;
        if negated { self.branch(Node::Not(part.id), &[part]) } else { Ok(part) }
    }

    fn count_term(&mut self) -> Parsed<()> {
        self.terms += 1;
        self.require(self.terms <= MAX_TERMS, self.lexer.start, Cause::TooManyTerms)
    }

    fn check_condition(&self, part: Part) -> Parsed<()> {
        let value = matches!(self.node(part), Node::Number(_) | Node::Text(_) | Node::Negative(_));
        self.require(!value, part.at, Cause::NotACondition)
    }

    fn check_ordered(&self, part: Part) -> Parsed<()> {
        let node = self.node(part);
        let ordered = matches!(node, Node::Number(_) | Node::Property(_) | Node::Negative(_));
        self.require(ordered, part.at, Cause::NoOrder)
    }

    fn check_equatable(&self, left: Part, right: Part) -> Parsed<()> {
        let cause = match (self.node(left), self.node(right)) {
            (Node::Null, _) | (_, Node::Null) => Cause::EqualsNull,
            (Node::Bool(_), Node::Number(_) | Node::Text(_)) => Cause::MixedConstants,
            _ => return Ok(()),
        };
        Err(self.lexer.error(left.at, cause))
    }

    fn require(&self, holds: bool, at: usize, cause: Cause) -> Parsed<()> {
        if holds { Ok(()) } else { Err(self.lexer.error(at, cause)) }
    }
}
