//! Waiting: for a condition, and for the client's futures.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;

/// Long enough for anything that should happen at once, on a very busy machine.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// A runtime with a thread of its own, so connections and tasks carry on while a test blocks.
static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().expect("build a runtime");
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Runs a task in the background. All tasks share one thread, so none may block.
pub fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    RUNTIME.spawn(task)
}

/// Polls until `holds` does. `what` completes "gave up waiting until".
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(TIMEOUT, what, holds);
}

/// Polls until `find` returns something.
#[track_caller]
pub fn eventually_some<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let mut found = None;
    eventually(what, || {
        found = find();
        found.is_some()
    });
    found.expect("the wait has ended")
}

/// Watches for a while that something stays so. A busy machine can only make this miss a fault.
#[track_caller]
pub fn throughout(span: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed() < span {
        assert!(holds(), "after {:?} it is no longer true that {what}", start.elapsed());
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// [`eventually`], for a deadline that is itself a promise.
#[track_caller]
pub fn within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < limit, "gave up after {limit:?} waiting until {what}");
        let pause = start.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}
