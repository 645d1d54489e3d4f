"""Publishing a checkpoint: a fixed list of files, with no local path in them."""

import json
import os
import tempfile
from os import PathLike
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCard, hf_hub_url

from ..data.previews import usable_pictures
from ..data.sources import Location, Source, load_scenes
from ..evaluation.features import SIZE
from ..evaluation.figures import headline
from ..heads.storage import load_head
from ..model.errors import InputError
from ..model.image_processing_omnivorous import OmnivorousImageProcessor
from ..model.modeling_omnivorous import OmnivorousDinov2Model, load_model
from ..text import read_text
from ..training.card import CARD, Measured, Widget, eval_results
from ..training.checkpoint import ADAPTER_CONFIG, checkpoint_files, save_encoder
from ..training.showcase import WIDGET, show_encoder, show_head
from .client import Files, Repository, check_name
from .space import space_files


def push_to_hub(
    model: str | PathLike | OmnivorousDinov2Model,
    repository: str,
    *,
    public: bool = False,
    space: bool = False,
    report: str | PathLike | None = None,
    widget_data: Source | Location = None,
    token: str | None = None,
    dry_run: bool = False,
) -> str:
    """Upload an encoder or a head, privately unless `public`. Gives its address or, for a dry run, the files.

    `report` is a folder from `evaluate`, whose figures go in the card. `widget_data` gives the card's pictures.
    With `space`, the web app is published too, under the same name.
    """
    check_name(repository)
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(model, str | PathLike):
            folder = Path(model).expanduser()
        else:
            (folder := Path(scratch) / "model").mkdir()
            save_encoder(folder, model, None, {"modalities": []})
        uploads = {"model": _prepared(folder, repository, report, widget_data, Path(scratch))}
        if space:
            uploads["space"] = space_files(uploads["model"], repository)
        if dry_run:
            listed = [(kind, name) for kind, files in uploads.items() for name in files]
            return "\n".join(f"{kind} {repository}: {name}" for kind, name in listed)
        return "\n".join(
            Repository(repository, public, token, kind).commit(files, checkpoint_files())
            for kind, files in uploads.items()
        )


def _prepared(
    folder: Path, repository: str, report: str | PathLike | None, widget_data: Source | Location, scratch: Path
) -> Files:
    for name in ("config.json", "model.safetensors", "preprocessor_config.json", CARD):
        if not (folder / name).is_file():
            raise InputError(f"{folder} has no {name}. Give the output folder of train, probe or import-official.")
    config = _read_json(folder / "config.json")
    card: Any = ModelCard(read_text(folder / CARD))
    if widget_data is not None:
        card.data.widget = _own_widget(folder, config, widget_data, scratch)
    places = {
        name: (scratch if widget_data is not None and name.startswith(WIDGET) else folder) / name
        for name in checkpoint_files()
    }
    files: dict[str, Path | bytes] = {name: path for name, path in places.items() if path.is_file()}

    if os.path.isabs(config.get("omnivorous", {}).get("teacher") or ""):
        config["omnivorous"] |= {"teacher": None, "teacher_withheld": True}
    files["config.json"] = _json_bytes(config)
    if ADAPTER_CONFIG in files:
        adapter = _read_json(folder / ADAPTER_CONFIG)
        base = adapter.get("base_model_name_or_path") or ""
        files[ADAPTER_CONFIG] = _json_bytes(
            adapter | {"base_model_name_or_path": None if os.path.isabs(base) else base}
        )
    for example in card.data.get("widget", []):
        if example.get("src") in files:
            example["src"] = hf_hub_url(repository, example["src"])
    if report is not None:
        card.data.eval_results = [
            *(card.data.eval_results or []),
            *eval_results([_measured(report)], card.data.pipeline_tag),
        ]
    card.text = card.text.replace("from_pretrained(checkpoint", f'from_pretrained("{repository}"')
    card.text = card.text.replace("model=checkpoint", f'model="{repository}"')
    card.text = card.text.replace("`checkpoint` is this folder, or its name on the Hub. ", "")
    return files | {CARD: str(card).encode()}


def _own_widget(folder: Path, config: dict[str, Any], data: Source | Location, scratch: Path) -> list[Widget]:
    task = config.get("omnivorous", {}).get("task")
    model = load_head(folder) if task else load_model(folder)
    [scene] = usable_pictures(load_scenes(data, "test"), 1, SIZE, model.device)
    if task:
        return show_head(scratch, model, OmnivorousImageProcessor.from_pretrained(folder), task, scene)
    return show_encoder(scratch, model, None, (), [scene])[0]


def _measured(report: str | PathLike) -> Measured:
    path = Path(report).expanduser()
    figures = _read_json(path / "report.json" if path.is_dir() else path)
    if "student" not in figures:
        raise InputError(f"{path} holds no retrieval figures. Give the output of `omnivorous evaluate`.")
    return Measured(f"{figures['data_title']}, {figures['scenes']} scenes, {figures['protocol']}", headline(figures))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Write it again.") from None


def _json_bytes(value: dict[str, Any]) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()
