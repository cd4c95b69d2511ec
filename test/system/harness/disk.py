"""A small file system of a test's own, which can be full or read-only."""

import errno
from pathlib import Path

from .process import Process
from .waiting import wait_until

_SIZE = "8m"


class Disk:
    """Makes `folder`, which must not exist yet, a link to a folder on a new tmpfs.

    The tmpfs is mounted in a namespace of its own, and reached through /proc. That needs no
    privilege, and unlike a folder's mode, its refusals also hold for root.
    """

    def __init__(self, folder: Path) -> None:
        self._mount_point = folder.with_name(folder.name + "-disk")
        self._mount_point.mkdir()
        self._orders = 0
        self._shell = Process(["unshare", "--map-root-user", "--mount", "sh"], self._mount_point)
        self._mount(f"-t tmpfs -o size={_SIZE} tmpfs")
        top = Path(f"/proc/{self._shell.pid}/root{self._mount_point}")
        self._filler = top / "filler"
        (top / folder.name).mkdir()
        folder.symlink_to(top / folder.name)

    def fill(self) -> None:
        """Take all free space. As on any disk, what is deleted afterwards can be used again."""
        with open(self._filler, "ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def make_read_only(self) -> None:
        self._mount("-o remount,bind,ro")

    def heal(self) -> None:
        """Undo both."""
        self._mount("-o remount,bind,rw")
        self._filler.unlink(missing_ok=True)

    def close(self) -> None:
        """Its files are gone after this."""
        self._shell.close()

    def _mount(self, options: str) -> None:
        # It is tried again because the kernel refuses to go read-only while a file is written.
        def succeeds() -> bool:
            self._orders += 1
            self._shell.send(f"mount {options} '{self._mount_point}'; echo {self._orders}=$?\n")
            return self._shell.wait_for_output(rf"^{self._orders}=(\d+)$")[1] == "0"

        wait_until(succeeds, 5, f"mount {options} succeeds; see {self._mount_point}.err")
