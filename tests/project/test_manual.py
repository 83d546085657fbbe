"""The manual's links lead somewhere, its commands exist, and its generated pages are current and complete."""

import re
import runpy
import shlex
from argparse import ArgumentParser
from importlib import import_module
from pathlib import Path

import pytest

import twin
from twin.cli import COMMANDS
from twin.scenarios import bundled_names

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```(?:{language})\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_take_the_options_that_the_manual_gives_them(page):
    text = page.read_text(encoding="utf-8")
    indented = [line.strip() for line in text.splitlines() if line.startswith("    ")]
    text = "\n".join([*blocks(page, "sh|bash|console"), *indented]).replace("\\\n", " ")
    for line in re.findall(r"^(?:\$ )?twin (.*)", text, re.MULTILINE):
        command, *words = shlex.split(re.split(" [>&|]", line)[0], comments=True)
        assert command in COMMANDS, line
        parser = ArgumentParser()
        import_module(f"twin.cli.{command}").configure(parser)
        assert parser.parse_known_args(words)[1] == [], line


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def test_the_contents_list_every_page():
    listed = (ROOT / "docs" / "index.md").read_text(encoding="utf-8").split()
    assert [page.name for page in PAGES[1:] if page.stem not in ("index", *listed)] == []


@pytest.fixture
def generator(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs" / "site")
    return runpy.run_path(str(ROOT / "docs" / "site" / "generate.py"))


def test_the_generated_pages_are_current(generator):
    made = generator["GENERATED"].items()
    stale = [name for name, make in made if (ROOT / "docs" / name).read_text(encoding="utf-8") != make()]
    assert stale == [], "Run `make references`."


def test_the_written_pages_stay_short(generator):
    generated = {*generator["GENERATED"], "validation.md", "performance.md", "adf-designs.md"}
    texts = [page.read_text(encoding="utf-8") for page in PAGES if page.name not in generated]
    assert sum(len(re.findall(r"\S*\w\S*", text)) for text in texts) <= 21_000


@pytest.mark.parametrize("name", [name for name in bundled_names() if not name.startswith("baler-")])
def test_every_key_of_a_runs_summary_is_explained(name, assert_explained):
    scenario = twin.load(name)
    steps = (
        scenario.episode.steps
        if scenario.faults or name.startswith("bunches")
        else min(scenario.episode.steps, 256)
    )
    assert_explained(twin.run(scenario.with_values({"episode.steps": steps})).summary)
