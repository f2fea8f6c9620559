use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ringmq_reactor::{Completion, DirectWriter, Features, File, FileRange, Outgoing, Ring, Socket};
use ringmq_reactor::{RECEIVE_BUFFERS, Waker};

type Make = fn(Arc<Waker>) -> Ring<u8>;

macro_rules! on_every_backend {
    ($($test:ident),* $(,)?) => {
        on_every_backend!(uring, |waker| Ring::uring(waker, 1, Features::ALL).unwrap(); $($test)*);
        on_every_backend!(bare_uring, |waker| {
            let none = Features { deferred_task_work: false, multishot_receive: false };
            // So many that each gets the smallest size.
            Ring::uring(waker, usize::MAX, none).unwrap()
        }; $($test)*);
        on_every_backend!(epoll, |waker| Ring::epoll(waker).unwrap(); $($test)*);
    };
    ($backend:ident, $make:expr; $($test:ident)*) => {
        mod $backend {
            use super::*;
            $(#[test] fn $test() { super::$test($make); })*
        }
    };
}

on_every_backend!(
    receives_more_than_the_pool_holds_in_order,
    a_cancelled_receive_ends,
    a_socket_can_wait_for_input_and_for_room_at_once,
    a_turn_brings_a_bounded_amount_and_starves_nobody,
    gathers_memory_and_file_ranges,
    tells_cached_pages_from_cold_ones,
    direct_appends_of_any_length_read_back,
    no_wake_up_is_missed,
);

fn ring(make: Make) -> Ring<u8> {
    make(Arc::new(Waker::new().unwrap()))
}

fn write(file: &Arc<File>, offset: u64, buffer: Vec<u8>, skip: usize) -> ringmq_reactor::Write {
    ringmq_reactor::Write { file: Arc::clone(file), offset, buffer, skip, durable: skip > 0 }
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

fn receives_more_than_the_pool_holds_in_order(make: Make) {
    let mut ring = ring(make);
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

fn a_cancelled_receive_ends(make: Make) {
    let mut ring = ring(make);
    let (_client, socket) = connect(&mut ring);
    let op = ring.receive(&socket, 1);
    ring.cancel(op);
    let (1, Completion::Received { bytes: Err(error), more: false }) = next(&mut ring) else {
        panic!()
    };
    assert_eq!(error.raw_os_error(), Some(libc::ECANCELED));
}

fn gathers_memory_and_file_ranges(make: Make) {
    let mut ring = ring(make);
    let (mut client, socket) = connect(&mut ring);
    let file = tempfile::tempfile().unwrap();
    file.set_len(4096).unwrap();
    let file = Arc::new(File::mapped(file).unwrap());
    ring.write(write(&file, 10, b"--stored".to_vec(), 2), 2);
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

fn tells_cached_pages_from_cold_ones(make: Make) {
    let mut ring = ring(make);
    let file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    file.write_all_at(&[7; 1 << 20], 0).unwrap();
    file.sync_all().unwrap();
    let range = FileRange { file: Arc::new(File::mapped(file).unwrap()), offset: 5000, len: 9000 };
    assert!(range.is_cached(usize::MAX));
    range.file.evict(0..1 << 20);
    assert!(!range.is_cached(usize::MAX));

    ring.read(&range.file, range.offset, vec![0; 9000], 9000, 4);
    assert!(matches!(next(&mut ring), (4, Completion::Read { read: Ok(9000), .. })));
    assert!(range.is_cached(usize::MAX));
    let mut bytes = [0; 4];
    range.file.read_cached(&mut bytes, 5000).unwrap();
    assert_eq!(bytes, [7; 4]);
}

fn no_wake_up_is_missed(make: Make) {
    let waker = Arc::new(Waker::new().unwrap());
    let mut ring = make(Arc::clone(&waker));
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
        let mut seen = 0_u32;
        while seen < rounds {
            let timeout = Duration::from_secs(20);
            let began = Instant::now();
            let spin = Duration::from_micros(u64::from(seen) % 3 * 10);
            ring.spin_and_wait(spin, Some(timeout), || work.load(Ordering::Relaxed)).unwrap();
            assert!(began.elapsed() < timeout, "slept through a wake-up");
            assert!(ring.complete().is_none());
            seen += u32::from(work.swap(false, Ordering::Relaxed));
        }
    });
}

fn a_socket_can_wait_for_input_and_for_room_at_once(make: Make) {
    let mut ring = ring(make);
    let (mut client, socket) = connect(&mut ring);
    let mut unread = 0;
    while let Ok(sent) = (&*socket).write(&[0; 1 << 16]) {
        unread += sent;
    }
    ring.receive_once(&socket, 3, 1);
    ring.await_writable(&socket, 2);
    client.write_all(b"hello").unwrap();
    client.read_exact(&mut vec![0; unread]).unwrap();
    let mut both = [next(&mut ring), next(&mut ring)];
    both.sort_by_key(|(tag, _)| *tag);
    let [(1, Completion::Received { bytes, more: false }), (2, Completion::Writable)] = both else {
        panic!()
    };
    assert_eq!(&*bytes.unwrap().unwrap(), b"hel");
}

fn a_turn_brings_a_bounded_amount_and_starves_nobody(make: Make) {
    let mut ring = ring(make);
    let mut pairs = Vec::from_iter((0..200).map(|_| connect(&mut ring)));
    for (tag, (client, socket)) in (1..).zip(&mut pairs) {
        client.write_all(&[tag; 40_000]).unwrap();
        ring.receive(socket, tag);
    }
    let (mut got, deadline) = ([0; 200], Instant::now() + Duration::from_secs(30));
    while got != [40_000; 200] {
        assert!(Instant::now() < deadline, "{got:?}");
        ring.wait(Some(Duration::from_millis(100)), || false).unwrap();
        let mut turn = Vec::new();
        for (tag, completion) in Vec::from_iter(std::iter::from_fn(|| ring.complete())) {
            let (Completion::Received { bytes, more }, at) = (completion, usize::from(tag) - 1)
            else {
                panic!()
            };
            if let Ok(Some(bytes)) = bytes {
                assert!(bytes.iter().all(|&byte| byte == tag));
                got[at] += bytes.len();
                turn.push(bytes);
            }
            if !more {
                ring.receive(&pairs[at].1, tag);
            }
        }
        assert!(turn.len() <= RECEIVE_BUFFERS);
    }
}

fn direct_appends_of_any_length_read_back(make: Make) {
    const LEN: usize = 300_001;
    let (mut ring, folder) = (ring(make), env!("CARGO_TARGET_TMPDIR"));
    DirectWriter::check(folder.as_ref()).expect("target/ is on ext4 or XFS");
    let mut writer = DirectWriter::default();
    for start in [0, 1000] {
        let file = tempfile::tempfile_in(folder).unwrap();
        file.set_len(LEN as u64).unwrap();
        let mut expected = vec![9; start];
        file.write_all_at(&expected, 0).unwrap();
        let (file, mut kinds) = (Arc::new(File::mapped(file).unwrap()), Vec::new());
        for (n, len) in [1, 4095, 4096, 7, 70_000, 300, 8192].into_iter().cycle().enumerate() {
            let (len, skip) = (len.min(LEN - expected.len()), n % 2);
            if len == 0 {
                break;
            }
            let bytes = Vec::from_iter((0..skip + len).map(|at| (n + at % 250) as u8));
            ring.write(writer.prepare(write(&file, expected.len() as u64, bytes.clone(), skip)), 1);
            kinds.push(writer.is_direct());
            let (1, Completion::Written { buffer, written }) = next(&mut ring) else { panic!() };
            let (buffer, written) = writer.finish(buffer, written);
            assert!(buffer == bytes && written.unwrap() == len);
            expected.extend(&bytes[skip..]);
            let mut read = vec![0; LEN];
            file.as_std().read_exact_at(&mut read, 0).unwrap();
            let (stored, rest) = read.split_at(expected.len());
            assert!(stored == expected && rest.iter().all(|&byte| byte == 0), "write {n}");
        }
        assert_eq!(file.as_std().metadata().unwrap().len(), LEN as u64);
        // The last has no room for padding, and the first two may not know their block's start.
        let buffered = kinds.iter().filter(|is_direct| !**is_direct).count();
        assert_eq!(buffered, if start == 0 { 1 } else { 3 }, "{kinds:?}");
    }
}

#[test]
fn a_file_system_that_is_not_known_to_take_direct_writes_is_refused() {
    let refusal = DirectWriter::check("/proc".as_ref()).unwrap_err();
    assert!(refusal.to_string().contains("neither ext4 nor XFS"));
}
