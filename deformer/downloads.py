"""Where the benchmarks' files come from, and how they are fetched, verified and cached."""

import gzip
import hashlib
import inspect
import io
import pickle
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from deformer.errors import DeformerError, tell, tell_notes
from deformer.files import atomic_write, data_dir

T = TypeVar("T")
File = io.BufferedReader | io.BytesIO

# Mirrors are pinned to a commit, so that their files cannot change.
GITHUB = "https://raw.githubusercontent.com"
URLS = {
    "bits": f"{GITHUB}/UCLA-StarAI/Density-Estimation-Datasets/"
    "37d53c1a8ba488d0a39e8c64bd3387577080b143/datasets",
    "gas": f"{GITHUB}/vsimkus/variational-gibbs-inference/3d105ec07a8e4ee2d652d42e54082cc94926206b/data/gas",
    "cifar10": "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
    "power": "https://archive.ics.uci.edu/static/public/235/"
    "individual+household+electric+power+consumption.zip",
    "physionet": "https://physionet.org/files/challenge-2012/1.0.0/set-a.tar.gz",
}

CIFAR10_MD5 = "c58f30108f718f92721af3b95e74349a"
# Checksums of text are taken with LF line ends; POWER is published with CRLF.
POWER_SHA256 = "c197eccc408c80b892c08c7a12bdf0774465afd40a2f1e2daafcb6b484eeb5ac"
# The first 96 bits of the SHA-256 of the training, validation and test file.
BITS_SHA256 = {
    "mnist": ("ad693b29f94c14277b095f52", "1de3d397c40fe8eeb33dafd4", "e6687bfea3f820c174f33b78"),
    "nltcs": ("e547a7aedad1dd2f71770308", "93bbbf5c6febdc9bc6e5b5bf", "f9ffa6b74b27dc03bee3203d"),
    "msnbc": ("92b1f4ed42ef87dafd6fe57c", "b937466c3e09b956b271438b", "60ff71cc017cfde0bd84f0cd"),
    "kdd": ("8d26e8e5baf164df3315bf33", "582aae9cf84785758869328d", "5cc76212353d13ffc98574c2"),
    "plants": ("1fb1219ff94068d12a563f9e", "47834ed318b2d74f48e4b083", "95f53c033cd1d86467aec261"),
    "baudio": ("b1ec73f4aa9d4ce48b465ded", "7164d8a4943f74953f0e9820", "1474f3206f1f35e099803a0f"),
    "jester": ("dd93578c3359d5b234bb278b", "91df833941e189265345898d", "346044fb561cf18f284f7e9d"),
    "bnetflix": ("73c87cf0635ec734cc0726a5", "7f0a3e597c6f305f707f9ecd", "af73990782fd2f146d960598"),
    "accidents": ("a76648cf00772c275b4277b2", "fd3a80a0f411f157cf3772a0", "df3f1b6c035bf3e306a7d712"),
    "tretail": ("f85cbbde32672c029ff3c53b", "69024b394252f491a518ca93", "474ffe4b10b213c0539a95d0"),
    "pumsb_star": ("27e610b5f9f507f94ebf8a22", "6a491d1ea64eb0249dddd168", "b2da195314ac17f9d8d17174"),
    "dna": ("bb8de0ca4b6ad9b610036b7a", "4b0fc89cda5eaf5c75926e28", "fec3ae7b26804020a9c43c99"),
    "kosarek": ("31ca93de99cf823c22fb207a", "5a4a5edc60b9c30a76b44fdc", "c54cb99ae56399e26005daba"),
    "msweb": ("dc70b036c0af1822f39e12d4", "a317cd9261dfa29982f0b866", "a4f071037f0734618695bc84"),
    "book": ("e2458d1db3b9f2ad74a4034d", "a111d7a024f88b062c604313", "94e7ec33fe7a84b4a92f248d"),
    "tmovie": ("f76927e1b763487af99baa07", "5162bf6ba0cd3d94d5107a48", "805e27d91fb2bff00d0183a3"),
    "cwebkb": ("d5c73fba414b6bfeb483781f", "1ab1f1abe7b20a4d78009eaa", "d84dddffec11d4dc80f90afa"),
    "cr52": ("fa334e35e419301883463bb4", "9dbb0c6537b4ba3ee5316425", "758a2ec314962c902dcc5756"),
    "c20ng": ("918fef27a3a6d382f1af3713", "be357eab542b402197548801", "534d7675128740ea820e9ce2"),
    "bbc": ("a6f0ba467ebf502ba3b37caa", "f6a37bd58cdb6745725628be", "7116fce92a1f3d610cee673a"),
    "ad": ("045d428f4d16f11adc165c0b", "409f039d6d4c859b5b00a454", "230c3d09c21b36144185c04c"),
}

