"""Each command hands every option to its Python call, under a name that the call takes."""

import inspect
import shlex
from importlib import import_module

import pytest

from omnivorous_hf import Encoder, Labels, Recipe, Source
from omnivorous_hf.cli import build_parser, main

DATA = "--data D --encoding depth=nocs --layout movi --modalities rgb,seg"
DATA += " --streaming --skip-unpaired --columns rgb=a --no-hold-out --rig R --registered"
SOURCE = Source("D", 1, {"depth": "nocs"}, "movi", ["rgb", "seg"], True, True, False, {"rgb": "a"}, [], "R", True)
LABELLED = f"{DATA} --labels L --label-column c --ignore 0 7 --classes 9 --resize-labels --class-names N"
LABELS = {"data": SOURCE, "labels": Labels("L", "c", [0, 7], 9, True, "N")}
RUN = "--output O --model M --recipe R --max-steps 5 --max-seconds 1.5 --batch-size 4 --seed 3 --device cpu"
FAST = "--precision float16 --device cpu"

# The call; the line; and what the call gets besides the options that keep their name and value.
CASES = {
    "sample": ("data.sources.generated.sample.sample", "--output O --overwrite", {}),
    "register": (
        "training.register.register",
        f"M --output O --calibration thermal=C --apply A --per-frame --max-scenes 7 --overwrite {FAST} {DATA}",
        {"model": "M", "data": SOURCE, "calibration": {"thermal": "C"}},
    ),
    "ready": ("training.ready.ready", "--output O --model M --overwrite --device cpu", {}),
    "train": (
        "training.run.train",
        f"{RUN} {DATA} --weight 1 --resume --cold-start --overwrite --lora-rank 2 --frozen-blocks 0 "
        "--new-blocks 1 --final-size 448 "
        "--teacher T --validation V --validate-every 2 --tracker wandb --save-seconds 9 --activation-gigabytes 2",
        {"data": [SOURCE], "validation": Source(**vars(SOURCE) | {"location": "V"}), "trackers": ["wandb"]},
    ),
    "evaluate": (
        "evaluation.run.evaluate",
        f"M --output O --tasks depth all --head dpt --teacher T --shifted --max-scenes 7 --overwrite "
        f"--modality depth --poses P --radius 2 {FAST} {LABELLED}",
        LABELS | {"model": "M", "tasks": ["depth", "all"]},
    ),
    "embed": (
        "indexing.run.embed",
        f"M A B --output O --modality depth --encoding nocs --pooling cls --size 98 --no-crop --poses P "
        f"--overwrite {FAST}",
        {"model": "M", "files": ["A", "B"], "crop": False},
    ),
    "search": (
        "indexing.run.search",
        f"I query.png --modality depth --encoding nocs --top 3 --model M {FAST}",
        {"index": "I", "query": "query.png"},
    ),
    "probe": (
        "training.probe.probe",
        "M --task depth --output O --head dpt --modality thermal --finetune --epochs 2 --size 98 --neighbours 3 "
        f"--pairs P --max-scenes 7 --seed 3 --overwrite {FAST} {LABELLED}",
        LABELS | {"model": "M"},
    ),
    "predict": (
        "heads.predicting.predict",
        f"H A --output O --modality depth --encoding nocs --overwrite {FAST}",
        {"head": "H", "files": ["A"]},
    ),
    "sweep": (
        "training.sweep.sweep",
        f"{RUN} {DATA} --anchor 1 2 --mixup 0.5 --frozen 3 --max-scenes 7",
        {"data": SOURCE, "values": {"anchor": [1, 2], "mixup": [0.5], "frozen": [3]}},
    ),
    "export": (
        "exporting.run.export",
        f"M --format openvino --output O --int8 --raw --no-crop --modality depth --size 98 "
        f"--overwrite --device cpu {DATA}",
        {"model": "M", "data": SOURCE, "crop": False},
    ),
    "app": (
        "app.page.build_app",
        f"M --index I --head A --head B --teacher T {FAST}",
        {"model": "M", "heads": ["A", "B"]},
    ),
    "check": (
        "training.device_check.check_device",
        f"--model M --seconds 2 --batch-size 4 --device cpu {DATA}",
        {"data": SOURCE},
    ),
    "push": (
        "hub.push.push_to_hub",
        "M org/name --public --dry-run --space --report R --widget-data D",
        {"model": "M", "repository": "org/name"},
    ),
    "import-official": ("checkpoints.flax.import_official", "F --output O --overwrite", {"file": "F"}),
    "inspect": (
        "data.inspection.inspect",
        f"D --output O --split test --all --overwrite {DATA.removeprefix('--data D')}",
        {"source": SOURCE, "purpose": "test", "everything": True},
    ),
}
RENAMED = {
    *DATA.split(),
    *LABELLED.split(),
    "--weight",
    "--tracker",
    "--no-crop",
    "--anchor",
    "--mixup",
    "--frozen",
    "--split",
    "--all",
    "--calibration",
}
NOT_FOR_THE_CALL = {"--help", "--derive", "--json", "--host", "--port", "--push-to-hub", "--public"}
FURTHER = {
    "train": Recipe,
    "sweep": Recipe,
    "embed": Encoder,
    "probe": import_module("omnivorous_hf.heads.fitting").fit_head,
}


class Called(BaseException):
    pass


@pytest.mark.parametrize("command", CASES)
def test_a_command_passes_each_option_on(command, monkeypatch, tmp_path):
    target, line, expected = CASES[command]
    module, _, name = f"omnivorous_hf.{target}".rpartition(".")
    signature, words = inspect.signature(getattr(import_module(module), name)), shlex.split(line)

    def record(*arguments, **settings):
        raise Called(signature.bind(*arguments, **settings).arguments)

    monkeypatch.setattr(import_module(module), name, record)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "query.png").touch()
    with pytest.raises(Called) as called:
        main([command, *words])
    [given] = called.value.args
    further = given.pop("changes", {}) | given.pop("settings", {})
    assert not further or further.keys() <= inspect.signature(FURTHER[command]).parameters.keys()
    plain = {}
    for flag, value in zip(words, [*words[1:], "--"], strict=True):
        is_encoding_of_files = flag == "--encoding" and "=" not in value
        if (
            flag.startswith("--")
            and (flag not in RENAMED or is_encoding_of_files)
            and (command, flag) != ("app", "--head")
        ):
            plain[flag[2:].replace("-", "_")] = (
                True if value.startswith("--") else float(value) if value[0].isdigit() else value
            )
    assert given | further == plain | expected

    [commands] = build_parser()._subparsers._group_actions
    offered = {
        action.option_strings[0 if action.dest != "help" else 1]
        for action in commands.choices[command]._actions
        if action.option_strings
    }
    assert offered - NOT_FOR_THE_CALL <= set(words)
