"""Mends the Verilog that GHDL writes. Version 2.0 loses a case's default, signs and initial values, among others."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from twin.cosim.design import is_file, read
from twin.cosim.sources import vhdl_code_of

_KEYWORDS_AS_NAMES = (
    "input|output|inout|reg|wire|table|time|event|buf|cell|config|design|disable|edge|force|fork|include|initial|"
    "instance|integer|join|large|medium|module|parameter|real|release|repeat|small|task|tri|assign|default|always"
)
_DECLARED = re.compile(r"(?m)^ +\(?(?:input|output|inout|wire|reg) +(?:\[[^\]]*\] )?(\w+)[,;)]")
_LABEL = re.compile(r"(\w+) \(\n")
_LOCATION = r"/\* (?P<file>.*):(?P<line>\d+):(?P<column>\d+) +\*/"


class Unmendable(Exception):
    """The netlist would not do what the VHDL does."""


class Unbound(Exception):
    """The component of this name has neither an entity nor a Verilog module."""


def mended(verilog: str, vhdl: str, prefix: str, foreign: Collection[str]) -> str:
    """`vhdl` is the same netlist in VHDL. Modules get the `prefix`, and the `foreign` ones are left to Verilog."""
    defaults = dict(re.findall(r"(?s)with \w+ select (\w+) <=[^;]*?([^\n]+) when others;", vhdl))
    verilog = re.sub(
        rf"{_LOCATION}\s*always @\*\s*if \(!(?P<holds>\S+)\)\s*\$fatal\(.*;", _assertion, verilog
    )
    verilog = re.sub(r"(?m)^ */\* .*\*/\n", "", verilog)
    modules = re.findall(r"(?ms)^module (\S+)\n(.*?)^endmodule", verilog)
    own = [name for name, body in modules if name.lower() not in foreign]
    for name, body in modules:
        if name in own and re.search(r"\boutput\b", body) and body.count(";") == 1:
            raise Unbound(name)
    text = "".join(
        f"module {name}\n{_module(body, defaults)}endmodule\n" for name, body in modules if name in own
    )
    names = "|".join(map(re.escape, own))
    text = re.sub(rf"(?m)^(module |  )({names})(?=\n| #\(| \w+ \()", rf"\1{prefix}\2", text)
    return f'`begin_keywords "1364-2005"\n{text}`end_keywords\n'


def _module(body: str, defaults: dict[str, str]) -> str:
    _refuse_lost_registers(body)
    body = _without_keywords_as_names(body)
    # Constants are written as in VHDL, in quotes.
    body = re.sub(r'(?m)^((?!.*\[vhdl\]).*"[01XZxz]+".*)$', lambda line: _constants(line[1]), body)
    # A signal with an initial value is only a name for what drives it, which has that value too.
    signals = set(re.findall(r"(\w+) = .*; // \(isignal\)", body))
    body = re.sub(
        r"(?m)^  reg ((?:\[[^\]]*\] )?(\w+);)",
        lambda reg: f"  wire {reg[1]}" if reg[2] in signals else reg[0],
        body,
    )
    body = re.sub(
        r"always @\*\s*(\w+ = .*;) // \(isignal\)\s*initial\s*\w+ <= .*;", r"assign \1 // (signal)", body
    )
    # Initial values must be there before the first edge, and a memory's unknown bits start as zero.
    body = re.sub(r"(initial\s+\w+) <=", r"\1 =", body)
    body = re.sub(
        r"(?m)^( +\w+\[\d+\] = \d+'b)(\w+);", lambda word: f"{word[1]}{re.sub('[^1]', '0', word[2])};", body
    )
    # A case lacks its `when others`.
    body = re.sub(
        r"(?s)(always @\*\s*case \(.*?\n)(.*?)( *endcase)", lambda case: _case(case, defaults), body
    )
    # Shifts, `abs`, divisions and remainders have lost their signs.
    body = re.sub(r"(\$signed\([^;]*\)) >> ", r"\1 >>> ", body)
    body = re.sub(
        r"(\w+) <= std_logic_vector\(abs (\$signed\(.*\))\);", r"assign \1 = \2 < 0 ? -\2 : \2;", body
    )
    body = re.sub(r"= (\S+) ([/%]) (\S+); // (?:sdiv|srem)", r"= $signed(\1) \2 $signed(\3);", body)
    modulus = r"= ($signed(\1) % $signed(\2) + $signed(\2)) % $signed(\2);"
    body = re.sub(r"= (\S+) % (\S+); // smod", modulus, body)
    return _without_clashes(body)


def _refuse_lost_registers(body: str) -> None:
    """An array that GHDL first takes for a memory may lose its flip-flops. Logic then reads the clock's edge as 0."""
    for edge in re.findall(r"assign (\w+) = 1'b0; // (?:pos|neg)edge", body):
        if re.search(rf"= [^;]*\b{edge}\b", body):
            raise Unmendable(
                "GHDL loses the flip-flops of an array that is written at a variable index. Give it a reset."
            )


