"""Find the frames of an index that show the place of each query, in any modality."""

import argparse
import json

from ..model.errors import InputError
from .options import add_precision, add_reading, given, positive
from .terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("index", help="from `omnivorous embed`")
    parser.add_argument("query", nargs="+", help="files, folders or recordings")
    add_reading(parser)
    parser.add_argument("--top", "-k", type=positive(int), help="the number of hits for each query (default: 10)")
    parser.add_argument("--json", action="store_true", help="print each hit's path, score, confidence and pose as JSON")
    parser.add_argument("--model", help="where the index's model is, if it has moved")
    add_precision(parser)


def run(options: argparse.Namespace) -> None:
    from ..indexing.run import Hits, search

    query = options.query[0] if len(options.query) == 1 else options.query
    found = search(query=query, modality=options.modality, **given(options, "json", "query", "modality"))
    found = [found] if isinstance(found, Hits) else found
    is_lone = len(found) == 1
    if options.json:
        answers = [{"query": hits.query, "hits": [hit.to_dict() for hit in hits]} for hits in found]
        print(json.dumps(answers[0]["hits"] if is_lone else answers, indent=2))
    else:
        for query, hit in ((hits.query, hit) for hits in found for hit in hits):
            position = [] if hit.pose is None else [" ".join(f"{value:.3f}" for value in hit.pose[:, 3])]
            cells = [query, hit.path, f"{hit.score:.4f}", f"{hit.confidence:.2f}", *position]
            show("\t".join(cells[is_lone:]))
    if lost := [hits.query for hits in found if not hits]:
        raise InputError(f"{len(lost)} of the {len(found)} queries were unreadable or blank, such as {lost[0]}.")
