"""The properties of a layer on which a recorded figure depends. Each is tested by trying the layer on noise."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from oqc.errors import OQCError, first_few
from oqc.models.aux_loss import aux_layers, aux_loss
from oqc.models.probe import noise
from oqc.models.seeding import seeded
from oqc.models.specimen import Specimen, differs, explaining_failure, output_of, randomized

_CALLS_IF_RANDOM = 64  # a random branch may be rare
_STEPS = 16  # a step may skip a part by chance


def check_contract(specimen: Specimen) -> None:
    """Raise with the likely cause unless the layer has all the properties."""
    properties = (_keeps_shape, _is_built_whole, _follows_seed, _is_a_function, _is_counted, _is_trained, _is_saved)
    with explaining_failure(specimen.name):
        for violation_of in properties:
            if violation := violation_of(specimen):
                raise OQCError(f"{specimen.name} cannot be given a fair test. {violation}")


@torch.no_grad()
def _keeps_shape(specimen: Specimen) -> str:
    for size, training in ((4, True), (4, False), (1, False)):
        y = output_of(specimen.new().train(training), x := specimen.batch(size))
        if not isinstance(y, Tensor):
            return f"It returns a {type(y).__name__}. Return one tensor, and any extra loss from aux_loss()."
        if y.shape != x.shape:
            return f"It maps the shape {list(x.shape)} to {list(y.shape)}. Its output must have its input's shape."
    return ""


@torch.no_grad()
def _is_built_whole(specimen: Specimen) -> str:
    layer = specimen.new()
    before = dict(layer.named_parameters())
    with _EmptyAsNaN():
        unset = [name for name, weight in specimen.new().named_parameters() if weight.isnan().any()]
    if unset:
        return f"It never initializes {first_few(unset)}. After torch.empty, call a function of nn.init."
    output_of(layer.train(), specimen.batch())
    if late := [name for name, weight in layer.named_parameters() if weight is not before.get(name)]:
        return f"It creates {first_few(late)} in forward, too late to be counted or trained. Create it in __init__."
    return ""


class _EmptyAsNaN(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        is_empty = function in (torch.empty, torch.empty_like, Tensor.new_empty) and result.is_floating_point()
        return result.detach().fill_(torch.nan).requires_grad_(result.requires_grad) if is_empty else result


def _follows_seed(specimen: Specimen) -> str:
    layers, next_draws = [], []
    for seed in (0, 1):
        with seeded(seed), torch.device("cpu"):
            layers.append(dict(specimen.factory().named_parameters()))
            next_draws.append(torch.rand(4))
    first, second = layers
    if shared := [name for name, weight in first.items() if weight is second.get(name)]:
        return f"All its instances share {first_few(shared)}, so one run would train the next. Create it in __init__."
    equal = [weight for name, weight in first.items() if torch.equal(weight, second.get(name, weight + 1))]
    if len(equal) == len(first) > 0 or any(map(_is_random_matrix, equal)) or torch.equal(*next_draws):
        return (
            "Different seeds give it the same weights, so its intervals would be too narrow. Draw them from torch's "
            "global generator, and do not call torch.manual_seed."
        )
    return ""


def _is_random_matrix(weight: Tensor) -> bool:
    """A matrix that is fixed by design repeats its values, as the identity does, or changes smoothly."""
    if not (weight.is_floating_point() and weight.squeeze().ndim > 1 and weight.numel() > 32):
        return False
    matrix = weight.detach().squeeze().flatten(1)
    neighbours = (torch.stack([each[1:].flatten(), each[:-1].flatten()]) for each in (matrix, matrix.T))
    return len(matrix.unique()) > 0.9 * matrix.numel() and all(pair.corrcoef()[0, 1].abs() < 0.5 for pair in neighbours)


@torch.no_grad()
def _is_a_function(specimen: Specimen) -> str:
    """In evaluation, an example's output depends on that example and the weights alone."""
    x, others = specimen.batch(), specimen.batch(seed=1)
    for layer in specimen.as_if_trained():
        with seeded(0):
            state, expected = torch.get_rng_state(), layer.eval()(x.clone())
            calls = 2 if torch.equal(state, torch.get_rng_state()) else _CALLS_IF_RANDOM
        output_of(layer, others)
        if any(differs(output_of(layer, x, seed), expected).any() for seed in range(1, calls)):
            return (
                "In evaluation, the same input gives another output on each call. The likely cause is dropout, noise "
                "or an update of its state that ignores self.training, or a module that is made in forward. F.dropout "
                "needs training=self.training."
            )
        for place in (0, len(x) - 1):
            batch = others.clone()
            batch[place] = x[place]
            among_others, alone = output_of(layer, batch)[place], output_of(layer, x[place, None])[0]
            # At another batch size products round differently, which can tip a router for a few tokens.
            if differs(among_others, expected[place]).any() or differs(alone, expected[place]).float().mean() > 0.1:
                return (
                    "In evaluation, an example's output depends on the rest of its batch. The likely cause is an "
                    "operation along dimension 0, such as attention without batch_first=True, a mean or a softmax "
                    "over the batch, or a reshape that mixes examples."
                )
    return ""


