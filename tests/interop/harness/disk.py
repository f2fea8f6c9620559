"""A file system of the run's own, on a loop device, whose power can be cut."""

import os
import shutil
import subprocess
from pathlib import Path

from harness.process import until

_SIZE = 4 << 30
"""Bytes. The image is sparse."""


def obstacle() -> str | None:
    """Why this machine cannot make a `LoopDisk`, if so."""
    for program, package in (("xfs_io", "xfsprogs"), ("mkfs.ext4", "e2fsprogs")):
        if not shutil.which(program):
            return f"power cuts need root and `{program}`: install {package}"
    return "loop devices need root" if os.geteuid() else None


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)


class LoopDisk:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "mount"
        self.path.mkdir(parents=True)
        self._image = folder.resolve() / "image"
        with self._image.open("wb") as image:
            image.truncate(_SIZE)
        _run("mkfs.ext4", "-q", self._image)
        # It unmounts once its input closes, which happens however the run ends.
        sweep = ["sh", "-c", 'read -r _; umount --lazy "$0"', str(self.path)]
        self._sweeper = subprocess.Popen(sweep, stdin=subprocess.PIPE, start_new_session=True)
        self._mount()

    def close(self) -> None:
        self._sweeper.communicate()

    def cut_power(self) -> None:
        """Drops all that was not synced. On any other file system this would harm the machine."""
        device = self.path.stat().st_dev
        backing = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop/backing_file")
        if backing.read_text().strip() != str(self._image):
            raise RuntimeError(f"{self.path} is not the mount of {self._image}")
        _run("xfs_io", "-x", "-c", "shutdown", self.path)

    def remount(self) -> None:
        """A killed broker's rings hold its files for a moment."""
        command = ["umount", str(self.path)]
        until("a free disk", lambda: subprocess.run(command, capture_output=True).returncode == 0)
        self._mount()

    def _mount(self) -> None:
        _run("mount", "-o", "loop", self._image, self.path)
