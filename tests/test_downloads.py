import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pcfg_torch import downloads
from pcfg_torch.downloads import DOWNLOADS, Download, download, download_command
from pcfg_torch.errors import InputError


def archive():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        file.writestr("bank/combined/one.mrg", "(S (A a))\n")
    return buffer.getvalue()


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A loopback server, and a table of downloads that knows no other address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            content = server.files.get(self.path[1:])
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Length", str(len(content or b"")))
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *args):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.requests = {"bank.zip": archive(), "dev.conllu": b"# empty\n"}, []
    url = f"http://127.0.0.1:{server.server_port}"
    table = {
        name: Download(name, "a test licence", url, {file: hashlib.sha256(content).hexdigest()}, (name,))
        for name, (file, content) in zip(["bank", "deps"], server.files.items(), strict=True)
    }
    monkeypatch.setattr(downloads, "DOWNLOADS", table)
    monkeypatch.setenv("PCFG_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def files_under(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_corpora_land_in_the_data_folder_and_are_fetched_once(server, tmp_path):
    for _ in range(2):
        assert download("bank") == [tmp_path / "data" / "bank"]
        download("deps")
    assert files_under(tmp_path / "data") == ["bank/combined/one.mrg", "deps/dev.conllu"]
    assert server.requests == ["/bank.zip", "/dev.conllu"]


def test_the_command_shows_the_licence_and_progress(server, pcfg, tmp_path):
    result = pcfg("data", "get", "bank")
    assert result.out == f"{tmp_path / 'data' / 'bank'}\n"
    assert "a test licence" in result.err and "100%" in result.err


@pytest.mark.parametrize("name", ["bank", "deps"])
@pytest.mark.parametrize(("content", "message"), [(b"other", "checksum"), (None, "could not download.*404")])
def test_a_failed_download_leaves_nothing(server, tmp_path, name, content, message):
    server.files = dict.fromkeys(server.files, content)
    with pytest.raises(InputError, match=message):
        download(name)
    assert files_under(tmp_path / "data") == []


def test_an_edited_file_is_not_overwritten(server):
    edited = download("deps")[0] / "dev.conllu"
    edited.write_text("mine")
    with pytest.raises(InputError, match="differs from the published file"):
        download("deps")
    assert edited.read_text() == "mine"


def test_an_unknown_name_lists_the_choices(server):
    with pytest.raises(InputError, match="choose from bank, deps"):
        download("bnak")


def test_a_missing_path_names_its_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PCFG_DATA", str(tmp_path))
    assert download_command(tmp_path / "treebank/combined/wsj_00*.mrg") == "pcfg data get penn"
    assert download_command(tmp_path / "mine") is None


def test_the_checksums_are_those_of_the_corpora(data_dir):
    for corpus in DOWNLOADS.values():
        for file, checksum in corpus.checksums.items():
            if not file.endswith(".zip"):
                content = (data_dir / corpus.folders[0] / file).read_bytes()
                assert hashlib.sha256(content).hexdigest() == checksum
