"""Choose the size of Houlsby adapters for a text classifier, save the model, and test it once.

    python examples/text_classification.py train.csv test.csv --out runs/text

The size is chosen on a tenth of the training file. `oqc.load_adapted_model("runs/text/model")` opens the result.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import transformers as hf

import oqc
from oqc.files import write_atomically

Examples = list[dict[str, Any]]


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


def trainer_for(model: Any, tokenizer: Any, options: Any, scratch: str, train: Examples) -> hf.Trainer:
    arguments = hf.TrainingArguments(
        scratch,
        learning_rate=options.learning_rate,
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
    return hf.Trainer(model, arguments, hf.DataCollatorWithPadding(tokenizer), train)


def accuracy(trainer: hf.Trainer, examples: Examples) -> float:
    logits, labels, _ = trainer.predict(examples)
    return round(100 * float((logits.argmax(1) == labels).mean()), 2)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--text", default="text", help="the column of texts")
    parser.add_argument("--label", default="category", help="the column of labels")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--tolerance", type=float, default=0.5, help="the least gain, in points, to go on growing")
    parser.add_argument("--learning-rate", type=float, default=3e-3)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--bfloat16", action="store_true", help="mixed precision, for hardware that has it")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/text"))
    options = parser.parse_args(arguments)
    if (options.out / "results.json").exists():
        raise SystemExit(f"{options.out} holds earlier results. Choose another --out.")

    tables = [read(path, options.text, options.label) for path in (options.train, options.test)]
    classes = sorted(set(tables[0].label))
    if unknown := sorted(set(tables[1].label) - set(classes)):
        raise SystemExit(f"{options.test} has the label {unknown[0]!r}, which {options.train} lacks.")
    if len(tables[0]) < 10 or len(classes) < 2 or tables[1].empty:
        raise SystemExit("Training needs at least 10 texts and 2 labels, and the test needs one text.")
    tokenizer = hf.AutoTokenizer.from_pretrained(options.model)
    shuffled, test = (
        [
            {"input_ids": tokenizer(text, truncation=True, max_length=128).input_ids, "labels": classes.index(label)}
            for text, label in table.sample(frac=1, random_state=options.seed).itertuples(index=False)
        ]
        for table in tables
    )
    validation, train = shuffled[: len(shuffled) // 10], shuffled[len(shuffled) // 10 :]

    def build() -> Any:
        hf.set_seed(options.seed)
        # On short texts in bfloat16, a CPU's fused attention is the slower one.
        return hf.AutoModelForSequenceClassification.from_pretrained(options.model, attn_implementation="eager")

    with tempfile.TemporaryDirectory() as scratch:

        def train_and_score(model: Any) -> float:
            (trainer := trainer_for(model, tokenizer, options, scratch, train)).train()
            return accuracy(trainer, validation)

        model, table = oqc.choose_bottleneck(
            build, train_and_score, "houlsby", tolerance=options.tolerance, labels=classes
        )
        oqc.save_adapters(model, options.out / "model")
        tested = accuracy(trainer_for(model, tokenizer, options, scratch, train), test)

    protocol = {
        key: getattr(options, key) for key in ("model", "tolerance", "learning_rate", "epochs", "bfloat16", "seed")
    }
    results = {"protocol": protocol, "validation": table.to_dict("records"), "test_accuracy": tested}
    write_atomically(options.out / "results.json", json.dumps(results, indent=1) + "\n")
    print(f"{table.to_string(index=False)}\nTest accuracy of the chosen model: {tested:.2f}%")


if __name__ == "__main__":
    main()
