//! Counting the data threads' heap allocations, with a broker inside this process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use ringmq_config::{BrokerConfig, Overrides};
use ringmq_harness::cores;
use ringmq_records::batch::Sequence;
use ringmq_remoting::Command;
use ringmq_remoting::code::request::UPDATE_CONSUMER_OFFSET;
use ringmq_remoting::code::response::SUCCESS;
use tokio::sync::oneshot;

use crate::client::{Client, KafkaBroker};
use crate::probe::Threads;
use crate::records::{self, FETCH, FOR_EVER, PRODUCE};
use crate::wire::{Wire, about, long_poll, property, pull, send, send_batch};

const CONNECTIONS: usize = 100;
const QUEUES: i32 = 4;
const ROUNDS: usize = 50;
const NEXT_TO_NOTHING: f64 = 0.01;

static WATCHED: [AtomicI32; 3] = [const { AtomicI32::new(0) }; 3];
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
thread_local!(static THREAD_ID: Cell<i32> = const { Cell::new(0) });

/// Its name, its connections, and its request for a queue.
type Workload<'a> = (&'a str, usize, &'a dyn Fn(i32) -> Command);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code)]
// SAFETY: every call goes to `System` unchanged, and counting neither allocates nor unwinds.
// The provided `realloc` and `alloc_zeroed` call `alloc`, so they are counted too.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if THREAD_ID.get() == 0 {
            THREAD_ID.set(rustix::thread::gettid().as_raw_nonzero().get());
        }
        if WATCHED.iter().any(|id| id.load(Relaxed) == THREAD_ID.get()) {
            ALLOCATIONS.fetch_add(1, Relaxed);
        }
        // SAFETY: the caller has made the promises that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Runs `test` with the addresses for RocketMQ and Kafka of a broker whose data threads are watched.
fn with_broker(threads: usize, test: impl FnOnce(&str, &str)) {
    let site = KafkaBroker::new(&format!("{}\nmappedFileSizeCommitLog=", cores(threads)));
    let config =
        BrokerConfig::load(Some(&site.config_file()), &Overrides::default()).unwrap().config;
    let ((started, has_started), (stop, stopped)) = (oneshot::channel(), oneshot::channel::<()>());
    let control = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let broker = ringmq_broker::Broker::start(config, Default::default()).await.unwrap();
            started.send(()).unwrap();
            broker.run(async { drop(stopped.await) }).await.unwrap();
        });
    });
    has_started.blocking_recv().unwrap();
    let data = Threads::named(std::process::id(), "data-");
    assert_eq!(data.ids().count(), threads);
    WATCHED.iter().zip(data.ids()).for_each(|(watched, id)| watched.store(id, Relaxed));
    test(&site.address(), &site.kafka_port.address());
    drop(stop);
    control.join().unwrap();
}

/// Allocations for each request, once buffers have grown. Indexes go on doubling, and
/// retention looks in now and then, so the steady state is not quite zero.
fn per_request(name: &str, requests_in_round: usize, mut round: impl FnMut()) -> f64 {
    (0..ROUNDS / 2).for_each(|_| round());
    let mut cost = f64::MAX;
    // Pools grow to the largest burst, which the scheduler may bring late. That ends, whereas a
    // cost for each message shows every time.
    for _ in 0..8 {
        let before = ALLOCATIONS.load(Relaxed);
        (0..ROUNDS).for_each(|_| round());
        let (count, requests) = (ALLOCATIONS.load(Relaxed) - before, ROUNDS * requests_in_round);
        println!("  {name}: {count} allocations in {requests} requests");
        cost = count as f64 / requests as f64;
        if cost < NEXT_TO_NOTHING {
            break;
        }
    }
    cost
}

/// Every connection makes the request for every queue, all at once.
fn exchange(wires: &mut [Wire], request: impl Fn(i32) -> Command) -> impl FnMut() -> Vec<i32> {
    let bytes: Vec<u8> = (0..QUEUES).flat_map(|queue| request(queue).to_bytes()).collect();
    move || {
        wires.iter().for_each(|wire| wire.write(&bytes));
        wires.iter_mut().flat_map(|wire| (0..QUEUES).map(|_| wire.read().head.code)).collect()
    }
}

