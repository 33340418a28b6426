"""Text to subword tokens and back."""

import base64
import io
import re
import unicodedata
from collections.abc import Sequence

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from deformer.companions.translation.settings import EOS, PAD, SOS, UNKNOWN, ModelSettings, Subwords
from deformer.errors import DeformerError

MAX_LEARNING_LINES = 200_000  # More take minutes, and change few pieces.
_ODD_SPACE = re.compile(r"[^\S ]")


def normalised(line: str, lowercase: bool) -> str:
    """An accent is the same whether it was typed as one character or two."""
    return unicodedata.normalize("NFC", line.lower() if lowercase else line).strip()


def learn_subwords(lines: Sequence[str], settings: ModelSettings) -> Subwords:
    """Byte-pair encoding, with a piece for every character of `lines`. It draws nothing at random."""
    lines, model = [normalised(line, settings.lowercase) for line in lines], io.BytesIO()
    characters = sorted({character for line in lines for character in line} - set(" \t\0"))
    SentencePieceTrainer.train(
        sentence_iterator=iter([*lines[:: 1 + len(lines) // MAX_LEARNING_LINES], *characters]),
        model_writer=model,
        model_type="bpe",
        vocab_size=max(settings.vocabulary_size, len(characters) + 6),  # Four marks, the space and the tab.
        hard_vocab_limit=False,
        character_coverage=1.0,
        user_defined_symbols=["\t"],  # The library would leave it out.
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        bos_id=SOS,
        eos_id=EOS,
        pad_id=PAD,
        unk_id=UNKNOWN,
        num_threads=1,
        minloglevel=2,
    )
    size = len(SentencePieceProcessor(model_proto=model.getvalue()))
    return Subwords(size=size, sentencepiece=base64.b64encode(model.getvalue()).decode())


class Vocabulary:
    def __init__(self, saved: Subwords, lowercase: bool) -> None:
        self.saved, self.lowercase = saved, lowercase
        try:
            self.pieces = SentencePieceProcessor(model_proto=base64.b64decode(saved.sentencepiece))
            whole = bool(saved.sentencepiece) and len(self.pieces) == saved.size
        except (ValueError, RuntimeError):
            whole = False
        if not whole:
            raise DeformerError("the vocabulary in model.json is damaged")

    def encode(self, line: str) -> list[int]:
        """Without start and end marks. Characters that training never met become UNKNOWN."""
        return self.pieces.encode(_ODD_SPACE.sub(self._known_space, normalised(line, self.lowercase)))

    def _known_space(self, match: re.Match[str]) -> str:
        """Unknown characters are skipped, but skipping a no-break space would join two words."""
        return " " if self.pieces.piece_to_id(match[0]) == UNKNOWN else match[0]

    def decode(self, tokens: Sequence[int]) -> str:
        return self.pieces.decode(list(tokens))

    def begins_word(self, token: int) -> bool:
        return self.pieces.id_to_piece(token).startswith("\u2581")
