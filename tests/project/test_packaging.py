"""The project as users get it: a wheel, installed outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = {
    "twin": "twin",
    "aie": "twin/aie",
    "examples": "twin/examples",
    "models": "twin/models",
    "rtl": "twin/rtl",
    "scenarios": "twin/scenarios",
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, by way of the source distribution."""
    copy = tmp_path_factory.mktemp("copy")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", copy], check=True, capture_output=True)
    return next((copy / "dist").glob("*.whl"))


def test_the_wheel_holds_every_file_under_one_import_name(wheel):
    expected = {
        f"{installed}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, installed in FOLDERS.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


@pytest.fixture(scope="module")
def installed_twin(wheel, tmp_path_factory):
    """Runs a command of the installed wheel in a folder, and returns what it printed."""
    site = tmp_path_factory.mktemp("site")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--target"]
    subprocess.run([*install, site, wheel], check=True, capture_output=True)
    code = f"import sys, twin.cli; assert twin.__file__.startswith({str(site)!r}); sys.exit(twin.cli.main())"

    def call(folder, *words):
        environment = os.environ | {"PYTHONPATH": str(site)}
        result = subprocess.run(
            [sys.executable, "-c", code, *words], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return call


def test_training_works_from_the_wheel(installed_twin, tmp_path):
    printed = installed_twin(
        tmp_path, "train", "betatron", "--set", "training.episodes=2", "--out", "result", "--json"
    )
    assert json.loads(printed)["episodes"] == 2 and (tmp_path / "result" / "report.html").is_file()


def test_the_examples_come_with_the_wheel(installed_twin, tmp_path):
    copied = installed_twin(tmp_path, "examples").split()
    assert "examples/adf/data/samples.txt" in copied
    assert all((tmp_path / name).read_bytes() == (ROOT / name).read_bytes() for name in copied)
    assert (
        "comb"
        in json.loads(installed_twin(tmp_path, "run", "examples/extending/comb.toml", "--json"))["blocks"]
    )


def test_a_second_checkout_imports_only_its_own_folders(tmp_path):
    for name in FOLDERS:
        shutil.copytree(
            ROOT / name, tmp_path / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    code = "from twin import aie, models, rtl, scenarios\nfor each in aie, models, rtl, scenarios: print(each.__file__)"
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert [Path(file).resolve().parents[1] for file in result.stdout.split()] == [tmp_path.resolve()] * 4
