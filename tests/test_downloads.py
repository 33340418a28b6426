"""Fetching, verifying and caching, against a server on this machine."""

import hashlib
import io
import socket
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from deformer import datasets, downloads
from deformer.errors import DeformerError

TEXT = b"0,1,1\n1,0,0\n"
SHA256 = hashlib.sha256(TEXT).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.meanwhile()
        self.send_response(self.server.status)
        if self.server.length is not None:
            self.send_header("Content-Length", str(self.server.length))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        pass


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DEFORMER_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture(autouse=True)
def server(folder, monkeypatch):
    """Stands in for every public address."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.length, server.status = TEXT, None, 200
        server.requests, server.meanwhile = [], lambda: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.public = dict(downloads.URLS)
        for key in downloads.URLS:
            monkeypatch.setitem(downloads.URLS, key, f"{server.url}/{key}")
        monkeypatch.setitem(downloads.BITS_SHA256, "nltcs", (SHA256,) * 3)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


def place(folder, content):
    folder.mkdir(exist_ok=True)
    for split in datasets.SPLITS:
        (folder / f"nltcs.{split}.data").write_bytes(content)


def test_public_addresses_use_https(server):
    assert all(url.startswith("https://") for url in server.public.values())


def test_a_good_download_is_kept_and_fetched_once(server, folder, capsys):
    for _ in range(2):
        assert datasets.load("nltcs").test.tolist() == [[0, 1, 1], [1, 0, 0]]
    assert server.requests == [f"/bits/nltcs/nltcs.{split}.data" for split in datasets.SPLITS]
    assert [file.read_bytes() for file in folder.iterdir()] == [TEXT] * 3
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"body": TEXT.replace(b"0,0", b"0,1")}, "SHA-256"),
        ({"body": TEXT[:6], "length": len(TEXT)}, "IncompleteRead|SHA-256"),
        ({"body": TEXT[:6]}, "SHA-256"),
        ({"status": 404}, "404"),
    ],
    ids=["wrong checksum", "cut off", "cut off with no stated length", "gone"],
)
def test_a_failed_download_leaves_nothing(server, folder, fault, cause):
    vars(server).update(fault)
    with pytest.raises(DeformerError, match=cause) as error:
        datasets.load("nltcs")
    assert f"save it as {folder / 'nltcs.train.data'}" in str(error.value)
    assert not folder.exists()


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("mnist", "binarized_mnist_train.amat"),
        ("cifar10", "cifar-10-python.tar.gz"),
        ("power", "individual+household+electric+power+consumption.zip"),
        ("gas", "gas_train.npy"),
        ("physionet", "set-a.tar.gz"),
    ],
)
@pytest.mark.parametrize("fault", ["refused", "login page"])
def test_every_benchmark_says_which_file_goes_where(server, folder, name, file, fault):
    server.body = b"<html>Please sign in to this network</html>"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Bound but not listening, so a connection is refused.
        if fault == "refused":
            downloads.URLS.update(
                dict.fromkeys(downloads.URLS, f"http://127.0.0.1:{closed.getsockname()[1]}")
            )
        with pytest.raises(DeformerError) as error:
            datasets.load(name)
    assert f"save it as {folder / file}" in str(error.value)
    assert not folder.exists()


def test_power_downloads_as_a_zip_that_stays_packed(server, folder, monkeypatch):
    lines = ["Date;Time;a;b;c;d;e;f;g", "1/1/2007;00:00:00;?;?;?;?;?;?;"]
    lines += [f"1/1/2007;{i // 60:02}:{i % 60:02}:00;{i};0;240;0;1;2;3" for i in range(100)]
    text, packed = "\n".join(lines) + "\n", io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("household_power_consumption.txt", text.replace("\n", "\r\n"))
    server.body = packed.getvalue()
    monkeypatch.setattr(downloads, "POWER_SHA256", hashlib.sha256(text.encode()).hexdigest())
    data = datasets.load("power")
    assert (len(data.train), len(data.valid), len(data.test)) == (81, 9, 10)
    assert data.protocol["reconstruction"] is True
    assert np.corrcoef(data.train[:, 0], data.train[:, 5])[0, 1] > 0.999  # Both count the minutes.
    assert {file.name for file in folder.iterdir()} == {data.protocol["source"], "prepared"}


@pytest.mark.parametrize("content", [TEXT, TEXT.replace(b"\n", b"\r\n"), TEXT[:-1], TEXT + b"\n\n"])
def test_a_hand_placed_file_needs_no_server(server, folder, content):
    place(folder, content)
    assert datasets.load("nltcs").train.tolist() == [[0, 1, 1], [1, 0, 0]]
    assert not server.requests


@pytest.mark.parametrize("content", [b"", TEXT[:6], TEXT.replace(b"1", b"2")])
def test_a_wrong_hand_placed_file_is_refused_and_left_alone(server, folder, content):
    place(folder, content)
    with pytest.raises(DeformerError, match=r"nltcs\.train\.data: it is not the published file"):
        datasets.load("nltcs")
    assert (folder / "nltcs.train.data").read_bytes() == content
    assert not server.requests


def test_a_file_placed_during_its_download_is_not_overwritten(server, folder):
    server.meanwhile = lambda: place(folder, TEXT[:-1])
    datasets.load("nltcs")
    assert (folder / "nltcs.train.data").read_bytes() == TEXT[:-1]


def test_the_cache_follows_content_and_code_and_survives_damage(folder, tmp_path):
    module, calls = tmp_path / "reader.py", []
    module.write_text("def numbers(file):\n    calls.append(1)\n    return np.array(list(file.read()))\n")
    names = {"calls": calls, "np": np}
    exec(compile(module.read_text(), module, "exec"), names)

    def read(content):
        assert downloads.cached(names["numbers"])(io.BytesIO(content)).tolist() == list(content)
        return len(calls)

    assert [read(b"ab"), read(b"ab"), read(b"ac"), read(b"ac")] == [1, 1, 2, 2]
    module.write_text(module.read_text() + "# edited\n")
    assert read(b"ac") == 3
    (cache,) = (folder / "prepared").iterdir()
    cache.write_bytes(cache.read_bytes()[:100])
    assert [read(b"ac"), read(b"ac")] == [4, 4]


def test_a_read_only_folder_still_works(server, folder, monkeypatch, capsys):
    def refuse(path):  # Permission bits would not stop a test run as root.
        raise PermissionError("read-only")

    monkeypatch.setattr(downloads, "atomic_write", refuse)
    read = downloads.cached(lambda file: np.frombuffer(file.read(), np.uint8))
    assert downloads.fetch("table.data", read, server.url).tobytes() == TEXT
    assert "table.data is not kept" in capsys.readouterr().err


def test_an_archive_cannot_reach_outside_itself(folder, tmp_path, monkeypatch):
    folder.mkdir()
    monkeypatch.chdir(folder)
    (tmp_path / "secret").write_text("secret")
    with tarfile.open(folder / "set-a.tar.gz", "w:gz") as archive:
        for name in ("../132539.txt", str(tmp_path / "132540.txt")):
            member = tarfile.TarInfo(name)
            member.size = len(TEXT)
            archive.addfile(member, io.BytesIO(TEXT))
        link = tarfile.TarInfo("set-a/132541.txt")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "secret")
        archive.addfile(link)
    with zipfile.ZipFile(folder / "individual+household+electric+power+consumption.zip", "w") as archive:
        archive.writestr("../household_power_consumption.txt", TEXT)
    before = sorted(tmp_path.rglob("*"))
    for name, file in (("physionet", r"set-a\.tar\.gz"), ("power", r"consumption\.zip")):
        with pytest.raises(DeformerError, match=f"cannot use .*{file}"):
            datasets.load(name)
    assert sorted(tmp_path.rglob("*")) == before
    with (folder / "set-a.tar.gz").open("rb") as file:
        assert [content for _, content in downloads.tar_members(file, r"\d{6}\.txt")] == [TEXT, TEXT]
