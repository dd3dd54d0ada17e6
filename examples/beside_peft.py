"""Our LoRA beside peft's: the time to switch between two tasks, and that of a training step.

The weights are random, so nothing is downloaded. It needs peft, and an idle machine.
"""

import argparse
import copy
import json
import statistics
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as hf

import oqc
from oqc.files import write_atomically

SHAPES = {
    "MiniLM": {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536},
    "BERT-large": {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096},
}
RANK, TASKS = 8, ("first", "second")


def twins(shape: dict[str, int]) -> tuple[Any, Any]:
    """Ours and theirs, each with two tasks that have their own heads."""
    ours = hf.BertForSequenceClassification(hf.BertConfig(**shape))
    config = peft.LoraConfig(task_type="SEQ_CLS", r=RANK, lora_alpha=RANK, target_modules=["query", "value"])
    theirs = peft.get_peft_model(copy.deepcopy(ours), config, TASKS[0])
    theirs.add_adapter(TASKS[1], config)
    theirs.set_adapter(TASKS[1])
    for task in TASKS:
        oqc.add_adapters(ours, "lora", name=task, size=RANK)
    assert oqc.describe_adapters(ours).trainable == theirs.get_nb_trainable_parameters()[0]
    return ours.train(), theirs.train()


def stepping(model: Any, ids: torch.Tensor) -> Callable[[], None]:
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], 1e-4)

    def step() -> None:
        model(input_ids=ids, labels=ids[:, 0] % 2).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def race(ours: Callable[[], object], theirs: Callable[[], object], seconds: float) -> dict[str, Any]:
    """The two take turns, in changing order, so that other load falls on both alike."""
    times: dict[Any, list[float]] = {ours: [], theirs: []}
    ours(), theirs()
    while len(times[ours]) < 4 or sum(times[ours]) + sum(times[theirs]) < seconds:
        for action in (ours, theirs)[:: 1 if len(times[ours]) % 2 else -1]:
            start = time.perf_counter()
            action()
            times[action].append(time.perf_counter() - start)
    ratios = [a / b for a, b in zip(*times.values(), strict=True)]
    return {
        "ours_ms": round(1e3 * statistics.median(times[ours]), 2),
        "peft_ms": round(1e3 * statistics.median(times[theirs]), 2),
        "ratio_quartiles": [round(value, 3) for value in statistics.quantiles(ratios)],
        "turns": len(ratios),
    }


def measure(shape: dict[str, int], seconds: float) -> dict[str, Any]:
    (ours, theirs), ids = twins(shape), torch.randint(1000, (4, 32))
    step = race(stepping(ours, ids), stepping(theirs, ids), seconds)
    our_next, their_next = cycle(TASKS), cycle(TASKS)
    switch = race(lambda: oqc.use_adapters(ours, next(our_next)), lambda: theirs.set_adapter(next(their_next)), 1)
    return {"switch": switch, "step": step}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=40, help="of training steps, for each model")
    parser.add_argument("--out", type=Path, default=Path("runs/peft.json"))
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    results = {
        "versions": {module.__name__: module.__version__ for module in (peft, hf, torch)},
        "results": {name: measure(shape, options.seconds) for name, shape in SHAPES.items()},
    }
    write_atomically(options.out, text := json.dumps(results, indent=1) + "\n")
    print(text, end="")


if __name__ == "__main__":
    main()
