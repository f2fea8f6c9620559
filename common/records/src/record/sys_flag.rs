//! The bits of a message's system flag.

pub const COMPRESSED: i32 = 1;
pub const MULTI_TAGS: i32 = 1 << 1;
pub const TRANSACTION_MASK: i32 = 3 << 2;
pub const TRANSACTION_PREPARED: i32 = 1 << 2;
pub const TRANSACTION_COMMIT: i32 = 2 << 2;
pub const TRANSACTION_ROLLBACK: i32 = 3 << 2;
pub const BORN_HOST_V6: i32 = 1 << 4;
pub const STORE_HOST_V6: i32 = 1 << 5;
pub const HOSTS_MASK: i32 = BORN_HOST_V6 | STORE_HOST_V6;
/// Which algorithm [`COMPRESSED`] means. Clients that predate these bits leave 0, for zlib.
pub const COMPRESSION_MASK: i32 = 7 << 8;
pub const COMPRESSION_LZ4: i32 = 1 << 8;
pub const COMPRESSION_ZSTD: i32 = 2 << 8;
pub const COMPRESSION_ZLIB: i32 = 3 << 8;
