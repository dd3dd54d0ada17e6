"""Measure the speed and peak memory of each variant, beside timm on images and transformers' Llama on text."""

import argparse

from oqc.errors import OQCError

_VARIANTS = "mlp,swiglu,afbo,oqc_full,oqc_lr,oqc_static,oqc_dynamic"
_LARGEST = 10_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=f"as for train (default: ffn={_VARIANTS})")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each entry (default: 5)")
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of a turn, at least (default: 1)")
    parser.add_argument("--no-peers", action="store_true", help="leave timm or Llama out")


def run(args: argparse.Namespace) -> int:
    from oqc.config.compose import compose_settings
    from oqc.config.overrides import expand, key_of

    if not (0 < args.rounds <= _LARGEST and 0 < args.seconds <= _LARGEST):
        raise OQCError(f"--rounds and --seconds must be positive, and at most {_LARGEST:,}.")
    for override in args.overrides:
        if key_of(override) in ("experiment", "adapter"):
            raise OQCError(f"oqc bench compares feed-forward layers, and does not take {override}.")
        if key_of(override).partition(".")[0] != "ffn" and len(expand([override])) > 1:
            raise OQCError(f"Only ffn keys can list several values in one benchmark, not {override}.")
    combinations = expand(args.overrides)
    if "ffn" not in map(key_of, args.overrides):
        combinations = expand([f"ffn={_VARIANTS}", *args.overrides])
        if "ffn.factored" not in map(key_of, args.overrides):  # what the factored form saves
            combinations += expand(["ffn=oqc_full", "ffn.factored=false", *args.overrides])
    # A key that a layer does not use, such as the MLP's rank, gives that layer more than once.
    variants = list({settings.model_dump_json(): settings for settings in map(compose_settings, combinations)}.values())

    from oqc.bench.run import benchmark
    from oqc.report.speed import benchmark_text

    record = benchmark(variants, peers=not args.no_peers, rounds=args.rounds, seconds=args.seconds)
    print(benchmark_text(record))
    print(f"Record: {record.write(variants[0].output_dir)}")
    return 0
