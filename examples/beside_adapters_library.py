"""Our adapters on BERT beside those of the `adapters` library: outputs with copied weights, and a step's time.

That library needs an older transformers, so give it an environment of its own, and run this from a checkout:

    python -m venv runs/peer && runs/peer/bin/pip install adapters torch tabulate
    PYTHONPATH=. runs/peer/bin/python examples/beside_adapters_library.py
"""

import argparse
import copy
import json
import statistics
import time
from pathlib import Path
from typing import Any

import adapters
import torch
import transformers as hf
from torch import nn

import oqc
from oqc.files import write_atomically


def twins(bert: nn.Module, kind: str, config: Any) -> tuple[nn.Module, nn.Module]:
    """Ours and theirs, with the same random adapters."""
    activation = {"swish": "silu"}.get(config.non_linearity, config.non_linearity)
    ours, theirs = oqc.add_adapters(copy.deepcopy(bert), kind, activation=activation), copy.deepcopy(bert)
    adapters.init(theirs)
    theirs.add_adapter("task", config)
    theirs.train_adapter("task")
    for mine, other in zip(trained(ours), trained(theirs), strict=True):
        other.data.copy_(nn.init.normal_(mine, std=0.05))
    return ours.eval(), theirs.eval()


def trained(model: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in model.parameters() if weight.requires_grad]


@torch.no_grad()
def difference(a: nn.Module, b: nn.Module, ids: torch.Tensor) -> float:
    return (a(ids).last_hidden_state - b(ids).last_hidden_state).abs().max().item()


def step_times(models: tuple[nn.Module, ...], ids: torch.Tensor, steps: int) -> list[list[float]]:
    """CPU seconds. The models take turns, in changing order, so that other load falls on both alike."""
    contenders = [(model.train(), torch.optim.AdamW(trained(model), 1e-4), []) for model in models]
    for step in range(-3, steps):
        for model, optimizer, times in contenders[:: 1 if step % 2 else -1]:
            start = time.process_time()
            model(ids).last_hidden_state[..., 0].square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            times += [time.process_time() - start] if step >= 0 else []
    return [times for *_, times in contenders]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="any BERT")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--out", type=Path, default=Path("runs/adapters_library.json"))
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    bert = hf.BertModel.from_pretrained(options.model)
    ids = torch.randint(1000, bert.config.vocab_size, (8, 32))

    houlsby = twins(bert, "houlsby", adapters.DoubleSeqBnConfig())
    differences = {
        "houlsby, DoubleSeqBnConfig()": difference(*houlsby, ids),
        "houlsby, no adapter": difference(houlsby[0], bert, ids),
        "pfeiffer, SeqBnConfig()": difference(*twins(bert, "pfeiffer", adapters.SeqBnConfig()), ids),
        "pfeiffer, SeqBnConfig(original_ln_before=False)": difference(
            *twins(bert, "pfeiffer", adapters.SeqBnConfig(original_ln_before=False)), ids
        ),
    }
    ours, theirs = step_times(houlsby, ids, options.steps)
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    results = {
        "model": options.model,
        "versions": {module.__name__: module.__version__ for module in (adapters, hf, torch)},
        "batch": list(ids.shape),
        "largest_difference": differences,
        "steps": options.steps,
        "median_ms": {
            "ours": round(1e3 * statistics.median(ours), 1),
            "theirs": round(1e3 * statistics.median(theirs), 1),
        },
        "ours_over_theirs_quartiles": [round(value, 3) for value in statistics.quantiles(ratios)],
    }
    write_atomically(options.out, text := json.dumps(results, indent=1) + "\n")
    print(text, end="")


if __name__ == "__main__":
    main()
