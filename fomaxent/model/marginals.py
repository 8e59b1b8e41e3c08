"""The marginal distribution of every atom, constant and function entry of a fitted model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import getitem
from typing import NamedTuple, Protocol, runtime_checkable

from fomaxent.core import logic
from fomaxent.core.answer import Answer
from fomaxent.core.errors import InconsistentError, InputError
from fomaxent.core.problem import Symbol, is_auxiliary
from fomaxent.core.result_table import Label
from fomaxent.core.spelling import suggest_fix
from fomaxent.language import CheckedBase
from fomaxent.language import syntax as s
from fomaxent.language.closed_world import collect_closed_rows
from fomaxent.language.fact_blocks import match_ground_atoms
from fomaxent.language.network import NetworkStatements
from fomaxent.language.printer import format_call
from fomaxent.language.traversal import get_conjuncts
from fomaxent.model.fitted_model import FittedModel
from fomaxent.model.marginal_table import Marginal, Marginals, make_marginal


class DirectMarginals(NamedTuple):
    """The rows of those symbols that `engine` computed with no query."""

    engine: str
    rows: Mapping[str, Iterable[Marginal]]  # by symbol


@runtime_checkable
class MarginalsModel(Protocol):
    """A model that has a faster way to its marginals than a query for each symbol."""

    def compute_marginals(self, symbols: Sequence[Symbol]) -> DirectMarginals | None: ...


def compute_marginals(model: FittedModel, names: Iterable[str] = ()) -> Marginals:
    """Return the marginals of the symbols called `names`, or of all."""
    known = model.base.signature.symbols
    requested = list(dict.fromkeys([names] if isinstance(names, str) else names))
    for name in requested:
        if name not in known:
            fix = suggest_fix(name, known, "name one that the base declares or uses")
            raise InputError(f"`{name}` is not a predicate, a function or a constant", fix=fix)
    symbols = [known[name] for name in requested or known if not is_auxiliary(name)]
    direct = model.compute_marginals(symbols) if isinstance(model, MarginalsModel) else None
    rows = dict(direct.rows if direct else {})
    others = [symbol for symbol in symbols if symbol.name not in rows]
    closed, stated = _find_stated_atoms(model.base) if others else (frozenset(), frozenset())
    others = [symbol for symbol in others if symbol.name not in closed]
    answers = model.answer_queries([_build_query(symbol) for symbol in others])
    entries = [entry for answer in answers for entry in (answer.details or {"": answer}).values()]
    if entries and all(entry.status == "undefined" for entry in entries):
        raise build_evidence_error(model.base)
    for symbol, answer in zip(others, answers, strict=True):
        rows[symbol.name] = [row for row in _iter_rows(symbol, answer) if row.variable not in stated]
    engines = (answer.engine for answer in sorted(answers, key=lambda answer: answer.exact) if answer.engine)
    engine = direct.engine if direct else next(engines, model.engine)
    return Marginals(engine, [row for symbol in symbols for row in rows.get(symbol.name, ())])


def build_evidence_error(base: CheckedBase) -> InconsistentError:
    positions = [line.position for line in base.observations if line.position]
    fix = "no update can make an impossible world possible, so change the base itself"
    return InconsistentError("the model gives this evidence probability 0", positions, fix)


def _find_stated_atoms(base: CheckedBase) -> tuple[frozenset[str], frozenset[str]]:
    """Return the closed predicates, and the other atoms that a fact states as ground literals."""
    lines = () if isinstance(base.resolved, NetworkStatements) else base.resolved
    closed = frozenset(collect_closed_rows(lines))
    stated: set[str] = set()
    for part in (part for line in lines if isinstance(line, s.FactStatement) for part in get_conjuncts(line.body)):
        if (atoms := match_ground_atoms(part)) and atoms.symbol not in closed:
            names = [base.signature.sorts[sort].names for sort in base.signature.symbols[atoms.symbol].arguments]
            stated.update(format_call(atoms.symbol, map(getitem, names, row, strict=True)) for row in atoms.rows)
    return closed, frozenset(stated)


def _build_query(symbol: Symbol) -> s.Query:
    """Return `? each x, y: p(x, y)`, or `? each x, value: f(x) = value`, resolved."""
    arguments = symbol.make_variables()
    if symbol.result is None:
        return s.Query(s.Probability(logic.Atom(symbol.name, arguments)), None, arguments, text=symbol.name)
    value = logic.Variable("value", symbol.result)
    event = logic.Equal(logic.Apply(symbol.name, arguments), value)
    return s.Query(s.Probability(event), None, (*arguments, value), text=symbol.name)


def _iter_rows(symbol: Symbol, answer: Answer) -> Iterator[Marginal]:
    for label, x in (answer.details or {"": answer}).items():
        labels = label.values if isinstance(label, Label) else ()
        yield make_marginal(symbol, labels, x.value, x.log_value, x.interval or x.range, x.status, x.note)
