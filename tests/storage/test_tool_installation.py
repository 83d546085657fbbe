"""Finding and installing the HDL tools."""

import json

import pytest

from twin.models import tools


def fake(folder, program, banner):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / program).write_text(f"#!/bin/sh\necho '{banner}'\n")
    (folder / program).chmod(0o755)
    return folder / program


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty PATH and an empty cache."""
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setattr(tools, "install_folder", lambda name: tmp_path / "cache")
    monkeypatch.setattr(tools, "_solve", lambda packages: [each.split()[0] for each in packages])
    return tmp_path / "cache"


@pytest.mark.parametrize(("version", "suitable"), [("5.006", False), ("5.036", True), ("6.002", True)])
def test_one_on_path_is_preferred_if_it_is_new_enough(tmp_path, cache, version, suitable):
    own = fake(tmp_path / "path", "verilator", f"Verilator {version} 2023-01-22 rev")
    cached = fake(cache / "bin", "verilator", "Verilator 5.052")
    assert tools.require("verilator").path == (own if suitable else cached)


def test_only_what_is_missing_is_installed_and_only_once(tmp_path, cache, cli, monkeypatch):
    asked = []

    def install(names, folder):
        asked.append(names)
        fake(cache / "bin", "verilator", "Verilator 5.052")
        fake(cache / "bin", "yosys", "Yosys 0.69")

    monkeypatch.setattr(tools, "_link", install)
    fake(tmp_path / "path", "iverilog", "Icarus Verilog version 12.0 (stable)")
    fake(tmp_path / "path", "clang++", "clang version 19.1.7")
    for _ in range(2):
        status, output, _ = cli("simulators", "--json")
        assert status == 0 and json.loads(output)["tools"]["icarus"]["version"] == "12.0"
    assert asked == [["verilator", "yosys"]]


def test_a_tool_that_is_needed_is_installed_by_itself(cache, monkeypatch, capsys):
    monkeypatch.setattr(tools, "_link", lambda *_: fake(cache / "bin", "verilator", "Verilator 5.052"))
    assert tools.require("verilator").version == "5.052" and "Installing verilator" in capsys.readouterr().err


def test_an_installation_that_does_not_work_is_an_error(cache, cli, monkeypatch):
    monkeypatch.setattr(tools, "_link", lambda *_: None)
    status, _, errors = cli("simulators")
    assert status == 2 and "does not start" in errors
    monkeypatch.setattr(tools, "install_folder", lambda name: cache.with_name("my cache"))
    status, _, errors = cli("simulators")
    assert status == 2 and "XDG_CACHE_HOME" in errors


@pytest.mark.parametrize("stopped", ["by Ctrl-C", "with no mark left"])
def test_a_stopped_installation_is_absent_and_repeating_the_command_finishes_it(
    cache, cli, monkeypatch, stopped
):
    def half(*_):
        fake(cache / "bin", "verilator", "Verilator 5.052")
        (cache / "half-written").touch()
        raise KeyboardInterrupt

    monkeypatch.setattr(tools, "_link", half)
    assert cli("simulators", "verilator")[0] == 130
    assert cli("simulators", "verilator", "--no-install")[0] == 2
    if stopped == "with no mark left":
        cache.with_suffix(".unfinished").unlink()
        (cache / "conda-meta").mkdir()
        (cache / "conda-meta/verilator.json").write_text('{"name": "verilator", "depends": ["make >=4"]}')
    monkeypatch.setattr(tools, "_link", lambda *_: fake(cache / "bin", "verilator", "Verilator 5.052"))
    assert cli("simulators", "verilator")[0] == 0
    assert tools.require("verilator").version == "5.052" and not (cache / "half-written").exists()
