"""The `oqc` command. Each subcommand is a module here, with `add_arguments(parser)` and `run(args)`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from oqc.errors import OQCError
from oqc.messages import show_messages
from oqc.training.memory import explaining_lack_of_memory

COMMANDS = ("train", "sweep", "compare", "tables", "figures", "report", "analyze", "predict", "check", "bench", "data")
_COMPOSING = ("train", "sweep", "compare", "check", "bench", "data")


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="oqc", description="Train and compare transformer feed-forward layers.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        if argv and argv[0] in COMMANDS and argv[0] != name:
            continue
        module = import_module(f"oqc.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument("--config-dir", metavar="DIR", help="your own configs (default: ./configs)")
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    # A subcommand's own parser lets flags stand between overrides.
    chosen = commands.choices.get(argv[0]) if argv else None
    args = chosen.parse_intermixed_args(argv[1:]) if chosen else parser.parse_args(argv)

    show_messages()
    if args.config_dir:
        # In the environment, so that a launcher's workers see it too.
        os.environ["OQC_CONFIG_DIR"] = os.path.abspath(args.config_dir)  # noqa: PTH100
    try:
        if argv[0] in _COMPOSING:
            from oqc.config.source import refuse_collision  # loads Hydra

            refuse_collision("config.yaml")
        with explaining_lack_of_memory():
            return int(args.run(args))
    except OQCError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # `| head` has read enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
