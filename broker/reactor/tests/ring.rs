use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ringmq_reactor::{Arena, BLOCK_BYTES, Buffer, RECEIVE_BUFFERS, Waker, receive_into};
use ringmq_reactor::{Completion, DirectWriter, Features, File, FileRange, Outgoing, Ring, Socket};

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
    a_direct_write_replaces_what_is_cached,
    a_range_goes_from_memory_only_while_its_file_keeps_it,
    waiting_for_room_does_not_spin_once_the_peer_has_finished_sending,
    a_watched_socket_tells_of_new_bytes_and_of_its_end,
    a_batched_wait_sleeps_through_input_but_not_through_a_write,
    no_wake_up_is_missed,
);

fn ring(make: Make) -> Ring<u8> {
    make(Arc::new(Waker::new().unwrap()))
}

fn write(file: &Arc<File>, offset: u64, bytes: Buffer) -> ringmq_reactor::Write {
    ringmq_reactor::Write { file: Arc::clone(file), offset, bytes, durable: true, wakes: true }
}

fn buffer(bytes: &[u8]) -> Buffer {
    let mut buffer = Arena::for_direct_writes().take(bytes.len());
    buffer.copy_from_slice(bytes);
    buffer.freeze()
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
    ring.write(write(&file, 10, buffer(b"stored")), 2);
    assert!(matches!(next(&mut ring), (2, Completion::Written(Ok(6)))));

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

fn scratch_file(len: usize) -> Arc<File> {
    let file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    file.write_all_at(&vec![b'-'; len], 0).unwrap();
    Arc::new(File::mapped(file).unwrap())
}

fn a_direct_write_replaces_what_is_cached(make: Make) {
    DirectWriter::check(env!("CARGO_TARGET_TMPDIR").as_ref()).expect("target/ is on ext4 or XFS");
    let (mut ring, file) = (ring(make), scratch_file(3 * BLOCK_BYTES));
    let direct = DirectWriter::default().open(&file).unwrap();
    ring.write(write(&direct, BLOCK_BYTES as u64, buffer(&[b'x'; BLOCK_BYTES])), 1);
    assert!(matches!(next(&mut ring), (1, Completion::Written(Ok(BLOCK_BYTES)))));
    let middle = FileRange { file, offset: BLOCK_BYTES as u64, len: 1 };
    assert!(!middle.is_cached(1));
    let mut read = [0; BLOCK_BYTES + 2];
    middle.file.as_std().read_exact_at(&mut read, middle.offset - 1).unwrap();
    assert!(read == *[&b"-"[..], &[b'x'; BLOCK_BYTES], b"-"].concat());
}

fn a_range_goes_from_memory_only_while_its_file_keeps_it(make: Make) {
    let (mut ring, file) = (ring(make), scratch_file(100));
    let (mut client, socket) = connect(&mut ring);
    file.keep_in_memory(10, buffer(b"older"));
    file.keep_in_memory(15, buffer(b"newer"));
    let mut outgoing = Outgoing::default();
    for (offset, len) in [(11, 3), (15, 5), (14, 2), (9, 1)] {
        outgoing.push_file(FileRange { file: Arc::clone(&file), offset, len }, None);
    }
    (0..4).for_each(|index| _ = outgoing.pin(index));
    outgoing.unpin(1);
    file.forget(10);
    file.forget(15);
    ring.send(&socket, outgoing, 4, false, 1);
    assert!(matches!(next(&mut ring), (1, Completion::Sent { sent: Ok(11), .. })));
    let mut received = [0; 11];
    client.read_exact(&mut received).unwrap();
    assert_eq!(&received, b"---newer---");
}

fn waiting_for_room_does_not_spin_once_the_peer_has_finished_sending(make: Make) {
    let mut ring = ring(make);
    let (client, socket) = connect(&mut ring);
    client.shutdown(std::net::Shutdown::Write).unwrap();
    ring.watch_input(&socket, 1);
    let (began, mut wake_ups) = (Instant::now(), 0);
    while began.elapsed() < Duration::from_millis(200) {
        while (&*socket).write(&[0; 1 << 16]).is_ok() {}
        ring.await_writable(&socket, 2);
        let mut is_woken = false;
        while !is_woken && began.elapsed() < Duration::from_millis(200) {
            ring.wait(Some(Duration::from_millis(10)), || false).unwrap();
            is_woken = std::iter::from_fn(|| ring.complete()).any(|(tag, _)| tag == 2);
        }
        wake_ups += 1;
    }
    assert!(wake_ups < 50, "{wake_ups}");
}

fn a_watched_socket_tells_of_new_bytes_and_of_its_end(make: Make) {
    let mut ring = ring(make);
    let ((mut client, socket), mut got) = (connect(&mut ring), Vec::new());
    client.write_all(b"one").unwrap();
    let op = ring.watch_input(&socket, 1);
    assert!(matches!(next(&mut ring), (1, Completion::Readable { has_ended: false, more: true })));
    assert_eq!(receive_into(&socket, &mut got, 2).unwrap(), 2);
    ring.wait(Some(Duration::from_millis(5)), || false).unwrap();
    assert!(ring.complete().is_none(), "it tells of the same bytes once");

    client.write_all(b" two").unwrap();
    drop(client);
    while !matches!(next(&mut ring), (1, Completion::Readable { has_ended: true, more: true })) {}
    assert_eq!([100, 100].map(|limit| receive_into(&socket, &mut got, limit).unwrap()), [5, 0]);
    assert_eq!(got, b"one two");
    ring.cancel(op);
    while !matches!(next(&mut ring), (1, Completion::Readable { more: false, .. })) {}
}

fn a_batched_wait_sleeps_through_input_but_not_through_a_write(make: Make) {
    let (mut ring, file) = (ring(make), scratch_file(100));
    let (mut client, socket) = connect(&mut ring);
    ring.receive(&socket, 1);
    ring.wait(Some(Duration::ZERO), || true).unwrap();
    client.write_all(b"hello").unwrap();
    let (began, time) = (Instant::now(), Duration::from_millis(20));
    ring.wait_batched(time).unwrap();
    assert!(began.elapsed() >= time);
    assert!(matches!(ring.complete(), Some((1, Completion::Received { bytes: Ok(Some(_)), .. }))));

    let (began, for_ever) = (Instant::now(), Duration::from_secs(60));
    ring.write(write(&file, 0, buffer(b"stored")), 2);
    ring.wait_batched(for_ever).unwrap();
    assert!(began.elapsed() < for_ever);
    assert!(matches!(ring.complete(), Some((2, Completion::Written(Ok(6))))));
}

#[test]
fn a_file_system_that_is_not_known_to_take_direct_writes_is_refused() {
    let refusal = DirectWriter::check("/proc".as_ref()).unwrap_err();
    assert!(refusal.to_string().contains("neither ext4 nor XFS"));
}
