"""The `omnivorous` command. Each command imports its heavy parts only when it runs."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence

from ..model.errors import InputError
from . import app, embed, evaluate, export, import_official, inspect, predict, probe, push, search, sweep, train

COMMANDS = {
    command.__name__.rpartition(".")[2].replace("_", "-"): command
    for command in (inspect, train, evaluate, embed, search, probe, predict, sweep, export, push, app, import_official)
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("omnivorous", description="Give every view of a scene the same DINOv2 features.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        command.add_arguments(commands.add_parser(name, help=command.__doc__, description=command.__doc__))
    options = parser.parse_args(arguments)
    _set_up_messages()
    try:
        COMMANDS[options.command].run(options)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        return 128 + getattr(stop, "signal", signal.SIGINT)
    return 0


def _set_up_messages() -> None:
    from transformers.utils import logging as transformers_logging

    transformers_logging.disable_progress_bar()
    transformers_logging.set_verbosity_error()
    logger = logging.getLogger("omnivorous_hf")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
