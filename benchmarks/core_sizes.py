"""Rewrite the tables of docs/cores.md: each core's size from Yosys, and the register map."""

import re
from dataclasses import astuple

from run import PAGE

from twin.cosim import registers, synthesis
from twin.cosim.build import RTL_FOLDER, Design, bundled_sources

MANUAL = PAGE.with_name("cores.md")


def sizes() -> list[str]:
    lines = [
        "| Module | LUTs | Flip-flops | LUT RAMs | Block RAMs | DSPs | Latches |",
        "|---" + "|--:" * 6 + "|",
    ]
    for source in [*bundled_sources(), *sorted((RTL_FOLDER / "examples").glob("*.v"))]:
        cells = astuple(synthesis.size(Design(source.stem, (source,))))
        lines.append(f"| `{source.stem}` | {' | '.join(map(str, cells))} |")
    return lines


def register_map() -> list[str]:
    text = (RTL_FOLDER / "kf_register_map.vh").read_text()
    meanings = {name.lower(): meaning for name, meaning in re.findall(r"REG_(\w+) = \d+; *// (.*)", text)}
    read_only = registers.status_addresses()
    return ["| Address | Name | Access | Meaning |", "|---|---|---|---|"] + [
        f"| {address:#04x} | `{name}` | {'read' if name in read_only else 'read, write'} | {meanings[name]} |"
        for name, address in registers.addresses().items()
    ]


if __name__ == "__main__":
    page = MANUAL.read_text()
    for mark, lines in (("registers", register_map()), ("sizes", sizes())):
        before, rest = page.split(f"<!-- {mark} -->")
        page = "\n".join([f"{before}<!-- {mark} -->", *lines, rest[rest.index("<!-- end -->") :]])
    MANUAL.write_text(page)
