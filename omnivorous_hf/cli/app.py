"""Try a model in the browser."""

import argparse
from importlib.util import find_spec

from ..model.errors import InputError
from .options import add_precision, given


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help="a checkpoint (default: that of --index, or the ready model)")
    parser.add_argument("--index", help="a gallery from `omnivorous embed` (default: generated photos)")
    parser.add_argument(
        "--head",
        dest="heads",
        action="append",
        help="from `omnivorous probe`; may be repeated (default: one fitted on generated scenes)",
    )
    parser.add_argument("--teacher", help="the model to show as before (default: the one that it was trained from)")
    parser.add_argument("--host", default="127.0.0.1", help="(default: this machine only)")
    parser.add_argument("--port", type=int, help="(default: the first free one from 7860)")
    add_precision(parser)


def run(options: argparse.Namespace) -> None:
    if find_spec("gradio") is None:
        raise InputError("the web app needs Gradio: pip install 'omnivorous-hf[app]'")
    from ..app.page import build_app, launch

    launch(build_app(**given(options, "host", "port")), server_name=options.host, server_port=options.port, share=False)
