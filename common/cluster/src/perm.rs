//! The bits of a topic's or a broker's permission.

/// Topics may be created from this one.
pub const INHERIT: u32 = 1;
pub const WRITE: u32 = 2;
pub const READ: u32 = 4;
pub const READ_WRITE: u32 = READ | WRITE;
pub const ALL: u32 = READ_WRITE | INHERIT;

pub const fn is_inheritable(perm: u32) -> bool {
    perm & INHERIT != 0
}

pub const fn is_writable(perm: u32) -> bool {
    perm & WRITE != 0
}

pub const fn is_readable(perm: u32) -> bool {
    perm & READ != 0
}
