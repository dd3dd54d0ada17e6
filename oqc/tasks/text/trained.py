"""Loading the decoder of a finished run, and continuing a text with it."""

from collections.abc import Iterator
from functools import partial

import torch

from oqc.analysis.observe import device_of, evaluating
from oqc.config.settings import TextSettings
from oqc.models.seeding import seeded
from oqc.models.weights import Weights
from oqc.records.folder import RunFolder
from oqc.tasks.text.decoder import Decoder, build_decoder
from oqc.tasks.text.probe import probe_outputs


def load_decoder(run: RunFolder, settings: TextSettings, *, allow_changed_code: bool = False) -> Decoder:
    weights = Weights(run)
    with seeded(0):
        model = build_decoder(settings.model, settings.ffn, settings.dataset.context)
    weights.load_into(model, partial(probe_outputs, settings, model), allow_changed=allow_changed_code)
    return model.eval()


def continuation(model: Decoder, prompt: bytes, temperature: float, seed: int) -> Iterator[int]:
    """Draw one byte after another, without end. At a temperature of 0, each is the most likely one."""
    text, generator = list(prompt), torch.Generator().manual_seed(seed)
    while True:
        # A user's layer may accept only whole windows, and padding changes nothing before it.
        seen = text[-model.context :]
        window = torch.tensor([seen + [0] * (model.context - len(seen))], device=device_of(model))
        with evaluating(model):
            logits = model(window)[0, len(seen) - 1].cpu().double()
        if temperature:
            logits = logits / temperature - torch.empty_like(logits).exponential_(generator=generator).log()
        text.append(int(logits.argmax()))
        yield text[-1]
