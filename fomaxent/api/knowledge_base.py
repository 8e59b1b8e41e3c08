"""The public knowledge base, and the functions that read one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from os import PathLike as OsPath
from os import fspath
from typing import TYPE_CHECKING, Any, Unpack

from fomaxent import language
from fomaxent.api.model import Model
from fomaxent.core.files import InMemoryFile, PathLike
from fomaxent.core.options import AUTO, Options, SolveOptions, parse_size, parse_tolerance
from fomaxent.core.result_table import Row, Tabular
from fomaxent.engines.registry import get_engine
from fomaxent.language import CheckedBase
from fomaxent.language.declarations import Sizes
from fomaxent.language.network import NetworkStatements, append_statements
from fomaxent.language.printer import unparse_statements
from fomaxent.language.syntax import Statement
from fomaxent.model.counting import WorldCount
from fomaxent.pipeline import solving

if TYPE_CHECKING:
    from fomaxent.analysis.bounds_result import Bounds
    from fomaxent.analysis.check_result import Verdict
    from fomaxent.analysis.dependency_graph import DependencyGraph
    from fomaxent.analysis.nearest import Repair
    from fomaxent.learning.request import LearnOptions
    from fomaxent.learning.results import Learned
    from fomaxent.pipeline.sweep import Sweep

type Size = int | str | Mapping[str, int | str] | None
type Tolerance = float | str | Fraction | None


def parse(text: str, file: str = "<text>") -> KnowledgeBase:
    """Parse a knowledge base from `text`. `file` is the file name in error messages."""
    return KnowledgeBase(language.parse_statements(text, file))


def load(
    path: PathLike,
    evidence: PathLike | Iterable[PathLike] = (),
    open_world: Collection[str] = (),
    size: Size = None,
    *,
    dialect: str | None = None,
    closed_world: Collection[str] = (),
    text: str | None = None,
) -> KnowledgeBase:
    """Read the knowledge base at `path`: a `.kb` file, or another tool's format, chosen by the extension.

    `evidence` lists `.db` files or CSV tables of facts. `open_world` lists the predicates that `.db` evidence does not
    close, and `closed_world` those whose unlisted atoms are false. `size` overrides the domain sizes: a number,
    "infinite", or a dict by sort. `dialect` names the tool that an `.mln` file is for; by default it is inferred.
    `text` replaces the content of `path`, which then need not exist.
    """
    path = path if text is None else InMemoryFile(fspath(path), text)
    files = [evidence] if isinstance(evidence, str | OsPath) else evidence
    statements = solving.read_statements(
        path, files, open_world, _parse_sizes(size), dialect=dialect, closed_world=closed_world
    )
    return KnowledgeBase(statements, size)


def _parse_options(keywords: SolveOptions) -> Options:
    options = Options(**keywords)
    if options.engine != AUTO:
        get_engine(options.engine)
    return options


def _parse_sizes(size: Size) -> Sizes:
    if isinstance(size, Mapping):
        return {sort: parse_size(value) for sort, value in size.items()}
    return {} if size is None else {None: parse_size(size)}


class KnowledgeBase(Tabular):
    """A list of statements, in any order. Syntax is checked when they are added, and names and sorts on first use.

    `statements` are parsed ones, and `size` is the default for the parameter of that name.

    `solve`, `count`, `bounds`, `check` and `sweep` share three parameters. `size` overrides the domain sizes,
    `tolerance` is the default width of `~=`, and `options` are the keywords of `fomaxent.SolveOptions`: `engine`,
    `solver`, `seed`, `timeout`, `precision` and `scheduler`.
    """

    def __init__(self, statements: Iterable[Statement] = (), size: Size = None) -> None:
        self.statements: list[Statement] | NetworkStatements[Statement] = (
            statements if isinstance(statements, NetworkStatements) else list(statements)
        )
        self._size = size
        self._checked: CheckedBase | None = None

    def add(self, *texts: str) -> KnowledgeBase:
        """Append the statements in `texts`, numbered as further lines. Return this base, so that calls chain."""
        lines = self.statements.added if isinstance(self.statements, NetworkStatements) else self.statements
        last = lines[-1].position if lines else None
        added = language.parse_statements("\n".join(texts), "<added>", first_line=last.line + 1 if last else 1)
        self.statements += list(added)
        return self

    def add_facts(self, data: Any, relation: str | None = None) -> KnowledgeBase:
        """Append a fact for each cell of `data`, a CSV path or a data frame; with `relation`, an atom of it for each
        row.
        """
        from fomaxent.learning.facts import add_facts

        self.statements = list(add_facts(self.statements, data, _parse_sizes(self._size), relation))
        return self

    def learn(self, data: Any, **options: Unpack[LearnOptions]) -> Learned:
        """Estimate each `?` of this template from `data`. `options` are those of `fomaxent.learn`."""
        from fomaxent.learning.learn import learn_statements

        return learn_statements(self.statements, data, **options)

    def build_dependency_graph(self) -> DependencyGraph:
        """Return the graph of the symbols that `cause` lines and other statements link. It has `to_dot()`."""
        from fomaxent.analysis.dependency_graph import build_dependency_graph

        return build_dependency_graph(self.base)

    def to_source(self, original: str) -> str:
        """Return this base as an edit of the text `original`, whose comments and unchanged statements stay as typed."""
        from fomaxent.language.source_edits import rewrite_source

        return rewrite_source(original, self.statements)

    def to_dimacs(self) -> str:
        """Return the grounded facts as DIMACS CNF, with one model for each possible world."""
        from fomaxent.io.dimacs import format_dimacs

        return format_dimacs(solving.lower_finite_base(self.base, "DIMACS"))

    def get_checked_base(self, size: Size = None, tolerance: Tolerance = None) -> CheckedBase:
        """Return the statements with names resolved and sorts checked, at this `size` and `tolerance`."""
        arguments = (
            append_statements(self.statements),
            _parse_sizes(self._size if size is None else size),
            parse_tolerance(tolerance),
        )
        if self._checked is None or arguments != (
            self._checked.statements,
            self._checked.sizes,
            self._checked.tolerance,
        ):
            self._checked = language.check_statements(*arguments)
        return self._checked

    @property
    def base(self) -> CheckedBase:
        return self.get_checked_base()

    def _prepare_base(
        self, size: Size, tolerance: Tolerance, options: SolveOptions
    ) -> tuple[CheckedBase, Options, Repair | None]:
        return solving.apply_repair(self.get_checked_base(size, tolerance), _parse_options(options))

    def solve(self, *, size: Size = None, tolerance: Tolerance = None, **options: Unpack[SolveOptions]) -> Model:
        """Fit and return the maximum-entropy model.

        Parameters
        ----------
        size
            Overrides the domain sizes: a number, "infinite", or a dict by sort.
        tolerance
            The default width of `~=`.
        **options
            `engine`, `solver`, `seed`, `timeout`, `precision`, `scheduler` and `repair`; see `fomaxent.SolveOptions`.
        """
        base, parsed, repair = self._prepare_base(size, tolerance, options)
        return Model(solving.solve_base(base, parsed), repair)

    def repair(
        self, *, size: Size = None, tolerance: Tolerance = None, **options: Unpack[SolveOptions]
    ) -> KnowledgeBase:
        """Return this base with the consistent numbers that have the least sum of squared moves."""
        repaired, _, _ = self._prepare_base(size, tolerance, options | {"repair": True})
        return KnowledgeBase(repaired.statements, self._size if size is None else size)

    def count(
        self, exact: bool = False, *, size: Size = None, tolerance: Tolerance = None, **options: Unpack[SolveOptions]
    ) -> WorldCount:
        """Return the weighted model count; with `exact`, also the number of possible worlds as an integer."""
        return solving.count_base_worlds(self.get_checked_base(size, tolerance), _parse_options(options), exact)

    def bounds(
        self, query: str, *, size: Size = None, tolerance: Tolerance = None, **options: Unpack[SolveOptions]
    ) -> Bounds:
        """Return the tightest interval that the base entails for `query`, with its maximum-entropy answer."""
        from fomaxent.analysis.bounds import compute_bounds

        base, parsed, _ = self._prepare_base(size, tolerance, options)
        return compute_bounds(base, query, parsed)

    def check(self, *, size: Size = None, tolerance: Tolerance = None, **options: Unpack[SolveOptions]) -> Verdict:
        """Check consistency. Return the conflict, Dutch book and minimal repair, or else the redundant lines."""
        from fomaxent.analysis.check import check_base

        base, parsed, _ = self._prepare_base(size, tolerance, options)
        return check_base(base, parsed)

    def sweep(
        self,
        query: str,
        *,
        sizes: Iterable[int | str] = (),
        sort: str | None = None,
        tolerances: Iterable[float | str | Fraction] = (),
        number: int | str | None = None,
        values: Iterable[float | str | Fraction] = (),
        size: Size = None,
        tolerance: Tolerance = None,
        **options: Unpack[SolveOptions],
    ) -> Sweep:
        """Answer `query` over a grid of `sizes` (of the domain `sort`), `tolerances`, and `values` of one number.

        `number` selects that number: `7` for the only one on line 7, or `"7:2"` for the second.
        """
        from fomaxent.pipeline.sweep import run_sweep
        from fomaxent.pipeline.sweep_grid import SweepGrid

        grid = SweepGrid.parse_axes(sizes, sort, tolerances, number, values)
        fixed_sizes = _parse_sizes(self._size if size is None else size)
        return run_sweep(self.statements, query, grid, _parse_options(options), fixed_sizes, parse_tolerance(tolerance))

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        return ("line", "statement"), [
            (statement.position.line if statement.position and not index else None, text)
            for statement in self.statements
            for index, text in enumerate(language.unparse_node(statement).split("\n"))  # a block has a line per fact
        ]

    def __eq__(self, other: object) -> bool:
        # A block of facts, or a network, has other statements than the text that it prints as.
        return isinstance(other, KnowledgeBase) and (self.statements == other.statements or str(self) == str(other))

    def __str__(self) -> str:
        return unparse_statements(self.statements)

    def __repr__(self) -> str:
        return f"<KnowledgeBase of {len(self.statements)} statements>"
