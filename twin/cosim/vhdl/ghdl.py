"""Runs GHDL: from an entity and its generics to a Verilog module, a netlist or a proxy."""

import json
import re
import shutil
import subprocess
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from twin.cosim.build import checked, lint_errors
from twin.cosim.description import module_text
from twin.cosim.design import Design, NativeVhdl, digest, fingerprint, keep_generated, read
from twin.cosim.sources import Sources
from twin.cosim.verilog import HdlPort
from twin.cosim.vhdl import netlists, shells
from twin.models.cache import cache_folder
from twin.models.errors import InputError
from twin.models.tools import require
from twin.output import write_text

_DIALECT = ("--std=08", "-frelaxed", "-fsynopsys")
_ENTITY = re.compile(rb"(?im)^\s*entity\s+\w+\s+is\b")
_OPEN_VECTOR_PORT = re.compile(
    rb"(?i)(\w+)\s*:\s*(?:in|out)\s+(signed|unsigned|std_u?logic_vector)\s*(?:;|:=|\))"
)


@dataclass(frozen=True)
class Translation:
    """Both ways in which an entity can run. Their modules have the same ports."""

    ports: dict[str, HdlPort]
    netlist: Design | None
    why_no_netlist: str
    proxy: Design


def translated(shell: shells.Shell, sources: Sources, verilog_modules: Collection[str]) -> Translation:
    """`verilog_modules` are those, in lower case, that the VHDL may instantiate as components."""
    files = [(str(each.path), each.library) for each in sources.vhdl]
    recipe = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    content = digest(fingerprint(sources.design(shell.entity.name)), shell.probe(), recipe)
    folder = cache_folder("builds") / f"ghdl-{digest(content, files, require('ghdl'))}"
    library, prefix = _WorkFolder(folder, shell, sources), f"kf_vhdl_{content[:8]}_"
    with FileLock(f"{folder}.lock"):
        if not (folder / "result.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            write_text(folder / "result.json", json.dumps(library.translate(prefix, verilog_modules)))
    listed, netlist, problem = json.loads((folder / "result.json").read_text(encoding="utf-8"))
    ports, top = {name: HdlPort(*port) for name, port in listed.items()}, f"{prefix}kf_shell"
    command = (str(require("ghdl").path), "-r", *library.flags(), "kf_served", "--ieee-asserts=disable")
    return Translation(
        ports,
        Design(top, (keep_generated(f"{top}.v", netlist),)) if netlist else None,
        problem,
        Design(top, (_proxy(top, ports),), native=(NativeVhdl(top, command, sources.folder),)),
    )


@dataclass(frozen=True)
class _WorkFolder:
    """GHDL's work folder for one shell."""

    folder: Path
    shell: shells.Shell
    sources: Sources

    def flags(self, library: str = "") -> list[str]:
        work = library or self.shell.entity.library
        return [*_DIALECT, f"--workdir={self.folder}", f"-P{self.folder}", f"--work={work}"]

    def translate(self, prefix: str, foreign: Collection[str]) -> tuple[dict[str, HdlPort], str, str]:
        """The shell's ports, and its netlist or else why there is none."""
        for library in dict.fromkeys(each.library for each in self.sources.vhdl):
            paths = [self._readable(each.path) for each in self.sources.vhdl if each.library == library]
            checked(self._run("-i", *paths, library=library), "Reading the VHDL")
        # On its own first, so that an error in the user's lines is not buried under ours.
        result = self._run("-m", "--warn-no-binding", self.shell.entity.name)
        if re.search(
            r"(?m)^.*:\d+:\d+:(?!warning|note)(?!.*(top.level|toplevel|top entity|unconstrained))",
            result.stderr,
        ):
            checked(result, "Compiling the VHDL")
        self._add("kf_probe", self.shell.probe())
        probed = self._run("-r", "kf_probe")
        ports = self.shell.ports(
            checked(probed, f"Setting the generics of {self.shell.entity.name}") + probed.stderr
        )
        self._add("kf_shell", self.shell.flat(ports))
        self._add("kf_served", shells.server(ports))
        try:
            return ports, self._netlist(prefix, foreign), ""
        except netlists.Unbound as component:
            raise InputError(
                f"{self.shell.key}.sources: no entity or module stands behind the component '{component}'. Add its "
                "file, or the vendor's library to `libraries`."
            ) from None
        except (InputError, netlists.Unmendable) as error:
            return ports, "", str(error)

    def _netlist(self, prefix: str, foreign: Collection[str]) -> str:
        verilog, vhdl = (
            checked(self._run("--synth", f"--out={language}", "kf_shell"), "Synthesising with GHDL")
            for language in ("verilog", "raw-vhdl")
        )
        netlist = netlists.mended(verilog, vhdl, prefix, foreign)
        if not foreign:
            lint_errors(Design(f"{prefix}kf_shell", (keep_generated("netlist.v", netlist),)), "icarus")
        return netlist

    def _add(self, unit: str, text: str) -> None:
        (self.folder / f"{unit}.vhd").write_text(text, encoding="latin-1", errors="replace")
        result = self._run("-a", self.folder / f"{unit}.vhd")
        if port := re.search(
            r'signal "kf_(\w+)" with unconstrained|unconstrained.*\n *signal kf_(\w+)', result.stderr
        ):
            raise InputError(
                f"{self.shell.key}.port_types: the port {port[1] or port[2]} of {self.shell.entity.name} is "
                f'unconstrained. Give its subtype, as in port_types.{port[1] or port[2]} = "signed(15 downto 0)".'
            )
        checked(result, f"Fitting {self.shell.key} to {self.shell.entity.name}")

    def _run(
        self, command: str, *arguments: str | Path, library: str = ""
    ) -> subprocess.CompletedProcess[str]:
        # It runs where the simulator will, since the VHDL may read files as it elaborates.
        return require("ghdl").run([command, *self.flags(library), *arguments], self.sources.folder)

    def _readable(self, path: Path) -> Path:
        """GHDL takes no byte order mark, and version 2.0 crashes on the 'subtype of an unconstrained port."""
        text = read(path)
        # With several entities in a file, one name may stand for several ports.
        for port, mark in _OPEN_VECTOR_PORT.findall(text) if len(_ENTITY.findall(text)) == 1 else ():
            declaration = rb"(?i)(\bsignal\s[\w\s,]+:\s*)%s'subtype\b" % port
            text = re.sub(declaration, rb"\1%s(%s'range)" % (mark, port), text)
        if text == path.read_bytes():
            return path
        copy = self.folder / digest(path) / path.name
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(text)
        return copy


def _proxy(name: str, ports: dict[str, HdlPort]) -> Path:
    """Whenever an input changes, it sends all of them to GHDL and waits for the outputs."""
    sides = {
        side: [port for port in ports.values() if port.direction == side] for side in ("input", "output")
    }
    buses = {side: ", ".join(port.pin for port in reversed(pins)) for side, pins in sides.items()}
    bits = {side: sum(port.width for port in pins) for side, pins in sides.items()}
    lines = [
        f"wire [{bits['input'] - 1}:0] inputs = {{{buses['input']}}};",
        f"logic [{bits['output'] - 1}:0] outputs = 0, received;",
        f"assign {{{buses['output']}}} = outputs;",
        "string path;",
        "integer to_ghdl = 0, from_ghdl = 0;",
        "initial begin",
        f'  if ($value$plusargs("to_{name}=%s", path)) to_ghdl = $fopen(path, "w");',
        f'  if ($value$plusargs("from_{name}=%s", path)) from_ghdl = $fopen(path, "r");',
        "end",
        "always @(inputs)",
        "  if (from_ghdl != 0) begin",
        '    $fwrite(to_ghdl, "%b\\n", inputs);',
        "    $fflush(to_ghdl);",
        '    if ($fscanf(from_ghdl, "%b", received) != 1) $finish;',
        "    outputs <= received;",
        "  end",
    ]
    declarations = ", ".join(
        f"{port.direction} wire [{port.width - 1}:0] {port.pin}" for port in ports.values()
    )
    return keep_generated(f"{name}.sv", module_text(name, declarations, lines))
