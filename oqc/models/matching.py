"""The hidden width at which a model has the parameters or multiply-adds that it has with the MLP."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from math import ceil

from torch import Tensor, nn

from oqc.config.settings import FFNSettings, ModelSettings
from oqc.config.targets import bind_target, parameters_of, takes_any_key
from oqc.errors import OQCError
from oqc.layers.channel_maps import GCCM
from oqc.layers.feed_forward import FeedForward
from oqc.layers.init import INITS, init_as_ours
from oqc.models.contract import check_contract
from oqc.models.counting import count_macs, count_parameters, random_input
from oqc.models.seeding import seeded
from oqc.models.specimen import Specimen, explaining_failure

_WIDEST = 2**16


class NoMatch(OQCError):
    """No hidden width gives the size that was asked for."""


def ffn_factory(ffn: FFNSettings, width: int, grid: tuple[int, int] | None) -> Callable[[int], nn.Module]:
    """A function from the hidden width to a new layer. Without a `grid`, the tokens are a text."""
    offered = {"grid": grid} if grid else {"causal": True}
    options, init = ffn.options, None
    if "init" in options and "init" not in (parameters := parameters_of("ffn", ffn.target)):
        # A class that does not know the key leaves the initialization to us. One with **keys gets it all the same.
        init = options["init"] if takes_any_key(parameters) else options.pop("init")
        if init not in (None, *INITS) and "init" not in options:
            raise OQCError(f"ffn.init={init} is not valid. Choose {' or '.join(INITS)}, or null for the layer's own.")
    layer = bind_target("ffn", ffn.target, options, **offered)

    def make(hidden: int) -> nn.Module:
        try:
            built = layer(width, hidden)
            if init in INITS:
                _initialize(built, str(init), width)
        except (TypeError, ValueError) as error:
            raise OQCError(f"Cannot build ffn={ffn.name} at width {width}, hidden {hidden}: {error}") from error
        for part in built.modules():  # ours may be a part of the user's, which is also tried outside its model
            if isinstance(part, FeedForward) and part.grid is None:
                part.grid = grid
            if isinstance(part, GCCM) and ffn.gccm_order:
                part.set_order(ffn.gccm_order)
        return built

    return make


def _initialize(layer: nn.Module, init: str, width: int) -> None:
    """Initialize a user's layer as ours are. Those of ours inside it know how."""
    done: set[nn.Module] = set()
    for part in (part for part in layer.modules() if isinstance(part, FeedForward)):
        done |= {each for own in (part.host, part.complement, part.down) if own for each in own.modules()}
        if part.init != init:
            part.init = init
            part.init_weights()
    init_as_ours([part for part in layer.modules() if part not in done], init, width)


@seeded(0)  # trying widths draws numbers, and how many depends on the layer
def hidden_width(
    model: ModelSettings,
    ffn: FFNSettings,
    make_ffn: Callable[[int], nn.Module],
    make_bare: Callable[[], nn.Module],
    example: Tensor,
    tokens: int,
) -> int:
    """`make_bare` builds the model without feed-forward layers. `example` is an input of one example with `tokens`."""
    mlp_width = round(model.mlp_ratio * model.width)
    if ffn.hidden is not None or not ffn.match:
        return ffn.hidden or mlp_width
    bare, mlp = make_bare(), FeedForward(model.width, mlp_width, host="mlp", space=None)
    by_macs = ffn.match == "macs"
    outside = count_macs(bare, example) if by_macs else count_parameters(bare)

    def total(layer: nn.Module) -> int:
        own = count_macs(layer, random_input(1, tokens, model.width)) if by_macs else count_parameters(layer)
        return outside + model.depth * own

    name, multiple, unit = f"ffn={ffn.name}", ffn.multiple or 1, "multiply-adds" if by_macs else "parameters"
    try:
        with explaining_failure(name):
            return match_width(
                lambda hidden: total(make_ffn(hidden)), total(mlp), multiple, model.match_tolerance, unit
            )
    except NoMatch:
        # The cause may be weights that the count misses.
        check_contract(Specimen(name, partial(make_ffn, ceil(mlp_width / multiple) * multiple), tokens, model.width))
        raise


def match_width(
    count: Callable[[int], int], budget: int, multiple: int, tolerance: float, unit: str = "parameters"
) -> int:
    """The multiple of `multiple` whose `count(width)` is closest to `budget`. `count` must grow with width."""
    count = cache(count)
    upper = multiple
    while count(upper) < budget and upper < _WIDEST:
        upper *= 2
    widths = range(multiple, upper + 1, multiple)
    first_above = bisect_left(widths, budget, key=count)
    best = min(widths[max(first_above - 1, 0) : first_above + 1], key=lambda width: abs(count(width) - budget))
    if abs(count(best) - budget) > tolerance * budget:
        raise NoMatch(
            f"No hidden width matches the budget of {budget:,} {unit} within {tolerance:.1%}: the closest "
            f"multiple of {multiple} is {best}, with {count(best):,}. Lower the rank or the number of groups, "
            "raise model.match_tolerance, or pass ffn.match=false."
        )
    return best
