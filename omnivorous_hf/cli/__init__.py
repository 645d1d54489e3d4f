"""The `omnivorous` command. Each command imports its heavy parts only when it runs."""

import argparse
import gc
import logging
import signal
import sys
from collections.abc import Sequence
from types import ModuleType

from ..model.errors import InputError
from . import (
    app,
    check,
    embed,
    evaluate,
    export,
    import_official,
    inspect,
    match,
    predict,
    probe,
    push,
    ready,
    register,
    sample,
    search,
    sweep,
    train,
)
from .terminal import TerminalHandler, show

COMPUTING = (ready, register, train, evaluate, match, embed, search, probe, predict, sweep, export, app, check)
COMMANDS = (sample, inspect, *COMPUTING, push, import_official)


def build_parser() -> argparse.ArgumentParser:
    description = "Give every view of a scene the same DINOv2 features."
    parser = argparse.ArgumentParser("omnivorous", description=description, suggest_on_error=True)
    commands = parser.add_subparsers(dest="command", required=True)
    for command in COMMANDS:
        own = commands.add_parser(_name(command), help=command.__doc__, description=command.__doc__)
        command.add_arguments(own)
        if command in COMPUTING:
            own.add_argument("--device", help="cpu, cuda, cuda:1, mps and so on (default: the accelerator, if any)")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    if options.command in ("search", "predict", "match", "embed"):
        gc.set_threshold(1_000_000)  # or the collector scans the imports' objects again and again
    _set_up_messages()
    try:
        next(command for command in COMMANDS if _name(command) == options.command).run(options)
    except (InputError, OSError) as error:
        show(f"error: {error}", sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        show(str(stop) or "Interrupted.", sys.stderr)
        return 128 + getattr(stop, "signal", signal.SIGINT)
    return 0


def _name(command: ModuleType) -> str:
    return command.__name__.rpartition(".")[2].replace("_", "-")


def _set_up_messages() -> None:
    from transformers.utils import logging as transformers_logging

    transformers_logging.disable_progress_bar()
    transformers_logging.set_verbosity_error()
    logger = logging.getLogger("omnivorous_hf")
    logger.handlers = [TerminalHandler()]
    logger.setLevel(logging.INFO)
