"""Train one run, a grid of runs (-m), or a study (experiment=NAME)."""

import argparse
import textwrap

from oqc.cli.sweep import add_sweep_arguments, run_sweep
from oqc.errors import OQCError

_INFO = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sweep_arguments(parser)
    # This --help takes the place of argparse's, which would answer before --config-dir is known.
    add = parser.add_argument_group("as in any Hydra app", conflict_handler="resolve").add_argument
    add("-h", "--help", action="store_true", help="show this message, with the groups and their choices")
    add("-m", "--multirun", action="store_true", help="run every combination: ffn=afbo,oqc_lr seed=0,1")
    add("-cn", "--config-name", metavar="NAME", help="start from your NAME.yaml in place of config.yaml")
    add("-cd", dest="config_dir", metavar="DIR", help="the same as --config-dir")
    add(
        "-c",
        "--cfg",
        nargs="?",
        const="runs",
        choices=["runs", "job", "hydra", "all"],
        help="print the config and stop: each run's checked settings (the default), or what Hydra composes",
    )
    add("--resolve", action="store_true", help="with --cfg: resolve interpolations")
    add("-p", "--package", metavar="KEY", help="with --cfg: only this part, such as ffn")
    add("-i", "--info", nargs="?", const="all", choices=_INFO, help="print how the config is composed, and stop")
    parser.set_defaults(usage=parser.format_help)


def run(args: argparse.Namespace) -> int:
    from oqc.config.overrides import CONFIG_NAME

    named = [f"{CONFIG_NAME}={args.config_name.removesuffix('.yaml')}"] if args.config_name else []
    overrides = [*named, *args.overrides]
    if args.help:
        print(args.usage(), _groups(), sep="\n")
    elif (args.resolve or args.package) and not args.cfg:
        raise OQCError("--resolve and --package shape what --cfg prints. Add --cfg job.")
    elif args.cfg == "runs" and not args.info:
        _show_runs(overrides, args)
    elif args.cfg or args.info:
        _show_hydras(overrides, args)
    else:
        return run_sweep(overrides, args, multirun=args.multirun)
    return 0


def _groups() -> str:
    from oqc.config.overrides import CONFIG_NAME, choices, groups

    lines = ["groups, yours included (GROUP=CHOICE):"]
    for group, names in (groups() | {"--config-name": choices(CONFIG_NAME)}).items():
        lines.append(textwrap.fill(f"  {group}: {', '.join(names)}", 80, subsequent_indent="      "))
    return "\n".join(lines)


def _show_runs(overrides: list[str], args: argparse.Namespace) -> None:
    import yaml

    from oqc.config.checking import dotted_keys, unknown_key
    from oqc.sweep.jobs import read_sweep

    runs = []
    for job in read_sweep(overrides, multirun=args.multirun, rows=args.rows).jobs():
        parts = dotted_keys(values := job.settings.model_dump(mode="json")) | {"_global_": values}
        if (package := args.package or "_global_") not in parts:
            raise unknown_key(package, parts)
        runs.append(parts[package])
    print(yaml.safe_dump_all(runs, sort_keys=False).removesuffix("...\n"), end="")


def _show_hydras(overrides: list[str], args: argparse.Namespace) -> None:
    from oqc.config.compose import explained
    from oqc.config.loader import hydra_app
    from oqc.config.overrides import expand

    for place, chosen in enumerate(expand(overrides) if args.multirun else [overrides]):
        if place:
            print("---")
        with explained(chosen) as checked, hydra_app(checked) as (hydra, name, rest):
            if args.info:
                hydra.show_info(args.info, name, rest)
            else:
                hydra.show_cfg(name, rest, args.cfg, args.package, args.resolve)