def _is_counted(specimen: Specimen) -> str:
    layer = specimen.new().train()
    # Of two calls, because a tensor that only one of them has is no weight.
    first, second = (_leaves(output_of(layer, specimen.batch())) for _ in range(2))
    if unknown := (first & second) - set(layer.parameters()):
        shapes = first_few(sorted(str(list(weight.shape)) for weight in unknown))
        return (
            f"It uses weights that parameters() does not list, of shape {shapes}. They would not be counted, trained "
            "or saved. Keep modules in an nn.ModuleList, and assign each nn.Parameter directly to an attribute."
        )
    return ""


def _leaves(output: Tensor) -> set[Tensor]:
    """The tensors that a backward pass from `output` would give a gradient."""
    waiting, seen = [output.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [parent for parent, _ in node.next_functions]
    return {node.variable for node in seen if hasattr(node, "variable")}


def _is_trained(specimen: Specimen) -> str:
    # On both sides of the initial weights, since a weight may start at the edge of a clamp.
    layers = [randomized(specimen.new(), kept=1, scale=scale).train() for scale in (0.1, -0.1)]
    idle = set.intersection(*(_without_gradient(layer, specimen.batch()) for layer in layers))
    if used := [name for name in sorted(idle) if _matters(layers[0], name, specimen.batch())]:
        return (
            f"It uses {first_few(used)}, but training would never change that. The likely cause is "
            "requires_grad=False, detach(), .data, no_grad or a step function. Keep a fixed tensor in a buffer."
        )
    return ""


def _without_gradient(layer: nn.Module, x: Tensor) -> set[str]:
    for seed in range(_STEPS):
        y = output_of(layer, x.requires_grad_(), seed)
        if (loss := (y * noise(*y.shape, seed=2)).sum() + aux_loss(aux_layers(layer))).requires_grad:
            loss.backward()
        if not (idle := {name for name, each in layer.named_parameters() if each.grad is None or not each.grad.any()}):
            break
    return idle


@torch.no_grad()
def _matters(layer: nn.Module, name: str, x: Tensor) -> bool:
    weight, expected = layer.get_parameter(name), output_of(layer.eval(), x)
    if not weight.is_floating_point():
        return False
    weight.add_(noise(*weight.shape, seed=1))
    return bool(differs(output_of(layer, x), expected).any())


@torch.no_grad()
def _is_saved(specimen: Specimen) -> str:
    trained, loaded, x = randomized(specimen.new(), kept=1, scale=0.1), specimen.new(seed=1), specimen.batch()
    output_of(trained.train(), specimen.batch(seed=1))
    extra = loaded.load_state_dict(trained.state_dict(), strict=False).unexpected_keys
    modes = (differs(output_of(loaded.train(mode), x), output_of(trained.train(mode), x)) for mode in (False, True))
    if extra or any(tokens.any() for tokens in modes):
        return (
            "A new layer that loads its state_dict gives other outputs, so the saved model would not be the trained "
            "one. The likely cause is a random tensor or a state in a plain attribute. Register it in __init__, as a "
            "parameter or a persistent buffer."
        )
    return ""
