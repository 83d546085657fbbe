"""`twin export`: a scenario's controller as AI Engine C++, Verilog or C, with a scenario that runs that code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import tomli_w

from twin.export.design import ExportDesign, design_of
from twin.export.rendering import Files
from twin.formatting import Summary
from twin.models.errors import InputError, suggest
from twin.output import claim_folder, claiming, note_written, write_text
from twin.progress import progress_bar
from twin.scenario import Scenario, load

TARGETS = ("aie", "verilog", "c")
_SCENARIO = "scenario.toml"


@dataclass(frozen=True)
class Export:
    """What `export` gives."""

    summary: Summary
    """As `twin export --json` prints it."""
    scenario: Path
    """The file that runs the exported code."""


@claiming("export")
@progress_bar(doing="Exporting")
def export(scenario: Scenario | str | Path, target: str, folder: str | Path) -> Export:
    """Write a scenario's controller as code, into a new folder.

        result = export("betatron-fir", "c", "filter")
        print(twin.run(result.scenario).summary["damping_rate_per_turn"])

    Args:
        scenario: A ring whose controller is `fir`, `linear`, `mlp` or `gru`.
        target: "aie" for an ADF project, "verilog" for a fixed-point core, or "c" for one portable file.
        folder: It must be new or empty.
    """
    if target not in TARGETS:
        raise InputError(f"There is no target '{target}'. {suggest(target, TARGETS)}")
    design = design_of(load(scenario).ring("An export"))
    folder = claim_folder(Path(folder))
    write: Callable[[ExportDesign], Files] = import_module(f"twin.export.{target}").files_of
    files = write(design)
    texts = {**files.texts, _SCENARIO: _scenario_text(design, target, files.controller)}
    for name, text in texts.items():
        if not (parent := (folder / name).parent).exists():
            note_written(parent)
            parent.mkdir()
        write_text(folder / name, text)
    summary: Summary = {"scenario": design.scenario.name, "target": target, "controller": design.title}
    notes = list(filter(None, [files.too_slow, *design.notes, *files.notes]))
    summary |= files.figures | {"keeps_up": not files.too_slow, "files": list(texts), "notes": notes}
    return Export(summary, folder / _SCENARIO)


def _scenario_text(design: ExportDesign, target: str, controller: Mapping[str, object]) -> str:
    """The whole scenario, so that the folder can be moved."""
    scenario = design.scenario
    values = scenario.values() | {
        "description": f"'{scenario.name}' with its controller exported for {target}"
    }
    values["controller"] = {**controller, "location": scenario.controller.location}
    origins = {key: text for key, text in scenario.origins().items() if not key.startswith("controller.")}
    origins |= {f"controller.{key}": f"derived: exported from '{scenario.name}'" for key in controller}
    return tomli_w.dumps(values | {"origins": origins})
