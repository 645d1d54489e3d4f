"""Placing depth frames in a map of photos, how often other rooms pass for it, and the cost of many queries."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

from omnivorous_hf import embed, search
from omnivorous_hf.evaluation.places import evaluate_places, summary_lines


def timed(work, *arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    return work(*arguments), time.perf_counter() - wall, time.process_time() - cpu


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("route", type=Path, help="a folder with rgb/, depth/ and poses.csv")
    parser.add_argument("elsewhere", type=Path, help="a folder of depth maps of other rooms")
    parser.add_argument("--queries", type=int, default=1000)
    options = parser.parse_args()
    poses, photos = options.route / "poses.csv", sorted((options.route / "rgb").iterdir())
    print(*summary_lines(evaluate_places(options.model, options.route, poses)), sep="\n")
    with tempfile.TemporaryDirectory() as folder:
        index = embed(options.model, photos[: len(photos) // 2], Path(folder, "index"), poses=poses)
    strangers = sorted(options.elsewhere.iterdir())
    queries = list(itertools.islice(itertools.cycle(strangers), options.queries))
    found, *searching = timed(search, index, queries, "depth")
    _, *embedding = timed(lambda: index.encoder()(queries, "depth"))
    confident = [hits[0].confidence > 0.5 for hits in found[: len(strangers)]]
    print(f"Other rooms with a confidence above 0.5: {sum(confident)} of {len(confident)}")
    for clock, ours, theirs in zip(("wall", "CPU"), searching, embedding, strict=True):
        print(f"{len(queries)} queries, {clock}: {ours:.1f} s, or {ours / theirs:.2f} times embedding them")
