"""A scan's folder: its summary, a table of the rates, the page, and the file that `twin fit` reads."""

import csv
import io
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from twin.bunches.modes.rates import Rates
from twin.bunches.modes.scan import Mixture, ModeScan, PlaneScan
from twin.formatting import Summary, to_json
from twin.output import write_text
from twin.progress import progress_bar
from twin.results.storage import creating, opening

_KIND = "mode scan"
_PLANE_FACTS = ("name", "tune", "feedback_is_known", "tune_is_known")


@progress_bar(doing="Writing the report")
def write_scan(scan: ModeScan, folder: Path) -> None:
    from twin.bunches.modes.report import page

    with creating(folder / "modes.h5", _KIND) as file:
        planes = [_facts(plane) for plane in scan.planes.values()]
        file["facts"] = to_json({"turn_s": scan.turn_s, "current_ma": scan.current_ma, "planes": planes})
        file["fill"] = scan.fill
        for plane in scan.planes.values():
            for stage, rates in (("free", plane.free), ("held", plane.held)):
                for name, values in vars(rates).items() if rates else ():
                    file[f"{plane.name}/{stage}/{name}"] = values
    write_text(folder / "modes.csv", _table(scan))
    write_text(folder / "summary.json", to_json(scan.summary))
    write_text(folder / "report.html", page(scan))


def _facts(plane: PlaneScan) -> Summary:
    mixtures = {stage: asdict(each) for stage, each in plane.mixtures.items()}
    return {key: getattr(plane, key) for key in _PLANE_FACTS} | {"mixtures": mixtures}


def is_stored_scan(path: Path) -> bool:
    return path.name == "modes.h5" or (path / "modes.h5").is_file()


def read_scan(path: Path) -> ModeScan:
    """The rates that `twin modes --out` has stored."""
    with opening(path / "modes.h5" if path.is_dir() else path, _KIND) as file:
        facts, planes = json.loads(file["facts"][()]), {}
        for plane in facts.pop("planes"):
            stages = file[plane["name"]]
            rates = {
                stage: Rates(**{name: each[()] for name, each in stages[stage].items()}) for stage in stages
            }
            plane["mixtures"] = {stage: Mixture(**each) for stage, each in plane.get("mixtures", {}).items()}
            planes[plane["name"]] = PlaneScan(free=rates["free"], held=rates.get("held"), **plane)
        return ModeScan(path.resolve().name, planes, file["fill"][()], **facts)


def _table(scan: ModeScan) -> str:
    unit, turn = ("per_s", scan.turn_s) if scan.turn_s else ("per_turn", 1.0)
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["plane", "mode", "tune", f"growth_{unit}", f"sigma_{unit}", f"with_feedback_{unit}"])
    for plane in scan.planes.values():
        free = plane.free
        held = plane.held.growth_per_turn if plane.held else np.full(len(free.tunes), np.nan)
        columns = [free.tunes, free.growth_per_turn / turn, free.sigma_per_turn / turn, held / turn]
        for mode, row in enumerate(zip(*columns, strict=True)):
            writer.writerow([plane.name, mode, *(f"{each:.8g}" if np.isfinite(each) else "" for each in row)])
    return text.getvalue()