# What the readers of text, arrays, archives and pickles raise for a file that is not what it should be.
DAMAGE = (
    ValueError,
    KeyError,
    EOFError,
    OSError,
    zlib.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    pickle.UnpicklingError,
)


def present(*names: str) -> str | None:
    """The first of these files that the data folder holds."""
    return next((name for name in names if (data_dir() / name).is_file()), None)


def fetch(name: str, read: Callable[[File], T], url: str | None = None) -> T:
    """Read a file of the data folder, downloading it from `url` if it is absent.

    `read` also verifies: it raises ValueError for a wrong file. A download stays in memory until `read`
    has accepted it, so the folder never holds a partial or wrong one.
    """
    path = data_dir() / name
    if url is None or path.exists():
        with path.open("rb") as file:
            try:
                return read(file)
            except DAMAGE as error:
                remedy = "Replace it" + (f", or remove it to download {url}" if url else " or remove it")
                raise DeformerError(f"cannot use {path}: {error}. {remedy}") from error

    import pooch

    tell(f"Downloading {url}")
    download = io.BytesIO()
    try:
        pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=30, chunk_size=2**16)(
            url, download, None
        )
        download.seek(0)
        result = read(download)
    except DAMAGE as error:
        raise DeformerError(
            f"cannot download {path.name}. Get {url} by hand and save it as {path}. The cause: {error}"
        ) from error
    if not path.exists():  # It may have been placed by hand in the meantime.
        _keep(path, download)
    return result


def cached(read: Callable[[File], np.ndarray]) -> Callable[[File], np.ndarray]:
    """Keep a slow reader's result until the file's content or the reader's module changes.

    A reader takes nothing but the file, so settings such as a fold or a ratio cannot go stale here.
    """

    def read_once(file: File) -> np.ndarray:
        digest = hashlib.file_digest(file, "sha256")
        digest.update(Path(inspect.getfile(read)).read_bytes())
        path = data_dir() / "prepared" / f"{read.__name__.strip('_')}.npz"
        with suppress(*DAMAGE), path.open("rb") as stored:
            return np.lib.npyio.NpzFile(stored)[digest.hexdigest()]
        file.seek(0)
        array, packed = read(file), io.BytesIO()
        np.savez(packed, allow_pickle=False, **{digest.hexdigest(): array})
        _keep(path, packed)
        return array

    return read_once


def _keep(path: Path, content: io.BytesIO) -> None:
    """A read-only or full data folder costs time on the next run, but does not stop this one."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(content.getbuffer())
    except OSError as error:
        tell_notes([f"{path.name} is not kept for next time: {error}"])


def expect(what: str, found: object, published: object) -> None:
    if found != published:
        raise ValueError(f"it is not the published file ({what}: {found}, expected {published})")


def verified_text(text: bytes, sha256: str) -> bytes:
    """The published text with LF line ends, whichever ends this copy has."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n")
    if not text.endswith(b"\n") or text.endswith(b"\n\n"):
        text = text.rstrip(b"\n") + b"\n"
    expect("SHA-256", hashlib.sha256(text).hexdigest()[: len(sha256)], sha256)
    return text


def tar_members(file: File, pattern: str) -> Iterator[tuple[str, bytes]]:
    """The name and content of each file in a .tar.gz whose path ends in `pattern`. Nothing is unpacked."""
    with gzip.open(file) as stream, tarfile.open(fileobj=stream, mode="r|", bufsize=2**16) as archive:
        for member in archive:
            wanted = member.isfile() and re.search(f"(^|/){pattern}$", member.name)
            if wanted and (content := archive.extractfile(member)):
                yield member.name, content.read()
        stream.read()  # Only at the very end does gzip check its CRC.


class ArrayUnpickler(pickle.Unpickler):
    """Loads containers, strings, numbers and NumPy arrays. Any other name in a pickle could run code."""

    def find_class(self, module: str, name: str) -> object:
        if (module, name) in {("numpy", "ndarray"), ("numpy", "dtype")}:
            return super().find_class(module, name)
        if module in {"numpy.core.multiarray", "numpy._core.multiarray"} and name == "_reconstruct":
            return super().find_class("numpy._core.multiarray", name)
        raise pickle.UnpicklingError(f"its pickle carries code ({module}.{name}), which was not run")
