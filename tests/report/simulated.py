"""Made-up records with known answers. For tests only: no figure of the project comes from here."""

import argparse
import hashlib
import importlib
import json

from scipy import stats

from oqc.paper.published import departures
from oqc.records.benchmark import Benchmark, BenchmarkEntry, Speed
from oqc.records.folder import RunFolder
from oqc.records.result import Result
from oqc.records.study import Row, Study
from oqc.report import collection

CPU = {"device": "cpu", "name": "Test CPU", "threads": 2}

_AFBO = {"ffn.host": "afbo", "ffn.spatial": True, "ffn.gccm_order": "by_linear"}
_OQC = _AFBO | {"ffn.rank": 56, "ffn.project": True, "ffn.feature": "quadratic"}
_FFN = {
    "mlp": {"ffn.host": "mlp"},
    "afbo": _AFBO,
    "oqc_full": _OQC | {"ffn.space": "hidden", "ffn.gate": "scalar"},
    "oqc_lr": _OQC | {"ffn.space": "rank", "ffn.gate": "scalar"},
    "oqc_static": _OQC | {"ffn.space": "rank", "ffn.gate": "channel"},
    "oqc_dynamic": _OQC | {"ffn.space": "rank", "ffn.gate": "token"},
}


def config(variant, dataset="cifar100", **changes):
    """An identity. `ffn__rank=8` stands for `ffn.rank=8`."""
    base = {"dataset.name": dataset, "epochs": 50, "batch_size": 512, "holdout": 0.0}
    base |= {"optimizer.name": "adamw", "optimizer.lr": 0.001}
    base |= {"model.name": "deep_vit", "model.depth": 8, "model.width": 256, "ffn.name": variant}
    base["ffn._target_"] = "oqc.FeedForward" if variant in _FFN else "mine.Layer"
    identity = base | _FFN.get(variant, {}) | {key.replace("__", "."): value for key, value in changes.items()}
    return {key: value for key, value in identity.items() if value != "by_chunk"}  # as a record holds it


def adapter_config(name, **changes):
    base = {key: value for key, value in config(name, **changes).items() if not key.startswith(("model.", "ffn."))}
    return base | {"adapter.name": name}


def variant_of(identity):
    return identity.get("ffn.name") or identity["adapter.name"]


def hash_of(identity):
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]


def result(identity, seed, top1, partial=False, fingerprint="d" * 16, **fields):
    """`top1=None` is a diverged run."""
    values = {
        "status": "diverged" if top1 is None else "finished",
        "variant": variant_of(identity),
        "dataset": identity["dataset.name"],
        "seed": seed,
        "split": "holdout" if identity["holdout"] else "test",
        "top1": top1,
        "top5": top1 and (top1 + 100) / 2,
        "loss": top1 and (100 - top1) / 10,
        "params": 6_400_000,
        "trainable_params": 6_400_000,
        "macs": 420_000_000,
        "hidden": 1024,
        "images_per_second": 1000.0,
        "wall_seconds": 1.0,
        "hash": hash_of(identity),
        "identity": identity,
        "data": {
            "train": 50000,
            "evaluated": 10000,
            "classes": 100,
            "partial": partial,
            "fingerprint": fingerprint,
        },
        "code_fingerprint": "c" * 16,
        "commit": None,
        "versions": {},
        "hardware": CPU,
        "precision": "float32",
        "compiled": False,
    }
    return Result(**values | fields)


def folder(root, identity, seed):
    label = "".join(char if char.isascii() and char.isalnum() else "_" for char in variant_of(identity))
    place = RunFolder(root / f"{identity['dataset.name']}-{label}-{hash_of(identity)}-s{seed}")
    place.path.mkdir(parents=True, exist_ok=True)
    return place


def welch(a, b, level=0.95):
    """A difference with its interval, as tables write it."""
    low, high = stats.ttest_ind(a, b, equal_var=False).confidence_interval(level)
    return f"{stats.tmean(a) - stats.tmean(b):+.2f} [{low:+.2f}, {high:+.2f}]".replace("-", "−")