/// For each batch that is sent, or that is delivered to a consumer that has waited for it.
fn kafka_costs(address: &str) -> [(&'static str, f64); 2] {
    const CLIENTS: usize = 30;
    const BATCHES: usize = CLIENTS * QUEUES as usize;
    let [mut writers, mut readers] =
        [(); 2].map(|()| [(); CLIENTS].map(|()| Client::connect(address)));
    ["sent", "read"].iter().for_each(|topic| writers[0].create(topic, QUEUES));
    let produce = |topic, producer, round: i32| {
        let sequence = Sequence { producer, epoch: 0, first: 5 * round };
        let plain = records::build(Some(sequence), [(1, [7; 100]); 5]);
        let batch = if producer % 2 == 0 { plain } else { records::compressed(&plain) };
        records::produce(topic, &Vec::from_iter((0..QUEUES).map(|it| (it, &batch[..]))))
    };
    let is_stored = |response| records::stored(&response).iter().all(Result::is_ok);
    let mut round = 0;
    let produces = per_request("produces", BATCHES, || {
        (0..).zip(&mut writers).for_each(|(id, it)| it.send(PRODUCE, &produce("sent", id, round)));
        assert!(writers.iter_mut().all(|it| is_stored(it.receive::<ProduceRequest>(PRODUCE))));
        round += 1;
    });
    let mut round = 0;
    let fetches = per_request("fetches", BATCHES, || {
        let fetch = records::fetch("read", (0..QUEUES).map(|it| (it, 5 * i64::from(round))));
        let fetch = fetch.with_max_wait_ms(FOR_EVER).with_min_bytes(600 * QUEUES);
        readers.iter_mut().for_each(|it| it.send(FETCH, &fetch));
        assert!(is_stored(writers[0].call(PRODUCE, &produce("read", 0, round))));
        for response in readers.iter_mut().map(|it| it.receive::<FetchRequest>(FETCH)) {
            assert!(
                response.responses[0].partitions.iter().all(|it| records::values_of(it).len() == 5)
            );
        }
        round += 1;
    });
    [("produces", produces), ("fetches", fetches)]
}

#[test]
fn the_steady_state_allocates_nothing_per_message() {
    let properties = property("TAGS", "a") + &property("KEYS", "k1 k2");
    let single = |queue| send("t", queue, [7; 200]).with("properties", &properties);
    let workloads: [Workload<'_>; 6] = [
        ("sends", CONNECTIONS, &single),
        ("batches of 10", 40, &|queue| send_batch("t", queue, 10, &[7; 100])),
        ("sends across receive buffers", 30, &|queue| send("large", queue, [7; 9000])),
        ("pulls by tag", CONNECTIONS, &|queue| {
            pull("t", queue, 3).with("subscription", "a || b").with("maxMsgNums", 8)
        }),
        ("pulls by sendfile", 30, &|queue| pull("run", queue, 0)),
        ("offsets", CONNECTIONS, &|queue| {
            about(UPDATE_CONSUMER_OFFSET, "t", queue).with("commitOffset", 1)
        }),
    ];
    for threads in [1, 3] {
        println!("{threads} threads");
        with_broker(threads, |address, kafka_address| {
            let mut wires: Vec<_> = (0..CONNECTIONS).map(|_| Wire::to(address)).collect();
            wires[0].pipeline((0..QUEUES).map(|queue| send_batch("run", queue, 32, &[7; 1000])));
            let mut costs = Vec::new();
            for (name, connections, request) in workloads {
                let mut round = exchange(&mut wires[..connections], request);
                let succeed = || assert!(round().iter().all(|&code| code == SUCCESS));
                costs.push((name, per_request(name, connections * QUEUES as usize, succeed)));
            }

            let mut producer = Wire::to(address);
            let mut offset = 0;
            producer.ok(&send("polled", QUEUES - 1, "creates the topic"));
            let wake = || {
                let polls =
                    (0..QUEUES - 1).flat_map(|queue| long_poll("polled", queue, offset).to_bytes());
                let polls: Vec<_> = polls.collect();
                wires.iter().for_each(|wire| wire.write(&polls));
                (0..QUEUES - 1).for_each(|queue| drop(producer.ok(&send("polled", queue, "wake"))));
                for wire in &mut wires {
                    (0..QUEUES - 1).for_each(|_| assert_eq!(wire.read().head.code, SUCCESS));
                }
                offset += 1;
            };
            costs.push(("long polls", per_request("long polls", CONNECTIONS * 3, wake)));
            costs.extend(kafka_costs(kafka_address));
            assert!(costs.iter().all(|&(_, cost)| cost < NEXT_TO_NOTHING), "{costs:?}");

            // A refusal formats its remark, which shows that the counting works.
            let mut refusals = exchange(&mut wires[..1], |_| send("t", 99, "x"));
            assert!(per_request("refusals", QUEUES as usize, || drop(refusals())) >= 1.0);
        });
    }
}
