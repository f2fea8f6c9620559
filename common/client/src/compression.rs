//! Undoes a producer's compression of a body.

use std::borrow::Cow;

use ringmq_records::compression::{Codec, Inflater};
use ringmq_records::limits::MAX_INFLATED_BYTES;

use crate::error::{Error, Result};

pub(crate) fn decompress(sys_flag: i32, body: &[u8]) -> Result<Cow<'_, [u8]>> {
    let plain = Codec::of_body(sys_flag).and_then(|codec| match codec {
        Some(codec) => {
            Ok(Inflater::default().inflate(codec, body, MAX_INFLATED_BYTES)?.to_vec().into())
        }
        None => Ok(body.into()),
    });
    plain.map_err(|error| Error::Decompress(error.to_string()))
}
