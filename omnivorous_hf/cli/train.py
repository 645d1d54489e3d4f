"""Train an omnivorous DINOv2. The output folder is the checkpoint."""

import argparse

from .options import add_overwrite, add_source_option, add_source_options, positive, sources_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", required=True, help="the folder for the checkpoint")
    parser.add_argument("--model", help="a DINOv2 on the Hub or on disk (default: facebook/dinov2-base)")
    parser.add_argument("--recipe", help="fast (the default), paper, or a YAML file of differences from one")
    parser.add_argument("--max-steps", type=positive(int), help="train this many steps; a seed then repeats the run")
    parser.add_argument("--max-seconds", type=positive(float), help="fit the run, reading included, into this time")
    parser.add_argument("--batch-size", type=positive(int), help="scenes per step")
    parser.add_argument("--lora-rank", type=positive(int), help="train the adapter through LoRA of this rank")
    parser.add_argument("--seed", type=int, help="(default: 0)")
    add_overwrite(parser)
    group = add_source_options(parser)
    group.description = (
        "Repeat --data to mix sources. An option belongs to the --data before it or, before any, to all."
    )
    add_source_option(group, "--weight", type=positive(float), help="this source's share of the scenes (default: 1)")


def run(options: argparse.Namespace) -> None:
    from ..training.run import train

    names = ("model", "recipe", "max_steps", "max_seconds", "batch_size", "lora_rank", "seed", "overwrite")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    train(sources_from(options), options.output, **given)
