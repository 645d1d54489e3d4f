"""Text files as editors and spreadsheets save them."""

from pathlib import Path

from charset_normalizer import from_path

from .model.errors import InputError


def read_text(path: Path) -> str:
    text = from_path(path, cp_isolation=["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"], threshold=1).best()
    if text is None:
        raise InputError(f"{path} is not text. Save it as UTF-8.")
    return str(text)
