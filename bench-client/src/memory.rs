//! Keeping a virtual machine's free memory with the machine.
//!
//! A guest with a balloon gives each free block of 2 MiB back to its host within seconds. The next
//! touch of such a page costs more than all the rest of a broker's work, whichever broker it is.
//! With one page of every block held, no block is ever free as a whole.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, pipe, splice};

const STRIDE: usize = 1 << 20;
/// The most that any user may ask for by default.
const PIPE_BYTES: usize = 1 << 20;

/// The pages stay held until this is dropped. They are in pipes, from which compaction cannot
/// move them.
pub struct HeldMemory {
    _pipes: Vec<(OwnedFd, OwnedFd)>,
}

/// Touches so many MiB, and frees all but a page of each.
pub fn hold_memory(mib: usize) -> io::Result<HeldMemory> {
    let mut file = File::from(memfd_create("ringmq-bench", MemfdFlags::CLOEXEC)?);
    let (filler, mut pipes) = (vec![1; STRIDE], Vec::new());
    for stride in 0..mib {
        if stride % (PIPE_BYTES / rustix::param::page_size()) == 0 {
            let (reader, writer) = pipe()?;
            fcntl_setpipe_size(&writer, PIPE_BYTES)?;
            pipes.push((reader, writer));
        }
        file.write_all(&filler)?;
        let (mut offset, (_, writer)) = ((stride * STRIDE) as u64, &pipes[pipes.len() - 1]);
        splice(&file, Some(&mut offset), writer, None, 1, SpliceFlags::NONBLOCK)?;
    }
    Ok(HeldMemory { _pipes: pipes })
}
