//! The bounds on everything that arrives from outside.

use ringmq_records::limits::MAX_PROPERTIES_BYTES;

/// A whole frame, length prefix included. RocketMQ's peers close the connection past this.
pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// A frame's header. The largest real one is the answer to a full batch, which lists every id.
pub const MAX_HEADER_BYTES: usize = 4 << 20;
/// Named fields in one header.
pub const MAX_FIELDS: usize = 128;
/// A remark that we write; a longer one is cut.
pub const MAX_REMARK_BYTES: usize = 4096;
/// Objects and arrays inside one another, in a header or a body.
pub const MAX_NESTING: usize = 32;
/// Values in one JSON body. A frame full of topics has under half as many.
pub const MAX_BODY_VALUES: usize = 2 << 20;
/// A JSON or compressed body, once its references are resolved or it is inflated.
pub const MAX_EXPANDED_BODY_BYTES: usize = 2 * MAX_FRAME_BYTES;
/// Messages in one batch.
pub const MAX_BATCH_ENTRIES: usize = 65_536;
/// RocketMQ's default for `maxMessageSize`: one body, or a whole batch.
pub const DEFAULT_MAX_MESSAGE_BYTES: usize = 4 << 20;

const _: () = {
    let longest_offset_id_and_comma = 57;
    let other_fields = 6 * MAX_PROPERTIES_BYTES + 4096;
    assert!(MAX_BATCH_ENTRIES * longest_offset_id_and_comma + other_fields <= MAX_HEADER_BYTES);
    assert!(MAX_HEADER_BYTES < 1 << 24, "its length is sent in 24 bits");
    assert!(MAX_HEADER_BYTES + DEFAULT_MAX_MESSAGE_BYTES < MAX_FRAME_BYTES);
};
