"""Text to token numbers and back. The end of a line is a token."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Self

import numpy as np

from deformer.companions.sequences.settings import Unit

LINE_END, UNKNOWN = 0, 1
_RESERVED = ("\n", "<unk>")


def tokens_of(text: str, unit: Unit) -> Iterable[str]:
    # An accent may be typed as part of its letter, or after it.
    text = unicodedata.normalize("NFC", text)
    return text if unit == "char" else _words(text)


def _words(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r"\S+|\n", text))


class Vocabulary:
    def __init__(self, tokens: Sequence[str], unit: Unit) -> None:
        self.tokens, self.unit = tuple(tokens), unit
        self.numbers = {token: number for number, token in enumerate(tokens)}

    @classmethod
    def of(cls, text: str, unit: Unit, size: int, least_count: int = 1) -> Self:
        counts = Counter(tokens_of(text, unit)).most_common()
        common = (token for token, count in counts if count >= least_count)
        return cls(list(dict.fromkeys(chain(_RESERVED, common)))[:size], unit)

    def encode(self, text: str) -> np.ndarray:
        """It begins with a line end, from which the first token is predicted."""
        numbers = map(self.numbers.get, tokens_of(text, self.unit), repeat(UNKNOWN))
        return np.fromiter(chain([LINE_END], numbers), np.int32)

    def unknown(self, text: str) -> int:
        return sum(token not in self.numbers for token in tokens_of(text, self.unit))

    def decode(self, numbers: Iterable[int], after: str) -> str:
        """Text that can be appended to `after`."""
        tokens = [self.tokens[number] for number in numbers]
        if self.unit == "char":
            return "".join(tokens)
        return re.sub(" ?\n ?", "\n", " " * bool(after[-1:].strip()) + " ".join(tokens))
