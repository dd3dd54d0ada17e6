"""The largest input that is accepted. Each limit lies far beyond real use, so that only a slip meets it."""

import yaml

from oqc.config.checking import dotted_keys
from oqc.config.settings import Settings
from oqc.errors import OQCError

MAX_RUNS = 50_000  # of one command
MAX_NESTING = 32
MAX_VALUES = 100_000  # of one config, with its aliases and interpolations written out
MAX_PARAMETERS = 10**11  # every device holds the whole model

_LARGEST = {
    "epochs": 10**7,
    "batch_size": 10**7,
    "micro_batch": 10**7,
    "model.depth": 10**4,
    "model.width": 10**5,
    "model.mlp_ratio": 1000,
    "ffn.hidden": 10**6,
    "ffn.multiple": 10**6,
    "adapter.size": 10**5,
    "adapter.image_size": 10**4,
    "augment.randaugment_ops": 1000,
}
# A user's layer may mean something else by these keys.
_LARGEST_OF_BUNDLED_LAYERS = {
    "ffn.kernel_size": 1000,
    "ffn.occm_groups": 10**5,
    "ffn.gccm_groups": 1000,
    "ffn.experts": 10**4,
}


def check_run_count(count: int) -> None:
    if count > MAX_RUNS:
        raise OQCError(f"This asks for more than {MAX_RUNS:,} runs, which is the limit for one command. Split it up.")


def check_sizes(settings: Settings) -> None:
    values = dotted_keys(settings.model_dump())
    is_bundled = settings.ffn is not None and settings.ffn.target.startswith("oqc.")
    for key, limit in ((_LARGEST_OF_BUNDLED_LAYERS if is_bundled else {}) | _LARGEST).items():
        value = values.get(key)
        for number in value if isinstance(value, list) else [value]:
            if isinstance(number, int | float) and number > limit:
                raise OQCError(f"{key}={value} is too large. The limit is {limit:,}.")
    if (count := estimated_parameters(settings)) > MAX_PARAMETERS:
        raise OQCError(
            f"The model would have about {count:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            "Lower model.width, model.depth or ffn.hidden."
        )


def estimated_parameters(settings: Settings) -> int:
    """Estimate the blocks' parameters as if they had plain MLPs. A pretrained backbone counts as zero."""
    if settings.model is None or settings.ffn is None:
        return 0
    width = settings.model.width
    hidden = settings.ffn.hidden or round(settings.model.mlp_ratio * width)
    return settings.model.depth * (4 * width**2 + 2 * width * hidden)


def check_yaml(text: str, name: str) -> None:
    """Measure a document from the parser's events, before anything recurses into it or expands its aliases."""
    count = 0
    unclosed: list[tuple[str | None, int]] = []  # each list or mapping's anchor, and the count where it began
    sizes: dict[str | None, int] = {}  # by anchor
    for event in yaml.parse(text):
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else isinstance(event, yaml.NodeEvent)
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count - 1))
            sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor would never end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unclosed.pop()
            sizes[anchor] = count - start
        if len(unclosed) > MAX_NESTING:
            raise OQCError(f"{name} is nested too deeply. The limit is {MAX_NESTING} levels.")
        if count > MAX_VALUES:
            raise OQCError(f"{name} is too large. The limit is {MAX_VALUES:,} values, with its aliases written out.")
