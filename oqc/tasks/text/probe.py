"""Probes of the code that is particular to text. `oqc.models.probe` says how probes are taken."""

from functools import partial

import torch
from torch import Tensor, nn

from oqc.config.settings import ModelSettings, TextSettings
from oqc.models.matching import ffn_factory
from oqc.models.probe import (
    GENERATORS,
    LayerUnderProbe,
    exact,
    filled,
    flat,
    gradients,
    identity_of,
    probe_weight_decay,
    summary,
)
from oqc.models.seeding import seeded
from oqc.records.code import Probes, probe_key
from oqc.tasks.text.corpus import Text
from oqc.tasks.text.decoder import Decoder
from oqc.tasks.text.windows import TrainWindows

_TINY = ModelSettings(name="probe", depth=2, width=8, heads=2, mlp_ratio=1, match_tolerance=1)


def layer_of(settings: TextSettings, hidden: int) -> LayerUnderProbe:
    width, context = settings.model.width, settings.dataset.context
    factory = partial(ffn_factory(settings.ffn, width, grid=None), hidden)
    return LayerUnderProbe(factory, (2, context, width), [identity_of(settings, "ffn.", "model."), "text", context])


def probe_outputs(settings: TextSettings, model: Decoder) -> Probes:
    """Probe the forward pass, which decides whether stored weights still mean the same."""
    assert model.hidden
    tiny = _tiny_decoder()
    with torch.no_grad(), exact():
        own = {probe_key("decoder", size): summary([filled(tiny)(_bytes(size))]) for size in (8, model.context)}
    return layer_of(settings, model.hidden).outputs() | own


def probe_learning(settings: TextSettings, model: Decoder) -> Probes:
    """Probe what else training depends on."""
    assert model.hidden
    layer, tiny = layer_of(settings, model.hidden), _tiny_decoder()
    batches = TrainWindows(Text.of(bytes(range(256))), context=8, batch_size=4, seed=0, device=torch.device("cpu"))
    with exact():
        own = {
            probe_key("decoder's start", GENERATORS): summary([flat(tiny.parameters())]),
            probe_key("decoder", "in training"): summary([gradients(filled(tiny)(_bytes(8)), tiny.parameters())]),
            probe_key("order of the windows"): summary([flat(part for batch in batches.epoch(1) for part in batch)]),
        }
    return layer.learning() | probe_weight_decay(model, layer.conditions) | own


def _tiny_decoder() -> Decoder:
    """It is the same for every run, so that any two rows can be compared."""
    with seeded(0):
        return Decoder(_TINY, 8, nn.Identity)


def _bytes(count: int) -> Tensor:
    return torch.arange(count)[None] * 37 % 256
