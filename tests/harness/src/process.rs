//! A child process that cannot outlive its test.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::{eventually, eventually_some, profile_folder, scratch};

/// How much of its output a process shows when its test fails.
const SHOWN_LINES: usize = 60;

/// A child holds copies of our sockets between its fork and its exec.
pub(crate) fn hold_forks() -> MutexGuard<'static, ()> {
    static FORKS: Mutex<()> = Mutex::new(());
    FORKS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The command `ringmq ARGS`, for [`Process::spawn`]. `RINGMQ_BIN` names another build.
pub fn ringmq(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let built = || profile_folder().join("ringmq");
    let binary = std::env::var_os("RINGMQ_BIN").map_or_else(built, PathBuf::from);
    assert!(binary.is_file(), "{binary:?} is missing; run `cargo build`");
    // `setpriv` becomes the program, so the process id is the program's.
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]).arg(binary).args(args);
    command.env_remove("NAMESRV_ADDR").stdin(Stdio::null());
    command
}

/// Runs `ringmq ARGS` to its end.
#[track_caller]
pub fn run(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Process {
    let mut process = Process::spawn(ringmq(args));
    process.wait();
    process
}

/// A child process, which is killed on drop.
pub struct Process {
    child: Child,
    name: String,
    output: TempDir,
    /// The kernel kills the child when the thread that started it ends, which this delays.
    _parent: mpsc::Sender<()>,
}

impl Process {
    pub fn spawn(command: Command) -> Self {
        Self::spawn_after(|| {}, command)
    }

    /// Starts a process with `input` as its standard input.
    pub fn spawn_with_input(mut command: Command, input: &[u8]) -> Self {
        let mut file = tempfile::tempfile().expect("create a file");
        file.write_all(input).and_then(|()| file.rewind()).expect("write the input");
        command.stdin(file);
        Self::spawn(command)
    }

    /// `prepare` runs on a thread that only starts the child, which inherits that thread's
    /// seccomp filter and CPU affinity.
    pub fn spawn_after(prepare: impl FnOnce() + Send + 'static, mut command: Command) -> Self {
        let output = scratch();
        let create = |name| File::create(output.path().join(name)).expect("create a log file");
        command.stdout(create("stdout")).stderr(create("stderr"));
        let name = command.get_args().skip(2).collect::<Vec<_>>().join(" ".as_ref());
        let ((started, child), (parent, dropped)) = (mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || {
            prepare();
            let forks = hold_forks();
            let _ = started.send(command.spawn());
            drop(forks);
            let _ = dropped.recv();
        });
        let child = child.recv().expect("prepare the child");
        let child = child.expect("run `setpriv`, which is in the util-linux package");
        Self { child, name: name.display().to_string(), output, _parent: parent }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// Standard error, then standard output.
    pub fn log(&self) -> String {
        self.stderr() + &self.stdout()
    }

    fn read(&self, name: &str) -> String {
        let bytes = std::fs::read(self.output.path().join(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Waits until it has printed `text`, on either stream.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        let what = format!("ringmq prints {text:?}");
        eventually(&what, || !self.is_running() || self.log().contains(text));
        assert!(self.log().contains(text), "ringmq ended ({}) before {text:?}", self.wait());
    }

    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("ask after the child")
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually_some("ringmq exits", || self.status())
    }

    /// Waits for exit code 0, and returns standard output.
    #[track_caller]
    pub fn succeeds(&mut self) -> String {
        let status = self.wait();
        assert!(status.success(), "ringmq failed ({status})");
        self.stdout()
    }

    /// Waits for exit code 1, and returns standard error.
    #[track_caller]
    pub fn fails(&mut self) -> String {
        let status = self.wait();
        assert_eq!(status.code(), Some(1), "ringmq should have failed ({status})");
        self.stderr()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "ringmq has already ended ({})", self.wait());
        kill_process(Pid::from_child(&self.child), signal).expect("signal the child");
    }

    /// SIGSTOP, and waits until every thread has stopped.
    #[track_caller]
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
        let is_stopped = |task: std::fs::DirEntry| {
            std::fs::read_to_string(task.path().join("stat"))
                .is_ok_and(|stat| stat.contains(") T "))
        };
        let tasks =
            || std::fs::read_dir(format!("/proc/{}/task", self.pid())).expect("list threads");
        eventually("ringmq has stopped", || tasks().flatten().all(is_stopped));
    }

    /// SIGCONT.
    #[track_caller]
    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    /// SIGTERM, after which it must exit with code 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        self.succeeds();
    }

    /// `kill -9`. It must have been running until now.
    #[track_caller]
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let state = self.status().map_or("still running".into(), |status| status.to_string());
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
            eprintln!("---- {} ({state})\n{}", self.name, last.join("\n"));
        }
    }
}
