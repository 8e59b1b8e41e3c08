"""The model and evidence formats of the UAI inference competitions. In a table, the last variable varies fastest."""

import math
import re
from collections.abc import Iterator

from fomaxent.core.errors import InputError, Position
from fomaxent.core.files import PathLike, read_text
from fomaxent.core.network import Network
from fomaxent.core.world_space import Floats
from fomaxent.io.networks.builder import NetworkFileBuilder
from fomaxent.io.networks.output import join_lines
from fomaxent.language import syntax as s
from fomaxent.language.declarations import make_individual
from fomaxent.language.limits import MAX_RANGE

_TOKEN = re.compile(r"\s*+(\S*+)")


class _TokenReader:
    def __init__(self, path: PathLike) -> None:
        text = re.sub(r"#[^\n]*", "", read_text(path))
        self.builder, self.offset, self._end = NetworkFileBuilder(text, str(path)), 0, 0

    def read_token(self) -> str:
        """Return the next token, which is empty at the end of the file."""
        match = _TOKEN.match(self.builder.text, self._end)
        assert match
        self.offset, self._end = match.span(1) if match[1] else (self._end, self._end)
        return match[1]

    def read_integer(self, description: str, low: int, high: int) -> int:
        token = self.read_token()
        if not (token.isdecimal() and len(token) < 19 and low <= int(token) <= high):
            expected = f"{low:,}" if low == high else f"an integer from {low} to {high:,}"
            found = f"`{token[:40]}`" if token else "the end of the file"
            raise self.builder.make_error(f"expected {description}, {expected}, but found {found}", self.offset)
        return int(token)

    def read_numbers(self, count: int) -> Floats:
        match = re.compile(rf"(?:\s*+\S++){{0,{count}}}+").match(self.builder.text, self._end)
        assert match
        self._end = match.end()
        return self.builder.parse_numbers(match[0].split(), count, self.offset)

    def require_end(self) -> None:
        if token := self.read_token():
            raise self.builder.make_error(f"expected the end of the file, but found `{token[:40]}`", self.offset)


def read_network(path: PathLike) -> Network:
    reader = _TokenReader(path)
    builder, kind = reader.builder, reader.read_token().upper()
    if kind not in ("MARKOV", "BAYES"):
        raise builder.make_error("expected `MARKOV` or `BAYES`", reader.offset)
    states: dict[int, tuple[str, ...]] = {}
    for variable in range(variable_count := reader.read_integer("the number of variables", 1, len(builder.text))):
        size = reader.read_integer(f"the number of values of V{variable}", 1, MAX_RANGE)
        if size not in states:
            if size + sum(states) > MAX_RANGE:
                raise builder.make_error(f"the domains have over {MAX_RANGE:,} values, the limit", reader.offset)
            states[size] = tuple(map(str, range(size)))
        builder.add_variable(f"V{variable}", states[size], reader.offset)
    layouts = []
    for _ in range(reader.read_integer("the number of tables", 0, len(builder.text))):
        arity = reader.read_integer("a table's number of variables", 0, variable_count)
        names = [f"V{reader.read_integer('a variable', 0, variable_count - 1)}" for _ in range(arity)]
        layouts.append(builder.resolve_scope(names, reader.offset))
    for scope, shape in layouts:
        count = reader.read_integer("a table's number of entries", math.prod(shape), math.prod(shape))
        builder.add_table(scope, reader.read_numbers(count).reshape(shape), reader.offset)
    reader.require_end()
    try:
        return builder.build_network(is_directed=kind == "BAYES")
    except InputError as error:
        if kind == "BAYES":
            error.fix = "if the tables are not conditional distributions, replace `BAYES` with `MARKOV`"
        raise


def read_evidence(path: PathLike, network: Network) -> list[s.Observe]:
    """Read a `.evid` file: a count, then pairs of variable and value. An older form starts with the number of cases."""
    reader = _TokenReader(path)
    if not (token_count := len(reader.builder.text.split())):
        return []
    if token_count % 2 == 0:
        reader.read_integer("the number of evidence cases", 1, 1)
    observations = []
    for _ in range(reader.read_integer("the number of observed variables", *[(token_count - 1) // 2] * 2)):
        variable = reader.read_integer("a variable", 0, len(network.names) - 1)
        name, states = network.names[variable], network.states[variable]
        state = states[reader.read_integer(f"a value of {name}", 0, len(states) - 1)]
        position = Position(str(path), reader.builder.find_line_number(reader.offset), 1, f"{name} = {state}")
        observations.append(s.Observe(s.Compare("=", s.Name(name), make_individual(state)), position=position))
    return observations


def format_uai(network: Network) -> str:
    return join_lines(map(str, _iter_lines(network)))


def _iter_lines(network: Network) -> Iterator[object]:
    yield from ("BAYES" if network.is_directed else "MARKOV", len(network.names))
    yield from (" ".join(str(len(states)) for states in network.states), len(network.scopes))
    yield from (" ".join(map(str, (len(scope), *scope))) for scope in network.scopes)
    for table in network.tables:
        yield from ("", table.size, " ".join(f"{number:.15g}" for number in table.ravel().tolist()))
