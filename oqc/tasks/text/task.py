"""Language modelling as a task."""

import logging
import math
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oqc.analysis.measure import Findings, measure_complements
from oqc.analysis.observe import complement_layers, device_of, evaluating
from oqc.analysis.redundancy import redundancy
from oqc.config.settings import TextSettings
from oqc.errors import OQCError
from oqc.models.probe import LayerUnderProbe
from oqc.models.seeding import seeded
from oqc.models.specimen import explaining_failure
from oqc.models.weights import write_weights
from oqc.records.code import Probes
from oqc.records.folder import RunFolder
from oqc.records.result import DataFacts
from oqc.tasks.base import Batch, Task
from oqc.tasks.text import wikitext
from oqc.tasks.text.causality import check_causal
from oqc.tasks.text.corpus import Corpus, Text
from oqc.tasks.text.decoder import Decoder, build_decoder
from oqc.tasks.text.own import read_own
from oqc.tasks.text.probe import layer_of, probe_learning, probe_outputs
from oqc.tasks.text.trained import load_decoder
from oqc.tasks.text.windows import TrainWindows, windows, windows_in

log = logging.getLogger(__name__)

_ANALYSED_BYTES = 2**17


class TextTask(Task[TextSettings, Decoder]):
    @property
    def _is_wikitext(self) -> bool:
        return self.settings.dataset.kind == "wikitext2"

    @cached_property
    def _corpus(self) -> Corpus:
        dataset = self.settings.dataset
        return wikitext.read_wikitext(dataset.path, self.settings.data_dir) if self._is_wikitext else read_own(dataset)

    @cached_property
    def _splits(self) -> tuple[Text, Text]:
        """The text to train on, and the text to evaluate on."""
        settings, corpus = self.settings, self._corpus
        trained, evaluated = corpus.train.split(settings.holdout) if settings.holdout else (corpus.train, corpus.test)
        trained, evaluated = trained[: settings.train_subset], evaluated[: settings.test_subset]
        if len(trained) <= self.tokens or len(evaluated) < 2:
            raise OQCError(
                f"{settings.dataset.name} is too short: it has {len(trained):,} bytes to train on and "
                f"{len(evaluated):,} to evaluate on. Training needs more than dataset.context={self.tokens}, "
                "and evaluation needs 2."
            )
        return trained, evaluated

    @property
    def official_fingerprint(self) -> str | None:
        return wikitext.FINGERPRINT if self._is_wikitext else None

    def is_at_hand(self) -> bool:
        return bool(self.settings.dataset.path or wikitext.find_wikitext(None, self.settings.data_dir))

    def prepare(self) -> str:
        return self._corpus.fingerprint

    def announce(self) -> None:
        corpus, _ = self._corpus, self._splits  # a text that is too short is refused here, before any run
        log.info(
            "train %s bytes | test %s bytes | %s", f"{len(corpus.train):,}", f"{len(corpus.test):,}", corpus.summary
        )

    def planned_examples(self) -> int:
        whole = (wikitext.TRAIN_BYTES if self._is_wikitext else len(self._corpus.train)) * (1 - self.settings.holdout)
        return round(min(whole, self.settings.train_subset or whole)) // self.tokens

    def facts(self) -> DataFacts:
        trained, evaluated = self._splits
        return DataFacts(train=len(trained), evaluated=len(evaluated), partial=False, fingerprint=self.prepare())

    @property
    def tokens(self) -> int:
        return self.settings.dataset.context

    def build(self, recorded: DataFacts | None = None) -> Decoder:
        model = build_decoder(self.settings.model, self.settings.ffn, self.tokens)
        assert model.hidden
        if not recorded:  # a finished run has passed
            with seeded(0), torch.device("cpu"), explaining_failure(f"ffn={self.settings.variant}"):
                layer = layer_of(self.settings, model.hidden).factory()
                check_causal(layer, self.settings.variant, self.tokens, self.settings.model.width)
        return model

    def random_batch(self, model: Decoder, size: int) -> Batch:
        """31 random bytes that repeat, so that each has one successor and a model can fit them."""
        cycle = np.random.RandomState(0).permutation(256)[:31].astype(np.uint8)
        return windows(Text.of(np.resize(cycle, size * self.tokens + 1).tobytes()), self.tokens, range(size))

    def layer(self, hidden: int, recorded: DataFacts) -> LayerUnderProbe:
        return layer_of(self.settings, hidden)

    def probes(self, model: Decoder) -> Probes:
        return probe_outputs(self.settings, model) | probe_learning(self.settings, model)

    def save(self, model: Decoder, path: Path) -> None:
        write_weights(model, {}, path)

    def load(self, run: Path) -> Decoder:
        return load_decoder(RunFolder(run), self.settings)

    def batches(self, model: Decoder, device: torch.device) -> TrainWindows:
        return TrainWindows(self._splits[0], self.tokens, self.settings.batch_size, self.settings.seed, device)

    def random_batches(self, model: Decoder, device: torch.device, steps: int) -> TrainWindows:
        text = Text.of(np.random.default_rng(0).bytes(steps * self.settings.batch_size * self.tokens + 1))
        return TrainWindows(text, self.tokens, self.settings.batch_size, self.settings.seed, device)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """A window's loss is the mean over its bytes, in nats."""
        last = outputs.ndim - 2
        return F.cross_entropy(outputs.float().flatten(0, last), targets.flatten(0, last)) * len(outputs)

    @torch.no_grad()
    def tally(self, model: Decoder, share: slice, batch_size: int) -> Tensor:
        """The summed loss in nats, and the bytes that were scored."""
        text, device, nats, scored = self._splits[1], device_of(model), 0.0, 0
        numbers = iter(windows_in(text, self.tokens, share))
        while chosen := list(islice(numbers, batch_size)):
            inputs, targets = windows(text, self.tokens, chosen)
            logits = model(inputs.to(device)).float().flatten(0, 1)
            nats += F.cross_entropy(logits, targets.to(device).flatten(), reduction="sum").item()
            scored += int((targets >= 0).sum())
        return torch.tensor([nats, scored], device=device)

    def figures(self, totals: Tensor) -> dict[str, float]:
        nats, scored = totals.tolist()
        return {"loss": nats / scored, "bits_per_byte": nats / scored / math.log(2)}

    def first_inputs(self, count: int) -> Tensor:
        text = self._splits[1]
        whole = windows_in(text, self.tokens)[: max(1, (len(text) - 1) // self.tokens)]
        return windows(text, self.tokens, whole[:count])[0]

    def analyze(self, model: Decoder, batch_size: int) -> dict[str, Any]:
        found, inputs = Findings(), self.first_inputs(max(1, _ANALYSED_BYTES // self.tokens))
        found.values["bytes"] = inputs.numel()
        if complement_layers(model):
            with found.attempt("model"), evaluating(model):
                measure_complements(model, inputs, batch_size, found)
                found.take("redundancy", redundancy, model, inputs, batch_size)
        return found.as_record()
