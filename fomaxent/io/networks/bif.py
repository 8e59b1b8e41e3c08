"""The Bayesian Interchange Format, with commas (as bnlearn writes it) or with quoted names (as JavaBayes does)."""

import itertools
import math
import re
from collections.abc import Iterator

import numpy as np

from fomaxent.core.errors import InputError
from fomaxent.core.files import PathLike, read_text
from fomaxent.core.network import Network
from fomaxent.io.networks.builder import NetworkFileBuilder
from fomaxent.io.networks.output import join_lines
from fomaxent.io.source import SourceFile

_QUOTED = r'"[^"\n]*+"'
_BLOCK = re.compile(
    rf'\s*+(network|variable|probability)\b((?:[^"{{}};]++|{_QUOTED})*+)'
    rf'\{{((?:[^"{{}}]++|{_QUOTED}|\{{(?:[^"{{}}]++|{_QUOTED})*+\}})*+)\}};?'
)
_PROPERTY = rf'property\b(?:[^";]++|{_QUOTED})*+;'
_TYPE = re.compile(
    rf'\s*+(?:{_PROPERTY}|type\s+discrete\s*\[\s*(\d{{1,9}})\s*\]\s*\{{((?:[^"}}]++|{_QUOTED})*+)\}}\s*;?)'
)
_ENTRY = re.compile(
    rf'\s*+(?:(?:\(((?:[^";)]++|{_QUOTED}|\)(?=[^;)]*+\)))*+)\)|(table|default)\b)([^;()]*+);|{_PROPERTY})'
)
_BAR = re.compile(rf"({_QUOTED})|\|")
_NAME = re.compile(r'"([^"]*)"|([^\s,"]+)')


def read_network(path: PathLike) -> Network:
    text = SourceFile(read_text(path), str(path)).strip_comments()
    builder = NetworkFileBuilder(text, str(path))
    expected = "a complete `variable NAME {...}` or `probability (...) {...}` block"
    blocks = list(builder.iter_matches(_BLOCK, 0, len(text), expected))
    for block in blocks:
        if block[1] == "variable":
            _read_variable(builder, block)
    for block in blocks:
        if block[1] == "probability":
            _read_table(builder, block)
    return builder.build_network()


def _split_names(text: str) -> list[str]:
    if '"' in text:
        return [quoted or bare for quoted, bare in _NAME.findall(text)]
    return text.replace(",", " ").split()


def _read_variable(builder: NetworkFileBuilder, block: re.Match[str]) -> None:
    entries = builder.iter_matches(_TYPE, *block.span(3), "`type discrete [ N ] { ... };`")
    types = [entry for entry in entries if entry[1]]
    if len(types) != 1 or not block[2].strip():
        raise builder.make_error("a variable needs a name and one `type discrete` line", block.start(1))
    size, states = int(types[0][1]), _split_names(types[0][2])
    if len(states) > size and '"' not in types[0][2]:  # names with spaces
        states = [" ".join(state.split()) for state in types[0][2].split(",")]
    if len(states) != size:
        raise builder.make_error(f"expected {size} states, but found {len(states)}", types[0].start(2))
    builder.add_variable(block[2].strip().strip('"'), states, block.start(1))


def _read_table(builder: NetworkFileBuilder, block: re.Match[str]) -> None:
    head, offset = block[2].strip(), block.start(1)
    names = _split_names(_BAR.sub(r"\1 ", head[1:-1]) if '"' in head else head[1:-1].replace("|", " "))
    if not (names and head[0] + head[-1] == "()"):
        raise builder.make_error("expected `probability ( CHILD | PARENT, ... )`", offset)
    scope, shape = builder.resolve_scope([*names[1:], names[0]], offset)
    size, row_count = shape[-1], math.prod(shape[:-1])
    rows: dict[tuple[str, ...] | str, list[str]] = {}
    for entry in builder.iter_matches(_ENTRY, *block.span(3), "`(STATE, ...) NUMBER, ...;` or `table NUMBER, ...;`"):
        written, keyword, numbers = entry.groups()
        if numbers is None:
            continue
        key = keyword or tuple(_split_names(written))
        if not keyword and len(key) >= len(scope):  # names with spaces
            key = tuple(" ".join(state.split()) for state in written.split(","))
        if key in rows:
            raise builder.make_error("this row is given twice", entry.start(3), "keep one")
        rows[key] = tokens = numbers.replace(",", " ").split()
        if len(tokens) != size and keyword != "table":
            builder.parse_numbers(tokens, size, entry.start(3))
    if "table" in rows and len(rows) == 1:  # the child varies slowest
        table = builder.parse_numbers(rows["table"], row_count * size, offset).reshape(size, row_count).T
    else:
        default, tokens = rows.pop("default", None), []
        missing = None
        for key in itertools.product(*[builder.states[parent] for parent in scope[:-1]]):
            if (row := rows.pop(key, default)) is None:
                missing = missing or key
            else:
                tokens += row
        for key in rows:
            message = f"({', '.join(key) if key != 'table' else key}) is not a combination of the parents' states"
            raise builder.make_error(f"in the table of `{names[0]}`, {message}", offset)
        if missing is not None:
            raise builder.make_error(f"the table of `{names[0]}` has no row for ({', '.join(missing)})", offset)
        table = builder.parse_numbers(tokens, row_count * size, offset)
    builder.add_table(scope, table.reshape(shape), offset)


def format_bif(network: Network) -> str:
    """Return the text of the directed `network`."""
    return join_lines(_iter_lines(network))


def _iter_lines(network: Network) -> Iterator[str]:
    names = [_format_name(name) for name in network.names]
    states = [[_format_name(state) for state in each] for each in network.states]
    yield "network unknown {\n}"
    for name, values in zip(names, states, strict=True):
        yield f"variable {name} {{\n  type discrete [ {len(values)} ] {{ {', '.join(values)} }};\n}}"
    for (*parents, child), table in zip(network.scopes, network.tables, strict=True):
        yield f"probability ( {names[child]}{' | ' * bool(parents)}{', '.join(names[v] for v in parents)} ) {{"
        keys = itertools.product(*(states[parent] for parent in parents))
        for key, row in zip(keys, np.reshape(table, (-1, table.shape[-1])).tolist(), strict=True):
            yield f"  {f'({", ".join(key)})' if key else 'table'} {', '.join(f'{number:.15g}' for number in row)};"
        yield "}"


def _format_name(name: str) -> str:
    if '"' in name or not name.isprintable():
        raise InputError(f"the name {name!r} has a quotation mark or a control character, which .bif cannot hold")
    return name if re.fullmatch(r"[\w.<>=+-]+", name) else f'"{name}"'
