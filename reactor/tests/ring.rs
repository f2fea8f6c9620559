use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ringmq_reactor::{Completion, File, FileRange, Outgoing, Ring, Socket, Waker};

fn ring() -> Ring<u8> {
    Ring::new(Arc::new(Waker::new().unwrap())).unwrap()
}

fn next(ring: &mut Ring<u8>) -> (u8, Completion) {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        if let Some(completion) = ring.complete() {
            return completion;
        }
        assert!(Instant::now() < deadline, "nothing completed");
        ring.wait(Some(Duration::from_millis(100)), || false).unwrap();
    }
}

fn connect(ring: &mut Ring<u8>) -> (TcpStream, Socket) {
    let listener = Rc::new(TcpListener::bind("127.0.0.1:0").unwrap());
    ring.accept(&listener, 0);
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (0, Completion::Accepted { socket, more: true }) = next(ring) else { panic!() };
    (client, Rc::new(socket.unwrap()))
}

#[test]
fn receives_more_than_the_pool_holds_in_order() {
    let mut ring = ring();
    let (mut client, socket) = connect(&mut ring);
    let sent: Vec<u8> = (0..20_000_000u32).map(|n| (n % 251) as u8).collect();
    let expected = sent.clone();
    let writer = std::thread::spawn(move || client.write_all(&sent).unwrap());
    let mut got = Vec::new();
    ring.receive(&socket, 1);
    loop {
        let (1, Completion::Received { bytes, more }) = next(&mut ring) else { panic!() };
        match bytes {
            Ok(Some(bytes)) => got.extend_from_slice(&bytes),
            Ok(None) => break,
            Err(error) => assert_eq!(error.raw_os_error(), Some(libc::ENOBUFS)),
        }
        if !more {
            ring.receive(&socket, 1);
        }
    }
    writer.join().unwrap();
    assert!(got == expected);
}

#[test]
fn a_cancelled_receive_ends() {
    let mut ring = ring();
    let (_client, socket) = connect(&mut ring);
    let op = ring.receive(&socket, 1);
    ring.cancel(op);
    let (1, Completion::Received { bytes: Err(error), more: false }) = next(&mut ring) else {
        panic!()
    };
    assert_eq!(error.raw_os_error(), Some(libc::ECANCELED));
}

#[test]
fn gathers_memory_and_file_ranges() {
    let mut ring = ring();
    let (mut client, socket) = connect(&mut ring);
    let file = tempfile::tempfile().unwrap();
    file.set_len(4096).unwrap();
    let file = Arc::new(File::mapped(file).unwrap());
    ring.write(&file, 10, b"--stored".to_vec(), 2, true, 2);
    assert!(matches!(next(&mut ring), (2, Completion::Written { written: Ok(6), .. })));

    let range = FileRange { file, offset: 10, len: 6 };
    let mut outgoing = Outgoing::default();
    outgoing.push_bytes(|out| out.extend(b"<"));
    outgoing.push_file(range.clone(), None);
    outgoing.push_bytes(|out| out.extend(b">"));
    ring.send(&socket, outgoing, 3, false, 3);
    let (3, Completion::Sent { mut outgoing, sent }) = next(&mut ring) else { panic!() };
    assert_eq!(outgoing.advance(sent.unwrap()), 6);
    assert!(outgoing.is_empty());
    assert_eq!(FileRange { len: 4, ..range }.send_to(&*socket).unwrap(), 4);

    let mut got = [0; 12];
    client.read_exact(&mut got).unwrap();
    assert_eq!(&got, b"<stored>stor");
}

#[test]
fn tells_cached_pages_from_cold_ones() {
    let mut ring = ring();
    let file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    file.write_all_at(&[7; 1 << 20], 0).unwrap();
    file.sync_all().unwrap();
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    let range = FileRange { file: Arc::new(File::mapped(file).unwrap()), offset: 5000, len: 9000 };
    assert!(!range.is_cached(usize::MAX));

    ring.read(&range.file, range.offset, vec![0; 9000], 9000, 4);
    assert!(matches!(next(&mut ring), (4, Completion::Read { read: Ok(9000), .. })));
    assert!(range.is_cached(usize::MAX));
    let mut bytes = [0; 4];
    range.file.read_cached(&mut bytes, 5000).unwrap();
    assert_eq!(bytes, [7; 4]);
}

#[test]
fn no_wake_up_is_missed() {
    let waker = Arc::new(Waker::new().unwrap());
    let mut ring = Ring::<u8>::new(Arc::clone(&waker)).unwrap();
    let work = AtomicBool::new(false);
    let rounds = 2000;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..rounds {
                while work.swap(true, Ordering::Relaxed) {
                    std::thread::yield_now();
                }
                waker.wake();
            }
        });
        let mut seen = 0;
        while seen < rounds {
            let patience = Duration::from_secs(20);
            let began = Instant::now();
            ring.wait(Some(patience), || work.load(Ordering::Relaxed)).unwrap();
            assert!(began.elapsed() < patience, "slept through a wake-up");
            assert!(ring.complete().is_none());
            seen += u32::from(work.swap(false, Ordering::Relaxed));
        }
    });
}
