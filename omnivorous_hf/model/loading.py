"""Finding a model's files by its name: a folder, `org/name` or `org/name@revision`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from transformers import PretrainedConfig

from .errors import InputError, first_line

STOCK_PREFIX = "facebook/dinov2"
DEEPEST, MAX_VALUES = 32, 1_000_000
# Those arguments of `from_pretrained` that say where the files are.
HUB_ARGUMENTS = ("revision", "cache_dir", "token", "local_files_only", "subfolder")


def split_revision(name: str | PathLike, revision: str | None = None) -> tuple[str, str | None]:
    """A folder's name may hold an @ too.

    >>> split_revision("org/name@refs/pr/1")
    ('org/name', 'refs/pr/1')
    """
    match = re.fullmatch(r"(\w[\w.-]*(?:/[\w.-]+)?)@(.+)", str(name))
    if not match or os.path.exists(name):
        return str(name), revision
    if revision not in (None, match[2]):
        raise InputError(f"{name} names another revision than {revision}. Give one of them.")
    return match[1], match[2]


def is_cached(name: str | PathLike, file: str, revision: str | None = None) -> bool:
    """If so, load it with `local_files_only`: with no network, transformers retries its optional files for 23 s."""
    name, revision = split_revision(name, revision)
    return not Path(name).is_dir() and isinstance(try_to_load_from_cache(name, file, revision=revision), str)


def locate(name: str | PathLike, file: str, revision: str | None = None) -> dict[str, Any]:
    """The arguments with which `from_pretrained` finds `file`."""
    name, revision = split_revision(name, revision)
    return {
        "pretrained_model_name_or_path": name,
        "revision": revision,
        "local_files_only": is_cached(name, file, revision),
    }


def origin_of(name: str, revision: str | None, cache_dir: str | None) -> dict[str, str | None]:
    """What finds these same weights again, as a teacher."""
    if Path(name).is_dir():
        return {"teacher": str(Path(name).resolve()), "teacher_revision": None}
    cached = try_to_load_from_cache(name, "config.json", cache_dir, revision)
    revision = Path(cached).parent.name if isinstance(cached, str) else revision
    stock = {"license": "apache-2.0"} if name.startswith(STOCK_PREFIX) else {}
    return {"teacher": name, "teacher_revision": revision} | stock


@contextmanager
def loading_model(name: str | PathLike) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"cannot load the model {name}: a JSON file is nested too deeply. Restore it.") from None
    except Exception as error:  # the Hub client, json and safetensors each raise their own
        raise InputError(f"cannot load the model {name}: {first_line(error)}") from error


def read_config(name: str | PathLike, revision: str | None = None) -> dict[str, Any]:
    """A model's `config.json`. Runs no remote code."""
    repository, revision = split_revision(name, revision)
    with loading_model(name):
        config = PretrainedConfig.get_config_dict(repository, revision=revision)[0]
    if not isinstance(config, dict):
        raise InputError(f"the config.json of {name} holds no settings. Restore it.")
    check_nesting(config, f"the config.json of {name}")
    return config


def check_nesting(document: Any, source: str) -> None:
    """Libraries copy parsed JSON and YAML by recursion, and write out each alias in full."""
    pending = [(document, 0)]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        value, depth = pending.pop()
        if depth > DEEPEST:
            break
        if isinstance(value, dict | list):
            pending += [(part, depth + 1) for part in (value.values() if isinstance(value, dict) else value)]
    raise InputError(f"{source} is nested too deeply or too long: {DEEPEST} levels at most. Restore it.")
