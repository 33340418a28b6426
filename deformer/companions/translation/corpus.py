"""Pairs of lines as tokens, and batches of them."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deformer.companions.translation.settings import EOS, PAD, SOS, UNKNOWN, ModelSettings, Subwords
from deformer.companions.translation.texts import Pair, Texts
from deformer.companions.translation.vocabulary import Vocabulary, learn_subwords
from deformer.datasets import SPLITS, Dataset
from deformer.errors import DeformerError


@dataclass(frozen=True, kw_only=True)
class Corpus(Dataset):
    """A split is (pairs, source or target, start or length): places in `streams["tokens"]`."""

    source: Subwords
    target: Subwords
    test_pairs: list[Pair]  # As they were written: BLEU must not see what the vocabulary makes of them.
    notes: list[str]

    def padded(self, places: np.ndarray) -> np.ndarray:
        """The sentences at these (n, start or length) places, as (n, tokens)."""
        starts, lengths = places.T[..., None]
        steps = np.arange(lengths.max())
        return np.where(steps < lengths, self.streams["tokens"].take(starts + steps, mode="clip"), PAD)


def as_source(tokens: Sequence[int]) -> list[int]:
    """UNKNOWN never occurs in training, so its embedding would only be noise."""
    return [*(token for token in tokens if token != UNKNOWN), EOS]


def tokenise(texts: Texts, settings: ModelSettings, saved: tuple[Subwords, Subwords] | None = None) -> Corpus:
    """Unless they are `saved`, the vocabularies are learned, from the training pairs alone."""
    if empty := [split for split in SPLITS if not getattr(texts, split)]:
        raise DeformerError(f"{texts.name} has no {empty[0]} pairs")
    subwords = saved or [learn_subwords(lines, settings) for lines in zip(*texts.train, strict=True)]
    source, target = (Vocabulary(each, settings.lowercase) for each in subwords)
    tokens, lengths = array("i"), []
    kept: list[list[Pair]] = []
    notes = []
    for split in SPLITS:
        pairs, fitting = getattr(texts, split), []
        for pair in pairs:
            given, wanted = source.encode(pair[0]), target.encode(pair[1])
            if max(len(given), len(wanted)) <= settings.max_tokens:
                fitting.append(pair)
                for sentence in (as_source(given), [SOS, *wanted, EOS]):
                    tokens.extend(sentence)
                    lengths.append(len(sentence))
        kept.append(fitting)
        limit = f"longer than model.max_len ({settings.max_len} tokens)"
        if not fitting:
            raise DeformerError(f"every {split} pair of {texts.name} is {limit}: raise it")
        if len(fitting) < len(pairs):
            notes.append(
                f"{len(pairs) - len(fitting):,} of {len(pairs):,} {split} pairs are left out as {limit}."
            )

    places = np.stack([np.cumsum(lengths) - lengths, lengths], axis=1).reshape(-1, 2, 2)
    train, valid, test = np.split(places, np.cumsum([len(pairs) for pairs in kept[:2]]))
    note = " ".join(filter(None, [texts.note, *notes]))
    return Corpus(
        texts.name,
        train,
        valid,
        test,
        protocol={"train_size": len(train), "valid_size": len(valid)} | ({"note": note} if note else {}),
        streams={"tokens": np.asarray(tokens)},
        source=source.saved,
        target=target.saved,
        test_pairs=kept[2],
        notes=notes,
    )
