"""Pairs of lines: the toy patterns, Multi30k, and a user's parallel files."""

import gzip
import hashlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from deformer.companions.text_files import read_text
from deformer.companions.translation.vocabulary import normalised
from deformer.downloads import GITHUB, File, fetch, present, verified_text
from deformer.errors import DeformerError

Pair = tuple[str, str]

PATTERN_WORDS, PATTERN_TRAINING_PAIRS = 8, 20_000
# The original answered the last two wrongly: one by a wrong label, and one for its length.
EXAMPLES = ("3 3 3 3 3 3 3 3", "4 4 4 4 4 4 4 4", "3 4 3 4 3 4 3 4", "4 3 4 3 4 3 4 3", "3 4 3")

MULTI30K_URL = f"{GITHUB}/multi30k/dataset/master/data/task1/raw"
# The first 96 bits of the SHA-256 of the German and the English text.
MULTI30K_SHA256 = {
    "train": ("2c2b73fd2b548fbcde3a875e", "460a15fbd157e34a7a9957ee"),
    "val": ("660e09eb7e1da2f856ea13ee", "1f2a23d992769b5b3d209b0a"),
    "test_2016_flickr": ("4be6b5b3236b79c25475c6bb", "399a4382932c1aadd3ceb9be"),
}
HELD_OUT_SHARE, MAX_HELD_OUT = 0.05, 1000  # For validation, and again for the test.


@dataclass(frozen=True)
class Texts:
    name: str
    train: list[Pair]
    valid: list[Pair]
    test: list[Pair]
    note: str = ""


def patterns() -> Texts:
    """Two to eight words of a pattern, and the eight that follow. One word would not tell the pattern."""
    pairs = []
    for unit in ("33", "44", "34", "43"):
        words = unit * PATTERN_WORDS
        pairs += [
            (" ".join(words[:given]), " ".join(words[given : given + PATTERN_WORDS]))
            for given in range(2, PATTERN_WORDS + 1)
        ]
    note = f"Only {len(pairs)} pairs exist, and training has them all: this is recall, not generalisation."
    return Texts(
        "patterns", [pairs[n % len(pairs)] for n in range(PATTERN_TRAINING_PAIRS)], pairs, pairs, note
    )


def multi30k() -> Texts:
    def read(file: File, sha256: str) -> list[str]:
        return _lines(verified_text(gzip.decompress(file.read()), sha256).decode())

    def lines(name: str, sha256: str) -> list[str]:
        # Earlier releases of the data call the test split test2016.
        local = present(name, name.replace("test_2016_flickr", "test2016")) or name
        return fetch(local, partial(read, sha256=sha256), f"{MULTI30K_URL}/{name}")

    train, valid, test = (
        list(zip(lines(f"{split}.de.gz", german), lines(f"{split}.en.gz", english), strict=True))
        for split, (german, english) in MULTI30K_SHA256.items()
    )
    note = (
        "German to English, test2016. BLEU is lower-cased, on sacrebleu's 13a tokens; the published figure "
        "is on spaCy's. Perplexity is per subword, so it does not compare with one per word."
    )
    return Texts("multi30k", train, valid, test, note)


def _lines(text: str) -> list[str]:
    # Not splitlines(), which also breaks at U+2028 and form feeds, and would shift all later pairs.
    return text.removesuffix("\n").split("\n")


def read_lines(path: Path) -> list[str]:
    if not (text := read_text(path)).strip():
        raise DeformerError(f"{path}: it is empty")
    return _lines(text)


def read_parallel(sources: Path, targets: Path) -> tuple[list[str], list[str]]:
    """Blank lines that end only one of the files shift nothing, so `targets` gains or loses them."""
    ours, theirs = read_lines(sources), read_lines(targets)
    shared = min(len(ours), len(theirs))
    if any(line.strip() for line in ours[shared:] + theirs[shared:]):
        raise DeformerError(
            f"{sources} has {len(ours):,} lines and {targets} has {len(theirs):,}: each line of one must "
            "pair with the same line of the other"
        )
    return ours, theirs[:shared] + [""] * (len(ours) - shared)


def read_pairs(sources: Path, targets: Path) -> tuple[list[Pair], list[str]]:
    """The pairs that have text on both sides, and any note about the others."""
    pairs = [(a.strip(), b.strip()) for a, b in zip(*read_parallel(sources, targets), strict=True)]
    if not (whole := [pair for pair in pairs if all(pair)]):
        raise DeformerError(f"{sources} and {targets} have no line with text in both")
    halves = [number for number, pair in enumerate(pairs, start=1) if any(pair) and not all(pair)]
    return whole, [
        f"{len(halves):,} pairs are left out, as only one of {sources.name} and {targets.name} has text "
        f"there; the first is line {first}. Check that the files are aligned."
        for first in halves[:1]
    ]


def hold_out(pairs: list[Pair], splits: int, name: str) -> list[list[Pair]]:
    """The training pairs, and then each held-out split. Pairs with the same source stay together."""
    keys = [hashlib.sha256(normalised(source, lowercase=True).encode()).digest() for source, _ in pairs]
    sources = sorted(set(keys))  # A shuffle that does not depend on the job's seed.
    size = min(max(round(HELD_OUT_SHARE * len(sources)), 1), MAX_HELD_OUT)
    if len(sources) <= splits * size:
        raise DeformerError(f"{name} has only {len(sources)} different lines, too few to hold any out")
    place = {source: 1 + index // size for index, source in enumerate(sources[: splits * size])}
    parts: list[list[Pair]] = [[] for _ in range(1 + splits)]
    for key, pair in zip(keys, pairs, strict=True):
        parts[place.get(key, 0)].append(pair)
    return parts
