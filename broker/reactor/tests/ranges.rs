//! Checking and sending many ranges of a file together.

use std::io::{ErrorKind, Read};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringmq_reactor::{File, FileRange, Outgoing, Pipe, ResidencyCheck};

fn file_of(bytes: &[u8]) -> Arc<File> {
    let file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    file.write_all_at(bytes, 0).unwrap();
    file.sync_all().unwrap();
    Arc::new(File::mapped(file).unwrap())
}

/// A slow reader's connection, and what it has yet to be sent.
struct Transfer {
    server: TcpStream,
    client: TcpStream,
    outgoing: Outgoing,
    expected: Vec<u8>,
    received: Vec<u8>,
}

impl Transfer {
    /// Of every other run of `len` bytes, from the one at `first`.
    fn new(file: &Arc<File>, bytes: &[u8], first: usize, len: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, _) = listener.accept().unwrap();
        rustix::net::sockopt::set_socket_send_buffer_size(&server, 64 << 10).unwrap();
        server.set_nonblocking(true).unwrap();
        client.set_nonblocking(true).unwrap();
        let (mut outgoing, mut expected) = (Outgoing::default(), Vec::new());
        for at in (first..bytes.len() - len).step_by(2 * len) {
            outgoing.push_file(FileRange { file: Arc::clone(file), offset: at as u64, len }, None);
            expected.extend(&bytes[at..at + len]);
        }
        Self { server, client, outgoing, expected, received: Vec::new() }
    }

    /// Sends and reads a little. Returns whether the socket was full.
    fn step(&mut self, pipe: &mut Pipe) -> bool {
        let ranges = self.outgoing.pieces().iter().filter_map(|it| it.range());
        let sent = pipe.send(ranges, &self.server).map_err(|error| error.kind());
        assert!(matches!(sent, Ok(_) | Err(ErrorKind::WouldBlock)), "{sent:?}");
        self.outgoing.advance(sent.unwrap_or(0));
        let _ = (&self.client).take(20_000).read_to_end(&mut self.received);
        sent.is_err()
    }
}

#[test]
fn what_a_full_socket_leaves_in_the_pipe_reaches_no_other() {
    let bytes = Vec::from_iter((0..1_500_000_u32).flat_map(u32::to_be_bytes));
    let (file, mut pipe) = (file_of(&bytes), Pipe::new().unwrap());
    let mut transfers =
        [(0, 16_001), (77, 9_000)].map(|(first, len)| Transfer::new(&file, &bytes, first, len));
    let (deadline, mut refusals) = (Instant::now() + Duration::from_secs(60), 0);
    while transfers.iter().any(|it| it.received.len() < it.expected.len()) {
        assert!(Instant::now() < deadline);
        refusals += transfers.iter_mut().map(|it| usize::from(it.step(&mut pipe))).sum::<usize>();
    }
    assert!(refusals > 0 && transfers.iter().all(|it| it.received == it.expected));
}

#[test]
fn no_range_with_a_missing_page_counts_as_cached_and_none_does_for_long() {
    const MIB: u64 = 1 << 20;
    let files = [(); 2].map(|()| file_of(&vec![7; 8 * MIB as usize]));
    files[1].evict(4 * MIB..6 * MIB);
    let (mut outgoing, now) = (Outgoing::default(), Instant::now());
    // As a fetch has them: partition by partition, each from all over the log.
    for (partition, file) in (0..4).zip(files.iter().cycle()) {
        outgoing.push_bytes(|out| out.extend(b"header"));
        for offset in (partition * 16_000..7 * MIB).step_by(64_000) {
            outgoing.push_file(FileRange { file: Arc::clone(file), offset, len: 16_000 }, None);
        }
    }
    ResidencyCheck::default().run(&mut outgoing, 0, usize::MAX, now);
    let mut cached = 0;
    for (piece, range) in outgoing.pieces().iter().filter_map(|it| Some((it, it.range()?))) {
        let is_missing = Arc::ptr_eq(&range.file, &files[1])
            && (4 * MIB - 15_999..6 * MIB).contains(&range.offset);
        // The machine may drop other pages at any time.
        assert!(piece.unchecked(now).is_none() || !range.is_cached(range.len));
        assert!(!is_missing || piece.unchecked(now).is_some());
        assert!(piece.unchecked(now + Duration::from_secs(1)).is_some());
        cached += usize::from(piece.unchecked(now).is_none());
    }
    assert!(cached > outgoing.pieces().len() / 2, "{cached}");
}
