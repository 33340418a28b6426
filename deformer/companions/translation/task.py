"""Teacher forcing for the loss, and free-running decoding for the test."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from deformer.companions.layers import batched_by_length
from deformer.companions.seq2seq import Seq2Seq
from deformer.companions.translation.corpus import Corpus
from deformer.companions.translation.loss import smoothed_loss
from deformer.companions.translation.scores import text_scores
from deformer.companions.translation.settings import PAD, TrainSettings
from deformer.companions.translation.translator import Translator
from deformer.metrics import pooled
from deformer.precision import autocast, batch_values
from deformer.training.base_task import BaseTask, Loss, TestReport
from deformer.training.memory import send


class TranslationTask(BaseTask):
    model: Seq2Seq
    data: Corpus
    settings: TrainSettings
    reads_rows = True
    test_passes = 10

    def shuffled(self, generator: torch.Generator) -> Tensor:
        return batched_by_length(self.train_data[..., 1].amax(1), self.settings.batch_size, generator)

    def loss(self, rows: Tensor) -> Loss:
        places = self.train_data[rows].numpy()
        hidden, wanted = self._teach(places)
        total = smoothed_loss(self.model.head, hidden, wanted, self.settings.label_smoothing)
        return total, int(_target_tokens(places).sum())

    def validate(self, limit: int | None = None) -> float:
        return self._token_nll(self.data.valid[self.valid_rows[:limit]])[0]

    def test(self) -> TestReport:
        nll, nll_error = self._token_nll(self.data.test[self.test_rows])
        sources, references = zip(*(self.data.test_pairs[row] for row in self.test_rows), strict=True)
        with autocast(self.settings.eval_precision, self.device):
            own = sources[self.processes.share(len(sources))]
            translated = Translator(self.model).translate(own, self.settings.beam, notes_to=lambda _: None)
        translations = [line for part in self.processes.gather(translated) for line in part]
        scores, errors = text_scores(translations, references, self.model.spec.settings.lowercase)
        perplexity = math.exp(min(nll, 700))  # Or a model that has diverged would overflow a float.
        scores |= {"perplexity": perplexity, "beam": self.settings.beam, "examples": len(sources)}
        return TestReport(nll, scores, errors | {"perplexity": nll_error and perplexity * nll_error})

    def _teach(self, places: np.ndarray) -> tuple[Tensor, Tensor]:
        """What the head reads at each token of the targets, and the tokens that come next."""
        source, target = (
            send(torch.from_numpy(self.data.padded(places[:, side])).long(), self.device) for side in (0, 1)
        )
        return self.model.decode(target[:, :-1], self.model.encode(source)), target[:, 1:]

    @torch.no_grad()
    def _token_nll(self, places: np.ndarray) -> tuple[float, float | None]:
        """Nats per target token, unsmoothed, and the standard error."""
        self.model.eval()
        places = places[_target_tokens(places).argsort(kind="stable")]
        width = max(self.model.spec.target.size, self.model.spec.settings.d_ff)
        size = max(batch_values(self.device) // (width * int(places[..., 1].mean())), 1)
        # Batches are dealt in turn, so that each process gets short and long ones.
        starts, count = range(0, len(places), size), self.processes.count
        rows = [torch.zeros(0, 2, device=self.device)]
        for start in starts[self.processes.rank :: count]:
            with autocast(self.settings.eval_precision, self.device):
                hidden, wanted = self._teach(places[start : start + size])
                logits = self.model.head(hidden).flatten(0, 1).float()
            nll = F.cross_entropy(logits, wanted.flatten(), ignore_index=PAD, reduction="none")
            rows.append(torch.stack([nll.view(wanted.shape).sum(1), (wanted != PAD).sum(1)], dim=1))
        sums, tokens = torch.cat(self.processes.gather(torch.cat(rows).cpu())).double().T
        return pooled(sums, tokens)


def _target_tokens(places: np.ndarray) -> np.ndarray:
    """Those that are predicted: the end mark is, and the start mark is not."""
    return places[:, 1, 1] - 1
