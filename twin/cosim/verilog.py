"""Reads Verilog and SystemVerilog with slang: ports, instances and their parameters, and what a copy must change."""

import atexit
import gc
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import pyslang
from pyslang import ast, parsing, syntax

from twin.cosim.design import Design, completed, fingerprint, read

_OLD_KEYWORDS = b'`begin_keywords "1364-2005"'
_DIRECTIONS = {"In": "input", "Out": "output", "InOut": "inout", "Ref": "inout"}
_MODULE_LEVEL = (
    syntax.SyntaxKind.ModuleDeclaration,
    syntax.SyntaxKind.GenerateBlock,
    syntax.SyntaxKind.GenerateRegion,
)


class HdlPort(NamedTuple):
    direction: str
    width: int
    pin: str
    """Its name in Verilog, which differs for VHDL."""
    default: int | None = None
    """What an input has if nothing drives it."""
    elements: int = 1
    """Of a VHDL array, the first in the lowest bits."""


class Instance(NamedTuple):
    path: str
    module: str
    parameters: dict[str, int | str]
    ports: dict[str, HdlPort]


class Elaborated:
    """A design's hierarchy. Unknown modules are passed over, and so are errors: the simulator names those."""

    def __init__(self, design: Design) -> None:
        self._manager = pyslang.SourceManager()
        texts = [(path, _with_its_keywords(path, str(path), design)) for path in design.sources]
        buffers = [self._manager.assignText(str(path), text.decode("latin-1")) for path, text in texts]
        tree = syntax.SyntaxTree.fromBuffers(buffers, self._manager, _options(design))
        self.has_syntax_errors = _errors(tree) > 0
        options = ast.CompilationOptions()
        self._top_name = design.top  # slang keeps only a view of it
        options.topModules = {self._top_name}
        options.paramOverrides = [f"{name}={value}" for name, value in design.parameters.items()]
        flags = ast.CompilationFlags
        options.flags = (
            flags.IgnoreUnknownModules | flags.AllowUseBeforeDeclare | flags.DisableInstanceCaching
        )
        self._compilation = ast.Compilation(pyslang.Bag([options]))
        self._compilation.addSyntaxTree(tree)
        self._root = self._compilation.getRoot()
        self.modules = [definition.name for definition in self._compilation.getDefinitions()]

    def top(self) -> Instance | None:
        return next(map(_instance, self._root.topInstances), None)

    def instances(self, modules: Collection[str]) -> list[Instance]:
        found = []

        def note(symbol: ast.InstanceSymbol) -> None:
            if symbol.definition.name in modules:
                found.append(_instance(symbol))

        for top in self._root.topInstances:
            top.visit(lookup_table={ast.SymbolKind.Instance: note})
        return found

    def unknown_modules(self) -> set[str]:
        found: set[str] = set()
        for top in self._root.topInstances:
            top.visit(
                lookup_table={ast.SymbolKind.UninstantiatedDef: lambda each: found.add(each.definitionName)}
            )
        return found

    def width_of(self, path: str) -> int:
        """Of a signal by its hierarchical name, or 0 if that names no vector."""
        symbol = self._root.lookupName(path) if re.fullmatch(r"[A-Za-z_][\w.\[\]]*", path) else None
        return (
            int(symbol.type.bitWidth) if isinstance(symbol, ast.ValueSymbol) and symbol.type.isIntegral else 0
        )


def elaborated(design: Design) -> Elaborated:
    design = completed(design)
    return _elaborated(_Keyed(design))


class _Keyed:
    """Lets a cache know a design by its content."""

    def __init__(self, design: Design) -> None:
        self.design, self._key = design, fingerprint(design)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keyed) and other._key == self._key


@lru_cache(maxsize=16)
def _elaborated(keyed: _Keyed) -> Elaborated:
    return Elaborated(keyed.design)


@atexit.register
def _release_the_parser() -> None:
    """pyslang lists each of its objects that is not collected at the end, and `twin` skips that collection."""
    _elaborated.cache_clear()
    atexit.unregister(gc.freeze)


def evaluated(expression: str) -> int | None:
    """The value of a constant expression, if it is a whole number."""
    found = ast.ScriptSession().eval(expression).value
    return int(found) if isinstance(found, pyslang.SVInt) and not found.hasUnknown else None


def adapted(path: Path, name: str, design: Design, zero_memories: bool) -> bytes:
    """A source as the simulators get it, under its staged `name`."""
    text = _with_its_keywords(path, name, design)
    if zero_memories:
        manager = pyslang.SourceManager()
        # One character a byte, so that the parser's offsets are those of the file.
        tree = _parsed(text, path, design, manager)
        for offset, statement in sorted(_memory_initialisers(tree, manager), reverse=True):
            text = text[:offset] + statement.encode() + text[offset:]
    return text


def _with_its_keywords(path: Path, name: str, design: Design) -> bytes:
    """A .v file may use `bit`, `logic` or `do` as names, which SystemVerilog has taken since."""
    text = read(path)
    if path.suffix.lower() != ".v" or not (errors := _errors(_parsed(text, path, design))):
        return text
    origin = re.sub(r'["\\]', "_", name).encode("ascii", "replace")
    older = b'%s\n`line 1 "%s" 0\n%s\n`end_keywords\n' % (_OLD_KEYWORDS, origin, text)
    return older if _errors(_parsed(older, path, design)) < errors else text


