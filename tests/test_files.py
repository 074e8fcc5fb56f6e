import bz2
import gzip
import lzma
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from pcfg_torch.errors import InputError
from pcfg_torch.files import replacing, replacing_text, write_file


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_text("old")
    return tmp_path / "old"


@pytest.mark.parametrize("wanted", [0o600, 0o666, 0o750])
def test_the_mode_stays_from_the_first_byte_on(old, wanted):
    old.chmod(wanted)
    os.utime(old, (0, 0))
    with replacing(old):
        assert [mode(each) for each in old.parent.iterdir()] == [wanted, wanted]
    assert (old.read_text(), mode(old)) == ("", wanted) and old.stat().st_mtime > 0


def test_a_new_file_has_the_usual_mode(old):
    write_file(new := old.with_name("n" * 255), "é")
    assert (new.read_bytes(), mode(new)) == ("é".encode(), mode(old))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root gives a file away")
def test_the_owner_stays(old):
    os.chown(old, 1234, 5678)
    write_file(old, "new")
    assert (old.stat().st_uid, old.stat().st_gid) == (1234, 5678)


def test_a_read_only_file_is_refused(old, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may write anything.
    with pytest.raises(InputError, match="old: cannot be written: Permission denied"):
        write_file(old, "new")


def test_an_interruption_leaves_the_old_file_and_no_other(old):
    with pytest.raises(KeyboardInterrupt), replacing_text(old) as file:
        file.write("new" * 100_000)
        raise KeyboardInterrupt
    assert [each.read_text() for each in old.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("target", ["old", "missing"])
def test_a_link_is_followed(old, target):
    (link := old.with_name("link")).symlink_to(target)
    write_file(link, "new")
    assert link.is_symlink() and old.with_name(target).read_text() == "new"


def test_a_pipe_is_written_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_text)
        write_file(pipe, "new")
    assert received.result() == "new" and pipe.is_fifo()


def test_a_redirected_descriptor_keeps_what_it_has(old, capfd):
    with old.open("a") as file:
        write_file(f"/dev/fd/{file.fileno()}", " new")
    os.write(1, b"first ")
    write_file("/dev/stdout", "second ")
    os.write(1, b"third")
    assert (old.read_text(), capfd.readouterr().out) == ("old new", "first second third")


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_text_is_compressed_by_its_suffix(tmp_path, suffix, library):
    with replacing_text(path := tmp_path / f"a.{suffix}", encoding="latin-1") as file:
        file.write("é\n")
    assert library.decompress(path.read_bytes()) == b"\xe9\n"


@pytest.mark.parametrize(
    ("name", "cause"), [(".", "Is a directory"), ("no/file", "No such"), ("old/", "Not a dir")]
)
def test_a_path_that_cannot_be_a_file_is_named(old, name, cause):
    with pytest.raises(InputError, match=f"cannot be written: {cause}"):
        write_file(f"{old.parent}/{name}", "new")
    assert [each.read_text() for each in old.parent.iterdir()] == ["old"]
