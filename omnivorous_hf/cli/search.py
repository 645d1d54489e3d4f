"""Find the files of an index that are most like a query, in any modality."""

import argparse
import json

from ..model.errors import InputError
from .options import add_precision, add_reading, given, positive
from .terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("index", help="from `omnivorous embed`")
    parser.add_argument("query", help="a file")
    add_reading(parser)
    parser.add_argument("--top", "-k", type=positive(int), help="the number of results (default: 10)")
    parser.add_argument("--json", action="store_true", help="print a list of objects with path and score")
    parser.add_argument("--model", help="where the index's model is, if it has moved")
    add_precision(parser)


def run(options: argparse.Namespace) -> None:
    from ..data.sources.frames import find_frames
    from ..indexing.index import Index
    from ..indexing.run import search
    from ..model.provenance import load_sensors

    load_sensors(options.model or Index.load(options.index).maker.model)
    queries, modality = find_frames(options.query, options.modality)
    if len(queries) > 1:
        raise InputError(f"{options.query} holds {len(queries)} files. Give one as the query.")
    matches = search(query=queries[0], modality=modality, **given(options, "json", "query", "modality"))
    if options.json:
        print(json.dumps([{"path": match.path, "score": match.score} for match in matches], indent=2))
    else:
        show("\n".join(f"{match.path}\t{match.score:.4f}" for match in matches))
