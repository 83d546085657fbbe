"""Where compiled code, simulators and their builds are kept between runs."""

from functools import cache
from pathlib import Path

from platformdirs import user_cache_path


@cache
def cache_folder(name: str) -> Path:
    """A folder in the user's cache. Everything in it can be made again."""
    folder = user_cache_path("kingfisher-twin") / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
