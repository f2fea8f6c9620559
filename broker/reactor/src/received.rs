//! Bytes from a socket, in a buffer that goes back to its pool on drop.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;

use crate::buffers::{Provided, RECEIVE_BUFFER_BYTES};

pub struct Received(Buffer);

enum Buffer {
    Provided(Provided),
    Plain { bytes: Vec<u8>, len: usize, spares: PlainBuffers },
}

impl From<Provided> for Received {
    fn from(provided: Provided) -> Self {
        Self(Buffer::Provided(provided))
    }
}

impl Deref for Received {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Buffer::Provided(provided) => provided,
            Buffer::Plain { bytes, len, .. } => &bytes[..*len],
        }
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        if let Buffer::Plain { bytes, spares, .. } = &mut self.0 {
            spares.0.borrow_mut().push(std::mem::take(bytes));
        }
    }
}

/// The pool of epoll's receive buffers. It keeps as many as have ever been held at once.
#[derive(Clone, Default)]
pub(crate) struct PlainBuffers(Rc<RefCell<Vec<Vec<u8>>>>);

impl PlainBuffers {
    /// Keeps as much of a buffer of `limit` bytes as `fill` says that it has filled.
    pub(crate) fn fill<E>(
        &self,
        limit: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<Received, E> {
        let spare = self.0.borrow_mut().pop();
        let mut bytes = spare.unwrap_or_else(|| vec![0; RECEIVE_BUFFER_BYTES]);
        let filled = fill(&mut bytes[..limit]);
        let len = *filled.as_ref().unwrap_or(&0);
        let received = Received(Buffer::Plain { bytes, len, spares: self.clone() });
        filled.map(|_| received)
    }
}
