"""The keys of our own optimizers, which are checked before any run starts. A user's go to its `_target_` as given."""

from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveFloat

from oqc.config.checking import validated
from oqc.config.section import Section, Share
from oqc.errors import OQCError

OWN_TARGETS = {name: f"oqc.training.optimizers.{name}" for name in ("adamw", "muon", "sgd")}


class OwnOptimizer(Section):
    name: str
    target: str = Field(alias="_target_")
    lr: PositiveFloat
    weight_decay: NonNegativeFloat
    betas: tuple[Share, Share] | None = None
    momentum: Share | None = None


def effective_optimizer(values: dict[str, Any]) -> dict[str, Any]:
    """Our names and our targets go together, so that no table shows one optimizer under another's name."""
    name = str(values.get("name"))
    target = values.get("_target_", OWN_TARGETS.get(name))
    if name not in OWN_TARGETS and target not in (None, *OWN_TARGETS.values()):
        return values
    if name not in OWN_TARGETS:
        raise OQCError(f"optimizer.name={name} needs a _target_ of its own, such as torch.optim.RMSprop.")
    if target != OWN_TARGETS[name]:
        raise OQCError(f"optimizer.name={name} is not optimizer._target_={target}. Give that its own name.")
    own = validated(OwnOptimizer, values | {"_target_": target}, "optimizer.")
    # An unused key would make a new run that computes the same.
    if (unused := {"adamw": "momentum", "sgd": "betas"}.get(name)) and getattr(own, unused) is not None:
        raise OQCError(f"optimizer.{unused} has no effect on {name}. Leave it out.")
    return own.model_dump(by_alias=True, exclude_none=True)
