"""A trained encoder-decoder Transformer, as `deformer.companions.load` returns it."""

import re
from collections.abc import Callable, Iterator, Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from deformer.companions.seq2seq import Seq2Seq
from deformer.companions.translation import DEFAULT_BEAM, MAX_BEAM
from deformer.companions.translation.corpus import as_source
from deformer.companions.translation.decoding import beam_search
from deformer.companions.translation.settings import PAD, UNKNOWN
from deformer.companions.translation.vocabulary import Vocabulary
from deformer.errors import DeformerError, tell, tell_notes
from deformer.precision import batch_values

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])")  # Chinese and Japanese use no space.


class Translator:
    def __init__(self, model: Seq2Seq) -> None:
        self.model, self.settings = model, model.spec.settings
        self.source = Vocabulary(model.spec.source, self.settings.lowercase)
        self.target = Vocabulary(model.spec.target, self.settings.lowercase)

    def translate(
        self, lines: Sequence[str], beam: int = DEFAULT_BEAM, notes_to: Callable[[str], None] = tell
    ) -> list[str]:
        """One translation for each line. A blank line stays blank, and a beam of 1 is greedy."""
        if isinstance(lines, str) or not all(isinstance(line, str) for line in lines):
            raise DeformerError("translate takes a list of lines, each a string")
        if not 1 <= beam <= MAX_BEAM:
            raise DeformerError(f"the beam must be from 1 to {MAX_BEAM}, not {beam}")
        parts = [list(self._parts(line)) for line in lines]
        tell_notes(self._notes(parts), notes_to)
        translated = self._search({part for line in parts for part in line}, beam)
        return [" ".join(translated[part] for part in line).strip() for line in parts]

    def _parts(self, text: str) -> Iterator[tuple[int, ...]]:
        """The line's tokens, or those of its sentences if it is too long. Theirs may need cutting too."""
        limit, tokens = self.settings.max_tokens, self.source.encode(text)
        sentences = [tokens] if len(tokens) <= limit else map(self.source.encode, _SENTENCE_END.split(text))
        for sentence in sentences:
            start = 0
            while start < len(sentence):
                end = start + limit
                if end < len(sentence):
                    end = next(
                        (n for n in range(end, start, -1) if self.source.begins_word(sentence[n])), end
                    )
                yield tuple(sentence[start:end])
                start = end

    def _notes(self, parts: list[list[tuple[int, ...]]]) -> Iterator[str]:
        kinds = {
            "characters that the model has never seen were skipped": [
                any(UNKNOWN in part for part in line) for line in parts
            ],
            f"text longer than max_len ({self.settings.max_len} tokens) was translated in parts": [
                len(line) > 1 for line in parts
            ],
        }
        for what, found in kinds.items():
            if any(found):
                first = found.index(True) + 1
                yield f"{what} in {sum(found):,} of {len(found):,} lines; the first is line {first}."

    def _search(self, parts: set[tuple[int, ...]], beam: int) -> dict[tuple[int, ...], str]:
        """Parts of like length share a batch, and those that repeat are translated once."""
        model, ordered = self.model.eval(), sorted(parts, key=lambda part: (len(part), part))
        per_hypothesis = max(model.spec.target.size, 32 * self.settings.d_model)  # Its logits, or its cache.
        size = max(batch_values(model.device) // (2 * beam * per_hypothesis), 1)
        translated: dict[tuple[int, ...], str] = {}
        for start in range(0, len(ordered), size):
            batch = ordered[start : start + size]
            source = pad_sequence([torch.tensor(as_source(part)) for part in batch], True, PAD)
            found = beam_search(model, source.to(model.device), beam)
            translated |= dict(zip(batch, map(self.target.decode, found), strict=True))
        return translated
