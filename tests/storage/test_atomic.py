import errno
import os
import stat

import pytest

from glibguard.storage.atomic import write_atomically


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path):
    def chunks():
        yield b"half"
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "report.json").write_bytes(b"old")
    with pytest.raises(OSError, match="No space"):
        write_atomically(path, chunks())
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])


def test_a_private_file_stays_private_and_a_link_stays_a_link(tmp_path):
    (path := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    write_atomically(link, [b"new"])
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode), link.is_symlink()) == (b"new", 0o600, True)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_atomically(path, [b"new"])
        assert (pipe.read(), path.is_fifo()) == (b"new", True)
