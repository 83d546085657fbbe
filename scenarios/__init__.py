"""The bundled scenarios. Machines and boards, which only others extend, lie in folders of their own."""

from pathlib import Path

BUNDLED_FOLDER = Path(__file__).parent


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED_FOLDER.glob("*.toml"))
