from functools import cache

import pytest
import torch

from oqc.config.compose import compose_settings
from oqc.models.seeding import seeded
from oqc.tasks.images.build import build_model
from oqc.tasks.images.data.dataset import Split

SMALL = ("dataset=digits", "model=tiny", "model.depth=2", "model.width=16", "ffn.hidden=32", "ffn.rank=6")


@pytest.fixture(scope="session")
def small_settings():
    @cache
    def compose(ffn, *overrides):
        return compose_settings([f"ffn={ffn}", *SMALL, *overrides])

    return compose


@pytest.fixture(scope="session")
def small_model(small_settings):
    """A new model whose complements matter, and whose gates differ wherever they can."""

    def build(ffn, *overrides):
        with seeded(0), torch.no_grad():
            model = build_model(small_settings(ffn, *overrides), classes=10)
            for name, parameter in model.named_parameters():
                if "complement.gate" in name or "down.weight" in name or name == "head.weight":
                    parameter.normal_(std=0.3)
        model.classes = list("0123456789")
        return model.eval()

    return build


@pytest.fixture
def split():
    images = torch.randint(256, (50, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return Split(images, torch.arange(50) % 4)
