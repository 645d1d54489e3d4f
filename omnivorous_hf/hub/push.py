"""Publishing a checkpoint: a fixed list of files, with no local path in them."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import ModelCard, hf_hub_url

from ..checkpoints.model_card import CARD, GENERATED, PIPELINE_TAG, ResultSet, Widget, eval_results
from ..checkpoints.saving import ADAPTER_CONFIG, checkpoint_files, save_encoder
from ..checkpoints.widgets import WIDGET, encoder_widget, head_widget
from ..data.fingerprints import load_trained, save_trained
from ..data.sources import Location, Source, load_scenes
from ..evaluation.metrics import headline
from ..heads.storage import load_head
from ..model.errors import InputError, first_line
from ..model.loading import check_nesting, read_config
from ..model.modeling_omnivorous import OmnivorousDinov2Model, load_model
from ..model.provenance import check_provenance, without_local_paths
from ..utils.text import read_utf8
from .client import Files, Repository, check_name
from .space import push_space, space_files

BARE_CARD = f"---\nlibrary_name: transformers\npipeline_tag: {PIPELINE_TAG}\n---\n"
THIS_FOLDER = re.compile(r'^checkpoint = "\."(  # this folder)?$', re.MULTILINE)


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

    `report` is a folder from `evaluate`, whose metrics go in the card. `widget_data` gives the card's pictures.
    With `space`, the web app is published too, under the same name.
    """
    check_name(repository)
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(model, str | PathLike):
            folder = Path(model).expanduser()
        else:
            (folder := Path(scratch) / "model").mkdir()
            save_encoder(folder, model, {"modalities": []})
            save_trained(folder, load_trained(model))
        config = _published_config(folder)
        entry = config.get("omnivorous", {})
        uploads = {"model": _prepared(folder, config, repository, report, widget_data, Path(scratch))}
        if space:
            uploads["space"] = space_files(entry, repository)
        if dry_run:
            return "\n".join(f"{kind} {repository}: {name}" for kind, files in uploads.items() for name in files)
        target = Repository(repository, public, token)
        commit = target.commit(uploads["model"], checkpoint_files())
        return f"{target.url}\n{push_space(uploads['space'], target, commit, entry)}" if space else target.url


def _published_config(folder: Path) -> dict[str, Any]:
    for name in ("config.json", "model.safetensors", "preprocessor_config.json"):
        if not (folder / name).is_file():
            raise InputError(f"{folder} has no {name}. Give the output folder of train, probe or import-official.")
    config = read_config(folder)
    check_provenance(entry := config.get("omnivorous", {}), folder)
    return config | {"omnivorous": without_local_paths(entry)} if entry else config


def _prepared(
    folder: Path,
    config: dict[str, Any],
    repository: str,
    report: str | PathLike | None,
    widget_data: Source | Location,
    scratch: Path,
) -> Files:
    card, task = _read_card(folder / CARD), config.get("omnivorous", {}).get("task")
    if widget_data is not None:
        card.data.widget = _own_widget(folder, task, widget_data, scratch)
        card.text = card.text.replace(f"{GENERATED}\n\n", "")
    if report is not None:
        card.data.model_name = card.data.model_name or repository.partition("/")[2]
        card.data.eval_results = [*(card.data.eval_results or []), *_results(report, task)]
    places = {
        name: (scratch if widget_data is not None and name.startswith(WIDGET) else folder) / name
        for name in checkpoint_files()
    }
    files: dict[str, Path | bytes] = {name: path for name, path in places.items() if path.is_file()}
    if ADAPTER_CONFIG in files:
        with _reading(folder / ADAPTER_CONFIG):
            adapter = _read_json(folder / ADAPTER_CONFIG)
            if os.path.isabs(adapter.get("base_model_name_or_path") or ""):
                files[ADAPTER_CONFIG] = _json_bytes(adapter | {"base_model_name_or_path": None})
    card.text = THIS_FOLDER.sub(f'checkpoint = "{repository}"', card.text)
    if "checkpoint = " not in card.text:  # the card leaves it to the reader
        card.text = re.sub(r"(from_pretrained\(|model=)checkpoint\b", rf'\1"{repository}"', card.text)
    if card.data.pipeline_tag in (None, "image-feature-extraction"):
        card.data.pipeline_tag = PIPELINE_TAG
    with _reading(folder / CARD):
        for example in card.data.get("widget") or []:
            if example.get("src") in files:
                example["src"] = hf_hub_url(repository, example["src"])
        return files | {"config.json": _json_bytes(config), CARD: str(card).encode()}


def _own_widget(folder: Path, task: str | None, data: Source | Location, scratch: Path) -> list[Widget]:
    scenes = load_scenes(data, "test")
    scene = scenes.read(scenes.fetch(next(scenes.spread(1))))
    if task:
        head = load_head(folder)
        return head_widget(scratch, head, head.processor, task, scene)
    return encoder_widget(scratch, load_model(folder), scene)


def _results(report: str | PathLike, task: str | None) -> list[Any]:
    path = Path(report).expanduser()
    with _reading(path := path / "report.json" if path.is_dir() else path):
        metrics = _read_json(path)
        if "student" in metrics:
            how, figures = metrics["protocol"], headline(metrics)
        elif "task" in metrics and metrics["task"] == task:
            how, figures = " and ".join(metrics["modalities"]), {name: metrics[name] for name in metrics["intervals"]}
        else:
            raise InputError(f"{path} holds no metrics of such a model. Give its report from `omnivorous evaluate`.")
        return eval_results([ResultSet(f"{metrics['data_title']}, {metrics['scenes']} scenes, {how}", figures)], task)


def _read_card(path: Path) -> Any:
    """A folder from `save_pretrained` has none."""
    with _reading(path):
        card = ModelCard(read_utf8(path) if path.exists() else BARE_CARD)
    check_nesting(vars(card.data), str(path))
    return card


def _read_json(path: Path) -> dict[str, Any]:
    document = json.loads(path.read_bytes())
    check_nesting(document, str(path))
    return document


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """For parsing a file, and for using what it should hold."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, yaml.YAMLError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else first_line(error)[:200]
        raise InputError(f"{path} is damaged ({cause}). Mend it, or write it again.") from None


def _json_bytes(value: dict[str, Any]) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()
