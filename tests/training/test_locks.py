"""A run's folder on a file system with no `flock`, as Lustre is often mounted."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest

from pcfg_torch.errors import InputError
from pcfg_torch.training import folders

SECONDS = 1.0

# It leaves both of filelock's markers, as a release before the lease did and as this one does.
KILLED_ELSEWHERE = f"""
import os, socket, sys
socket.gethostname = lambda: "another-node"
import filelock
soft = filelock.SoftFileLock(os.path.join(sys.argv[1], "{folders._LOCK_FILE}"))
lease = filelock.SoftFileLease(os.path.join(sys.argv[1], "{folders._LEASE_FILE}"), lease_duration={SECONDS})
soft.acquire(), lease.acquire()
os._exit(0)
"""


@pytest.fixture(autouse=True)
def no_flock(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(folders, "_LEASE_SECONDS", SECONDS)


def test_a_job_that_was_killed_on_another_host_lets_go(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_ELSEWHERE, tmp_path], check=True)
    lease = tmp_path / folders._LEASE_FILE
    assert "another-node" in lease.read_text()
    (tmp_path / ".checkpoint.safetensors.0123abcd.partial").write_text("half")
    with folders.claim(tmp_path):
        assert "another-node" not in lease.read_text()
    assert os.listdir(tmp_path) == []


def test_a_live_job_keeps_its_folder(tmp_path):
    with folders.claim(tmp_path), pytest.raises(InputError, match="another run"), folders.claim(tmp_path):
        pass
