"""Train a head on a frozen backbone with your own labels. It then works on the other modalities too."""

import argparse

from .options import add_labelled_data_options, given, labels_from, one_source, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a checkpoint, or a stock DINOv2")
    parser.add_argument("--task", required=True, choices=("depth", "segmentation", "normals", "classification"))
    parser.add_argument("--output", required=True, help="the folder for the head, which holds the backbone too")
    parser.add_argument("--head", choices=("linear", "dpt", "knn"), help="(default: linear)")
    parser.add_argument(
        "--modality", help="of the inputs: one, or several to take together, as in rgb,depth (default: rgb)"
    )
    parser.add_argument("--pairs", help="unlabelled data, whose other views learn the head's answers for its photos")
    parser.add_argument("--finetune", action="store_true", help="then train the upper blocks with the head")
    parser.add_argument("--epochs", type=positive(int), help="(default: 5 to 10; more on little data)")
    parser.add_argument("--size", type=positive(int), help="the shorter side (default: the frames', from 224 to 518)")
    parser.add_argument("--neighbours", type=positive(int), help="that vote in a k-NN head (default: 20)")
    parser.add_argument("--max-scenes", type=positive(int), help="use this many frames at most, spread evenly")
    parser.add_argument("--seed", type=int, help="(default: 0)")
    add_labelled_data_options(parser)


def run(options: argparse.Namespace) -> None:
    from ..training.probe import probe

    record = probe(data=one_source(options), labels=labels_from(options), **given(options))
    for name, value in record["test"].items():
        print(f"Test {name}: {value:.4g}")