def _parsed(
    text: bytes, path: Path, design: Design, manager: pyslang.SourceManager | None = None
) -> syntax.SyntaxTree:
    plain = re.sub(rb"[\x00\x80-\xff]", b"?", text).decode()
    manager = manager or pyslang.SourceManager()
    return syntax.SyntaxTree.fromText(
        plain, manager, "source", "", _options(replace(design, sources=(path, *design.sources)))
    )


def _options(design: Design) -> pyslang.Bag:
    options = parsing.PreprocessorOptions()
    options.predefines = [f"{name}={value}" for name, value in design.defines.items()]
    options.additionalIncludePaths = design.include_folders()
    return pyslang.Bag([options])


def _errors(tree: syntax.SyntaxTree) -> int:
    return sum(diagnostic.isError() for diagnostic in tree.diagnostics)


def _instance(symbol: ast.InstanceSymbol) -> Instance:
    ports = {
        port.name: HdlPort(_DIRECTIONS[port.direction.name], int(port.type.bitWidth), port.name)
        for port in symbol.body.portList
        if port.kind == ast.SymbolKind.Port
    }
    parameters = {
        each.name: _value(each)
        for each in symbol.body.parameters
        if each.kind == ast.SymbolKind.Parameter and not each.isLocalParam
    }
    return Instance(symbol.hierarchicalPath, symbol.definition.name, parameters, ports)


def _value(parameter: ast.ParameterSymbol) -> int | str:
    value = parameter.value.value
    if parameter.initializer is not None and parameter.initializer.isImplicitString:
        return str(parameter.value.convertToStr().value)
    return int(value) if isinstance(value, pyslang.SVInt) and not value.hasUnknown else str(value)


def _memory_initialisers(
    tree: syntax.SyntaxTree, manager: pyslang.SourceManager
) -> Iterator[tuple[int, str]]:
    """For each array that a clocked process writes: an initial block that clears it, and where that goes.

    It stands right behind the declaration, so that the module's own initial blocks come later and win.
    """
    kinds = syntax.SyntaxKind
    for module in _nodes(tree.root, kinds.ModuleDeclaration):
        assignments = _nodes(module, kinds.NonblockingAssignmentExpression, kinds.AssignmentExpression)
        continuous = [each for each in assignments if each.parent.kind == kinds.ContinuousAssign]
        clocked = [each for each in assignments if each.kind == kinds.NonblockingAssignmentExpression]
        memories = _targets(clocked) - _targets(continuous)
        for declaration in _nodes(module, kinds.DataDeclaration):
            assert isinstance(declaration, syntax.DataDeclarationSyntax)
            end = declaration.semi.location
            is_here = manager.isFileLoc(end) and not manager.isIncludedFileLoc(end)
            if not is_here or declaration.parent.kind not in _MODULE_LEVEL:
                continue
            for each in declaration.declarators:
                is_memory = isinstance(each, syntax.DeclaratorSyntax) and each.name.valueText in memories
                if is_memory and len(each.dimensions) and each.initializer is None:
                    yield end.offset + 1, _clearing(each)


def _clearing(declarator: syntax.DeclaratorSyntax) -> str:
    name, loops, element = declarator.name.valueText, "", ""
    for number, dimension in enumerate(declarator.dimensions):
        if (
            dimension.specifier is None
            or dimension.specifier.kind != syntax.SyntaxKind.RangeDimensionSpecifier
        ):
            return ""
        selector, index = dimension.specifier.selector, f"kf_index{number}"
        if selector.kind == syntax.SyntaxKind.BitSelect:
            left, right = "0", f"({_text(selector.expr)} - 1)"
        else:
            left, right = _text(selector.left), _text(selector.right)
        lowest, highest = f"({left} < {right} ? {left} : {right})", f"({left} < {right} ? {right} : {left})"
        loops += f"for ({index} = {lowest}; {index} <= {highest}; {index} = {index} + 1) "
        element += f"[{index}]"
    indices = ", ".join(f"kf_index{number}" for number in range(len(declarator.dimensions)))
    label = re.sub(r"\W", "_", name)
    block = f"initial begin : kf_clear_{label} integer {indices}; {loops}\\{name} {element} = 0; end"
    return f" /* verilator coverage_off */ {block} /* verilator coverage_on */"


def _text(expression: syntax.SyntaxNode) -> str:
    """On one line, with its macros expanded."""
    words: list[str] = []
    expression.visit(lambda node: words.append(node.rawText) if isinstance(node, parsing.Token) else None)
    return f"({' '.join(words)})"


def _targets(assignments: list[syntax.SyntaxNode]) -> set[str]:
    """The names whose elements they write."""
    found: set[str] = set()

    def note(name: syntax.IdentifierSelectNameSyntax) -> ast.VisitAction:
        found.add(name.identifier.valueText)
        return ast.VisitAction.Skip

    for assignment in assignments:
        assert isinstance(assignment, syntax.BinaryExpressionSyntax)
        assignment.left.visit(lookup_table={syntax.SyntaxKind.IdentifierSelectName: note})
    return found


def _nodes(root: syntax.SyntaxNode, *kinds: syntax.SyntaxKind) -> list[syntax.SyntaxNode]:
    found: list[syntax.SyntaxNode] = []
    note: Callable[[syntax.SyntaxNode], None] = found.append
    root.visit(lookup_table=dict.fromkeys(kinds, note))
    return found