def _constants(line: str) -> str:
    return re.sub(r'"([01XZxz]+)"', lambda bits: f"{len(bits[1])}'b{bits[1]}", line)


def _case(case: re.Match[str], defaults: dict[str, str]) -> str:
    head, branches, end = case.groups()
    target = re.search(r": (\w+) <= ", branches)
    if target and "default:" not in branches and target[1] in defaults:
        value = re.sub(r"'(.)'", r"1'b\1", _constants(defaults[target[1]].strip()))
        value = re.sub(
            r"\((\d+) downto 0 => 1'b(.)\)", lambda bits: f"{{{int(bits[1]) + 1}{{1'b{bits[2]}}}}}", value
        )
        value = re.sub(rf"^({_KEYWORDS_AS_NAMES})$", r"\1_", value.removeprefix("wrap_"))
        branches += f"      default: {target[1]} <= {value};\n"
    return head + branches.replace(" <= ", " = ") + end


def _without_keywords_as_names(body: str) -> str:
    """GHDL's own keywords start their lines, and no assignment follows them."""

    def renamed(found: re.Match[str]) -> str:
        starts_line = not body[body.rfind("\n", 0, found.start()) + 1 : found.start()].strip(" (#")
        is_assigned = re.match(r"(\[[^\]]*\])? <?= ", body[found.end() : found.end() + 200])
        return found[0] if starts_line and not is_assigned else f"{found[0]}_"

    return re.sub(rf"(?<![\w$`'])({_KEYWORDS_AS_NAMES})\b(?!.*\[kept\])", renamed, body)


def _without_clashes(body: str) -> str:
    """The wire at an instance's output is named after both, which a signal may be too."""
    for name, count in Counter(_DECLARED.findall(body)).items():
        if count > 1:
            direct = rf"(assign {name} = ){name};"
            passed_on = re.search(rf"assign {name} = (\w+); // \(signal\)", body)
            reading = (
                direct if re.search(direct, body) else rf"(assign {passed_on and passed_on[1]} = ){name};"
            )
            declarations = list(re.finditer(rf"(?m)^(  wire (?:\[[^\]]*\] )?){name};", body))
            pins = [
                found
                for found in re.finditer(rf"\.(\w+)\({name}\)", body)
                if f"{_LABEL.findall(body, 0, found.start())[-1]}_{found[1]}".lower() == name.lower()
            ]
            if not (re.search(reading, body) and declarations and len(pins) == 1):
                raise Unmendable(f"GHDL gives two nets the name '{name}'")
            for found, text in sorted(
                [
                    (declarations[-1], f"{declarations[-1][1]}{name}__pin;"),
                    (pins[0], f".{pins[0][1]}({name}__pin)"),
                ],
                key=lambda change: -change[0].start(),
            ):
                body = body[: found.start()] + text + body[found.end() :]
            body = re.sub(reading, rf"\1{name}__pin;", body)
    return body


def _assertion(found: re.Match[str]) -> str:
    """GHDL keeps only where it was. Its text and severity are read from there."""
    path, line = Path(found["file"]), int(found["line"])
    lines = vhdl_code_of(read(path)).split("\n")[line - 1 :] if is_file(path) else [""]
    rest = "\n".join(lines).expandtabs()[int(found["column"]) - 1 :]
    statement = re.match(r'(?:"[^"]*"|[^;])*', rest)
    text = " ".join(statement[0].split()) if statement else ""
    if re.search(r"(?i)\bseverity\s+(note|warning)$", text):
        return ""
    report = re.search(r"(?i)\breport\s+(.*?)(?:\s+severity\s+\w+)?$", text)
    message = re.sub(r"[^ -~]|[\"\\%`]", "", f"{path.name}:{line}: {report[1] if report else text}")
    return (
        f"`ifdef KF_WAKE\n  always @* if (kf_bench.aresetn && {found['holds']} === 1'b0)\n"
        f'    begin $display("ERROR: [vhdl] {message}"); $finish; end // [kept]\n`endif'
    )
