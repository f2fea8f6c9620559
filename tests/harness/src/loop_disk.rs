//! A file system of the test's own, on a loop device, to fill up, stall or cut off.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::fs::{FallocateFlags, fallocate, major, minor, statvfs};
use tempfile::TempDir;

use crate::{eventually, scratch, skip};

/// Declare it before the broker that uses it, so that it is dropped later.
pub struct LoopDisk {
    folder: TempDir,
    /// Unmounts once its input closes, which happens however the test ends.
    sweeper: Child,
}

fn execute(command: &mut Command) -> Result<(), String> {
    let forks = crate::process::hold_forks();
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    drop(forks);
    match child.and_then(Child::wait_with_output) {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr))),
        Err(error) => Err(format!("{:?}: {error}", command.get_program())),
    }
}

impl LoopDisk {
    /// `kind` is `ext4` or `xfs`. `None`, after [`skip`], if this machine cannot make one.
    pub fn new(kind: &str, mib: u64) -> Option<Self> {
        Self::make(scratch(), kind, mib).inspect_err(|why| skip(why.trim())).ok()
    }

    /// Another disk, whose image is a file on this one.
    pub fn nest(&self, kind: &str, mib: u64) -> Self {
        let folder = tempfile::tempdir_in(self.own_mount()).expect("create a folder");
        Self::make(folder, kind, mib).expect("make a disk")
    }

    fn make(folder: TempDir, kind: &str, mib: u64) -> Result<Self, String> {
        if !rustix::process::geteuid().is_root() {
            return Err("mounting a loop device needs root".into());
        }
        execute(Command::new("xfs_io").arg("-V")).map_err(|why| why + "; install xfsprogs")?;
        let forks = crate::process::hold_forks();
        let sweeper = Command::new("sh")
            .args(["-c", r#"read -r _; umount --lazy "$0""#])
            .arg(folder.path().join("mount"))
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        drop(forks);
        let disk = Self { folder, sweeper: sweeper.expect("run sh") };
        std::fs::create_dir(disk.path()).expect("create a mount point");
        File::create(disk.image()).and_then(|file| file.set_len(mib << 20)).expect("make an image");
        execute(Command::new(format!("mkfs.{kind}")).arg("-q").arg(disk.image()))?;
        disk.mount()?;
        Ok(disk)
    }

    fn image(&self) -> PathBuf {
        self.folder.path().join("image")
    }

    fn mount(&self) -> Result<(), String> {
        execute(Command::new("mount").args(["-o", "loop"]).arg(self.image()).arg(self.path()))
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("mount")
    }

    /// The line that puts a broker's store here.
    pub fn setting(&self) -> String {
        format!("storePathRootDir={}", self.path().join("store").display())
    }

    /// The mount point, once it is proved to be our image. On any other file system, cutting
    /// the power or taking all the space would harm the machine.
    #[track_caller]
    fn own_mount(&self) -> PathBuf {
        let device = self.path().metadata().expect("look at the mount").dev();
        let link = format!("/sys/dev/block/{}:{}/loop/backing_file", major(device), minor(device));
        let backing = std::fs::read_to_string(link).expect("the mount is a loop device");
        let image = self.image().canonicalize().expect("find the image");
        assert_eq!(Path::new(backing.trim_end()), image, "the mount is not this test's own");
        self.path()
    }

    /// Drops all that was not synced. Writes fail with EIO from here on.
    #[track_caller]
    pub fn cut_power(&self) {
        execute(Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(self.own_mount()))
            .expect("shut the file system down");
    }

    /// Every write waits until the result is dropped.
    #[track_caller]
    pub fn freeze(&self) -> Frozen<'_> {
        execute(Command::new("fsfreeze").arg("--freeze").arg(self.own_mount())).expect("freeze");
        Frozen(self)
    }

    /// Mounts it afresh, with nothing cached. Its broker must have ended.
    #[track_caller]
    pub fn remount(&self) {
        // A killed broker's rings hold its files for a moment.
        eventually("the disk is free", || execute(Command::new("umount").arg(self.path())).is_ok());
        self.mount().expect("mount the image again");
    }

    /// The bytes used and available, as `df` counts them.
    pub fn space(&self) -> (u64, u64) {
        let stat = statvfs(self.path()).expect("measure the disk");
        ((stat.f_blocks - stat.f_bfree) * stat.f_frsize, stat.f_bavail * stat.f_frsize)
    }

    /// Grows or shrinks another program's file until so much of the disk is used.
    #[track_caller]
    pub fn occupy(&self, percent: u64) {
        let (ballast, (used, available)) = (self.ballast(), self.space());
        let others = used.saturating_sub(ballast.metadata().expect("measure a file").len());
        let len = ((used + available) * percent / 100).saturating_sub(others);
        ballast.set_len(len).expect("resize the ballast");
        if len > 0 {
            fallocate(&ballast, FallocateFlags::empty(), 0, len).expect("take space");
        }
    }

    /// Takes every last block, root's reserve included.
    #[track_caller]
    pub fn exhaust(&self) {
        let (ballast, mut len) = (self.ballast(), 0);
        for step in [16 << 20, 256 << 10, 4 << 10, 1 << 10] {
            while fallocate(&ballast, FallocateFlags::empty(), len, step).is_ok() {
                len += step;
            }
        }
    }

    #[track_caller]
    fn ballast(&self) -> File {
        let path = self.own_mount().join("ballast");
        File::options().append(true).create(true).open(path).expect("open the ballast")
    }
}

impl Drop for LoopDisk {
    fn drop(&mut self) {
        // `wait` closes its input first.
        let _ = self.sweeper.wait();
    }
}

pub struct Frozen<'a>(&'a LoopDisk);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        let mount = self.0.own_mount();
        execute(Command::new("fsfreeze").arg("--unfreeze").arg(mount)).expect("thaw the disk");
    }
}
