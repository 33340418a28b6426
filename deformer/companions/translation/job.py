"""A job that trains an encoder-decoder Transformer. Torch is imported only once its file is accepted."""

from typing import TYPE_CHECKING, Any, cast

from deformer.companions.job import CompanionJob
from deformer.companions.translation import settings, texts
from deformer.companions.translation.corpus import Corpus, tokenise
from deformer.companions.translation.settings import JobSettings, Seq2SeqSpec
from deformer.datasets import Dataset
from deformer.errors import tell, tell_notes

if TYPE_CHECKING:
    from deformer.companions.seq2seq import Seq2Seq
    from deformer.companions.translation.task import TranslationTask
    from deformer.companions.translation.translator import Translator


class TranslationJob(CompanionJob[JobSettings]):
    kind = "seq2seq"
    schema = JobSettings
    spec_schema = Seq2SeqSpec
    own_data = "a text file, such as ./sources.txt"
    free_model_keys = ("dropout_p",)

    @classmethod
    def complete(cls, job: dict[str, Any]) -> dict[str, Any]:
        return settings.complete(job)

    def read_data(self) -> Corpus:
        benchmark = {"patterns": texts.patterns, "multi30k": texts.multi30k}.get(self.settings.train.dataset)
        return self.tokenise(benchmark() if benchmark else self._read_files())

    def tokenise(self, pairs: texts.Texts) -> Corpus:
        """Weights keep their vocabulary: another release of the library might learn a different one."""
        from deformer import storage

        saved = None
        if storage.weights_file(self.folder):
            spec = cast(Seq2SeqSpec, self._saved_spec(self.folder))
            self.check_same_model(spec.settings)
            saved = spec.source, spec.target
        corpus = tokenise(pairs, self.settings.model, saved)
        self._tell(corpus.notes)
        return corpus

    def _read_files(self) -> texts.Texts:
        train = self.settings.train
        pairs = self._read_pairs(train.dataset, cast(str, train.targets))
        given = [names and self._read_pairs(*names) for names in (train.valid_files, train.test_files)]
        rest, *held_out = texts.hold_out(pairs, given.count(None), train.dataset)
        valid, test = (split or held_out.pop() for split in given)
        return texts.Texts(self.dataset_path.name, rest, valid, test)

    def _read_pairs(self, *names: str) -> list[texts.Pair]:
        pairs, notes = texts.read_pairs(*map(self.find, names))
        self._tell(notes)
        return pairs

    def _tell(self, notes: list[str]) -> None:
        tell_notes(notes if self.processes.leads else ())

    def model_spec(self, data: Dataset) -> Seq2SeqSpec:
        assert isinstance(data, Corpus)
        return Seq2SeqSpec(settings=self.settings.model, source=data.source, target=data.target)

    @classmethod
    def new_model(cls, spec: Seq2SeqSpec) -> "Seq2Seq":
        from deformer.companions.seq2seq import Seq2Seq

        return Seq2Seq(spec)

    def task(self, model: "Seq2Seq", data: Dataset) -> "TranslationTask":
        from deformer.allocator import keep_freed_memory
        from deformer.companions.translation.task import TranslationTask

        keep_freed_memory()
        return TranslationTask(model, data, self.settings.train)

    def report(self, model: "Seq2Seq", data: Dataset, results: dict[str, Any]) -> None:
        from deformer.companions.loss_plot import draw_losses

        assert isinstance(data, Corpus)
        toy = self.settings.train.dataset == "patterns"
        sources = texts.EXAMPLES if toy else [source for source, _ in data.test_pairs[: len(texts.EXAMPLES)]]
        outputs = self.for_use(model).translate(sources, self.settings.train.beam, notes_to=lambda _: None)
        for index, (source, output) in enumerate(zip(sources, outputs, strict=True)):
            print(f"Example {index}\nInput: {source}\n{'Continuation' if toy else 'Translation'}: {output}\n")
        tell(f"The losses are drawn in {draw_losses(self.folder)}")

    @classmethod
    def for_use(cls, model: "Seq2Seq") -> "Translator":
        from deformer.companions.translation.translator import Translator

        return Translator(model)


JOB = TranslationJob
