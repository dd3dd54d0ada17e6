"""Accuracy against an adapter's reduction factor, beside the frozen encoder, LoRA and full fine-tuning.

    python examples/text_classification.py train.csv test.csv --out runs/text

Each method's learning rate is chosen on a part of the training file. The test file is used once for each
configuration, after the last epoch.
"""

import argparse
import hashlib
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import transformers as hf
from matplotlib.figure import Figure
from saved_results import SavedResults
from torch import Tensor, nn

import oqc

# The head is new, so it needs a high learning rate with every method. With a frozen encoder, we search the head's.
HEAD_LR = 1e-2
LEARNING_RATES = {
    "frozen": [1e-2, 3e-2, 1e-1],
    "full": [3e-5, 1e-4, 3e-4],
    "lora": [1e-3, 3e-3, 1e-2],
    "houlsby": [1e-3, 3e-3, 1e-2],
}
ROWS = ["full", "houlsby/16", "frozen", "lora/16", *(f"houlsby/{factor}" for factor in (64, 2, 8, 32, 4))]

Examples = list[dict[str, Any]]


class Classifier(nn.Module):
    """A linear head on the mean of the tokens, which is what sentence encoders are trained to give."""

    def __init__(self, name: str, classes: int, row: str) -> None:
        super().__init__()
        # On short texts in bfloat16, a CPU's fused attention is the slower one.
        self.encoder = hf.AutoModel.from_pretrained(name, attn_implementation="eager")
        self.head = nn.Linear(self.encoder.config.hidden_size, classes)
        for module in self.modules():  # such a short training needs no dropout, and dropout is slow on a CPU
            if isinstance(module, nn.Dropout):
                module.p = 0.0
        kind, _, factor = row.partition("/")
        if factor:
            oqc.add_adapters(self, kind, reduction_factor=int(factor))  # freezes the encoder, and not the head
        else:
            self.encoder.requires_grad_(kind == "full")

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> dict[str, Tensor]:
        tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        logits = self.head((tokens * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True))
        return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}


def fit(options: Any, classes: int, collate: Any, row: str, rate: float, train: Examples, test: Examples) -> Any:
    hf.set_seed(options.seed)
    model, start = Classifier(options.model, classes, row), time.process_time()
    tuned = [parameter for parameter in model.encoder.parameters() if parameter.requires_grad]
    groups = [{"params": tuned}, {"params": model.head.parameters(), "lr": HEAD_LR if tuned else rate}]
    with tempfile.TemporaryDirectory() as scratch:
        arguments = hf.TrainingArguments(
            scratch,
            num_train_epochs=options.epochs,
            per_device_train_batch_size=32,
            per_device_eval_batch_size=64,
            train_sampling_strategy="group_by_length",
            warmup_steps=0.1,
            seed=options.seed,
            bf16=options.bfloat16,
            use_cpu=not torch.accelerator.is_available(),
            save_strategy="no",
            logging_strategy="no",
            dataloader_pin_memory=False,
        )
        optimizer = torch.optim.AdamW(groups, rate, fused=True)
        trainer = hf.Trainer(model, arguments, collate, train, optimizers=(optimizer, None))
        trainer.train()
        logits, labels, _ = trainer.predict(test)
    return {
        "accuracy": round(100 * float((logits.argmax(1) == labels).mean()), 2),
        "rate": rate,
        "trained_in_encoder": sum(parameter.numel() for parameter in tuned),
        "cpu_seconds": round(time.process_time() - start),
    }


def read(path: Path, text: str, label: str) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig").rename(columns=str.strip)
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot read {path} as UTF-8 with commas: {error}") from error
    if not isinstance(table.index, pd.RangeIndex):  # pandas takes surplus fields for an index
        raise SystemExit(f"{path} has more fields than its header. Put texts with commas in quotes.")
    table = table[table.ne("").any(axis=1)]
    if not {text, label} <= set(table):
        raise SystemExit(f"{path} has the columns {list(table)}. Separate by commas, or give --text and --label.")
    if (table[label].str.strip() == "").any():
        raise SystemExit(f"{path} has rows with an empty {label}. Label or remove them.")
    return pd.DataFrame({"text": table[text], "label": table[label].str.strip()})


def draw(results: dict[str, Any], path: Path) -> None:
    accuracy = {key.removeprefix("test "): result["accuracy"] for key, result in results.items() if "test " in key}
    curve = sorted((int(row.partition("/")[2]), value) for row, value in accuracy.items() if "houlsby/" in row)
    axes = Figure(figsize=(6.4, 3.6), layout="constrained").subplots()
    axes.plot([factor for factor, _ in curve], [value for _, value in curve], "o-", label="houlsby")
    for number, row in enumerate(row for row in accuracy if "houlsby/" not in row):
        axes.axhline(accuracy[row], color=f"C{number + 1}", linestyle=["--", ":", "-."][number % 3], label=row)
    factors = [2, 4, 8, 16, 32, 64]
    axes.set_xscale("log", base=2)
    axes.minorticks_off()
    axes.set_xticks(factors, map(str, factors))
    axes.set(xlabel="reduction factor", ylabel="test accuracy, %")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    axes.figure.savefig(path, dpi=120)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--text", default="text", help="the column of texts")
    parser.add_argument("--label", default="category", help="the column of labels")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--rows", nargs="+", default=ROWS, choices=ROWS)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--search-size", type=int, default=2400, help="training texts used to choose the learning rate")
    parser.add_argument("--bfloat16", action="store_true", help="mixed precision, for hardware that has it")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/text"))
    options = parser.parse_args(arguments)

    tables = [read(path, options.text, options.label) for path in (options.train, options.test)]
    classes = sorted(set(tables[0].label))
    if unknown := sorted(set(tables[1].label) - set(classes)):
        raise SystemExit(f"{options.test} has the label {unknown[0]!r}, which {options.train} lacks.")
    protocol = {key: getattr(options, key) for key in ("model", "epochs", "search_size", "bfloat16", "seed")}
    protocol["data"] = hashlib.sha256("".join(table.to_json() for table in tables).encode()).hexdigest()[:16]
    saved = SavedResults(options.out / "results.json", protocol)

    tokenizer = hf.AutoTokenizer.from_pretrained(options.model)
    train, test = (
        [
            {"input_ids": tokenizer(text, truncation=True, max_length=128).input_ids, "labels": classes.index(label)}
            for text, label in table.sample(frac=1, random_state=options.seed).itertuples(index=False)
        ]
        for table in tables
    )
    part = train[: options.search_size]
    run = partial(fit, options, len(classes), hf.DataCollatorWithPadding(tokenizer))
    for row in options.rows:
        kind = row.partition("/")[0]
        searched = f"{kind}/16" if "/" in row else row  # one search serves all factors
        trials = [
            saved.get_or_measure(f"search {searched} at {rate}", partial(run, searched, rate, part[::2], part[1::2]))
            for rate in LEARNING_RATES[kind]
        ]
        best = max(trials, key=lambda trial: (trial["accuracy"], trial["rate"]))
        saved.get_or_measure(f"test {row}", partial(run, row, best["rate"], train, test))
        draw(saved.results, options.out / "accuracy.png")


if __name__ == "__main__":
    main()