def write_runs(root, identity, top1s, first_seed=0, **fields):
    """A field may be a function of the seed."""
    folders = []
    for seed, top1 in enumerate(top1s, first_seed):
        own = {name: value(seed) if callable(value) else value for name, value in fields.items()}
        folders.append(folder(root, identity, seed))
        folders[-1].result.write_text(result(identity, seed, top1, **own).model_dump_json())
    return folders


def study(name, rows, seeds=3, contrasts=(), paper=False, **fields):
    """`rows` maps names to identities; the first is the baseline."""
    planned = [
        Row(
            name=row,
            variant=variant_of(identity),
            dataset=identity["dataset.name"],
            hash=hash_of(identity),
            identity=identity,
            seeds=list(range(seeds)),
        )
        for row, identity in rows.items()
    ]
    facts = {"key": name, "description": "A made-up study.", "paper_protocol": paper} | fields
    return Study(name=name, baseline=planned[0].name, contrasts=contrasts, rows=planned, **facts)


def code(ended=1, **parts):
    """The fields of a run whose parts of the code compute these numbers."""
    probes = {f"{part} @ 0": [1.0, float(value)] for part, value in parts.items()}
    return {"probes": probes, "ended": f"2030-01-{ended:02}T00:00:00+00:00", "code_fingerprint": None}


def collect(*roots):
    return collection.collect(*roots, departures=departures, of_paper=lambda view: True)


def entry(identity, rounds, kind="ours", **fields):
    values = {"name": variant_of(identity), "variant": variant_of(identity), "precision": "bfloat16"}
    values |= {"compiled": True, "params": 6_400_000, "macs": 420_000_000, "train": Speed.of(rounds)}
    values["factored"] = True if "ffn.space" in identity else None
    if kind != "timm":
        values["model_identity"] = {k: v for k, v in identity.items() if k.startswith(("model.", "ffn."))}
    return BenchmarkEntry(kind=kind, **values | fields)


def benchmark(entries, dataset="cifar100"):
    facts = {"hardware": CPU | {"name": "Bench CPU"}, "versions": {"torch": "2.11"}, "commit": None}
    facts |= {"model": "deep_vit", "batch_size": 64, "matmul_gflops": {"bfloat16": 700.0}}
    return Benchmark(dataset=dataset, entries=entries, **facts)


def command(name, *words):
    module = importlib.import_module(f"oqc.cli.{name}")
    parser = argparse.ArgumentParser()
    module.add_arguments(parser)
    return module.run(parser.parse_args([str(word) for word in words]))


def analyses(identity, rng, layers=4):
    found = {
        "effective_rank": rng.normal(80, 2),
        "participation_ratio": 30.0,
        "separation": rng.normal(1, 0.02),
    }
    if "ffn.space" in identity:
        before = rng.uniform(0.05, 0.2, layers).tolist()
        after = rng.uniform(1e-8, 3e-8, layers).tolist() if identity["ffn.project"] else before
        spread = rng.uniform(0.02, 0.03, layers).tolist() if identity["ffn.gate"] == "token" else [0.0] * layers
        found["overlap"] = {"before": before, "after": after, "chance": 0.1}
        found["gate"] = {"mean": rng.normal(0.12, 0.01, layers).tolist()}
        found["gate"] |= dict.fromkeys(("std", "std_tokens", "std_images"), spread)
    return found


def write_study(root, name, means, rng, seeds=3, **details):
    """A study and its complete runs. `means` maps a row's name to its identity and true accuracy."""
    study(name, {row: identity for row, (identity, _) in means.items()}, seeds, **details).write(root)
    for identity, mean in means.values():
        top1s = rng.normal(mean, 0.22, seeds).round(2).tolist()
        speed = rng.uniform(800, 1200)
        found = [analyses(identity, rng) for _ in top1s]
        runs = write_runs(root, identity, top1s, analyses=found.__getitem__, images_per_second=speed)
        for run, top1 in zip(runs, top1s, strict=True):
            lines = ({"epoch": e, "top1": top1 * (e / 6) ** 0.4, "train_loss": 4 - top1 * e / 150} for e in range(1, 7))
            run.metrics.write_text("".join(json.dumps(line) + "\n" for line in lines))
