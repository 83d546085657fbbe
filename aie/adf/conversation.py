"""The questions of a graph's program that are answered alike for a run on files and for a closed loop."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from twin.aie.adf.describing import Description
from twin.aie.adf.design import AdfDesign, Terminal, as_bytes
from twin.aie.adf.host import Host
from twin.models.errors import InputError


class Conversation:
    """Answers the program's questions. Each `ask_` method takes the question of its name, and may answer."""

    def __init__(self, host: Host) -> None:
        self.host, self.description = host, Description(host)
        self.designs: dict[int, AdfDesign] = {}
        self.notes: list[str] = []
        self.opened: list[Path | None] = []
        """The files that main() has read, and None for each that was not found."""
        self.is_over = False

    def converse(self) -> None:
        for what, arguments in self.host.messages():
            if not self.description.take(what, arguments):
                question: Callable[..., int | str | None] = getattr(self, f"ask_{what.replace(' ', '_')}")
                answer = question(*arguments)
                if self.is_over:
                    return
                if isinstance(answer, str):
                    self.host.answer(True, answer)
                else:
                    self.host.answer(answer or 0)

    def design(self, graph: int) -> AdfDesign:
        if graph not in self.designs:
            self.designs = self.description.designs(graph) | self.designs
        return self.designs[graph]

    def ask_open(self, name: str, mode: str) -> str | None:
        """What main() writes under a relative name stays in the scratch folder."""
        if mode.startswith("r") and Path(name).is_absolute() and Path(name).is_file():
            self.opened.append(Path(name))
            return None
        if not mode.startswith("r"):
            if Path(name).is_absolute():
                return None
            (path := self.host.folder / relative_name(name)).parent.mkdir(parents=True, exist_ok=True)
            return str(path)
        found = self.host.project.data_file(name, self.host.folder)
        self.opened.append(found)
        if not found:
            self.notes.append(f"main() could not open '{name}'.")
        elif Path(name).is_absolute():
            self.notes.append(
                f"main() opened files under {Path(name).parent}, and got those under {found.parent}."
            )
        return str(found) if found else None

    def parameters(self, port: int) -> tuple[AdfDesign, list[Terminal]]:
        for design in self.designs.values():
            if port in design.parameters:
                return design, design.parameters[port]
        raise InputError(
            f"main() in {self.host.project.graph} updates or reads a port that leads to no run-time parameter. Call "
            "init() first, and connect the port to a kernel."
        )

    def update_content(self, terminal: Terminal, format_: str, digits: str) -> bytes:
        name, content = terminal.with_alias, bytes.fromhex(digits)
        # A literal such as 3 or 0.5 has its own type, whatever the port's.
        if format_ != terminal.format and len(values := np.frombuffer(content, format_)) == 1:
            content = as_bytes(values, terminal.format, f"The update of {name}")
        if len(content) != terminal.bytes:
            raise InputError(
                f"main() updates {name} with {len(content):,} bytes, but it has {terminal.bytes:,}. "
                "Give the whole array."
            )
        return content


def relative_name(name: str) -> Path:
    """A file's name as a path that stays inside the folder of results."""
    path = Path(name)
    return Path(path.name) if path.is_absolute() else Path(*(part for part in path.parts if part != ".."))
