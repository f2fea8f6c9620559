//! One server of the local cluster: a child process that cannot outlive `ringmq dev`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, getppid, kill_process, set_parent_process_death_signal};

/// The path of this program, even after a rebuild has replaced its file.
const THIS_PROGRAM: &str = "/proc/self/exe";
const READ_LOG_BYTES: u64 = 1 << 20;

pub struct Server {
    pub name: String,
    pub address: String,
    subcommand: &'static str,
    config_file: PathBuf,
    child: Option<Child>,
    /// Where the latest process's output begins in the log.
    log_start: u64,
}

impl Server {
    /// Writes its settings to `NAME.conf` in `folder`, and starts nothing.
    pub fn new(
        subcommand: &'static str,
        name: String,
        address: SocketAddr,
        folder: &Path,
        settings: &str,
    ) -> Result<Self> {
        let config_file = folder.join(&name).with_extension("conf");
        let text = format!("# `ringmq dev` writes this file anew at each start.\n{settings}");
        std::fs::write(&config_file, text)
            .with_context(|| format!("cannot write {config_file:?}"))?;
        let address = address.to_string();
        Ok(Self { name, address, subcommand, config_file, child: None, log_start: 0 })
    }

    pub fn log_file(&self) -> PathBuf {
        self.config_file.with_extension("log")
    }

    /// Starts the child, which dies with the calling thread.
    pub fn start(&mut self) -> Result<()> {
        let path = self.log_file();
        let log = File::options().create(true).append(true).open(&path);
        let log = log.with_context(|| format!("cannot write {path:?}"))?;
        self.log_start = log.metadata()?.len();
        let mut command = Command::new(THIS_PROGRAM);
        command.args(["dev", "--child-of", &std::process::id().to_string(), "--"]);
        command.args([self.subcommand, "-c"]).arg(&self.config_file);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // Ctrl-C then reaches only the parent, which stops its children in order.
        command.process_group(0);
        self.child = Some(command.spawn().with_context(|| format!("cannot start {}", self.name))?);
        Ok(())
    }

    /// The child's pid, or `None` once it is known to have ended.
    pub fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// How the child has ended, the first time that this is asked afterwards.
    pub fn reap(&mut self) -> Option<ExitStatus> {
        let status = self.child.as_mut()?.try_wait().ok()??;
        self.child = None;
        Some(status)
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(child) = &self.child {
            // Until it is reaped the id is still its own, so this cannot fail.
            let _ = kill_process(Pid::from_child(child), signal);
        }
    }

    /// The start of what the latest process has printed.
    pub fn output(&self) -> String {
        let mut bytes = Vec::new();
        let _ = File::open(self.log_file()).and_then(|mut log| {
            log.seek(SeekFrom::Start(self.log_start))?;
            log.take(READ_LOG_BYTES).read_to_end(&mut bytes)
        });
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// The child's half of [`Server::start`]: ties this process to `parent`, and becomes
/// `ringmq ARGS`. Only the child itself can ask the kernel for that.
pub fn become_child(parent: i32, args: &[OsString]) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    ensure!(getppid() == Pid::from_raw(parent.max(0)), "`ringmq dev` has already ended");
    // By its path if it still has one, so that `ps` and `top` show its name.
    let program = std::env::current_exe().ok().filter(|path| path.exists());
    let mut command = Command::new(program.unwrap_or_else(|| THIS_PROGRAM.into()));
    Err(command.args(args).exec()).context("cannot run ringmq")
}
