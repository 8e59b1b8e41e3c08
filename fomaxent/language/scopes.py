"""The scopes of variables during name resolution, and the inference of their sorts."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from fomaxent.core import logic
from fomaxent.core.errors import FomaxentError, InputError, IntractableError, Position
from fomaxent.core.fresh_names import iter_numbered_names
from fomaxent.core.spelling import suggest_fix
from fomaxent.language import syntax as s
from fomaxent.language.declarations import SignatureBuilder, make_no_domain_error
from fomaxent.language.limits import MAX_DEPTH, MAX_VARIABLES
from fomaxent.language.signature import Signature

_UNSORTED = "?"  # the prefix of a sort variable, which is yet to be inferred
WILDCARD = logic.Variable("_", _UNSORTED)  # a parameter, while its definition is checked on its own


class Scope(NamedTuple):
    """A lexical scope. A parameter is bound to its argument and the caller's scope (call by name)."""

    names: Mapping[str, tuple[s.Expression, Scope]]
    definitions: tuple[str, ...] = ()  # those being expanded, outermost first


TOP_SCOPE = Scope({})


class ScopeResolver:
    """The state of one statement's resolution, which is repeated until each variable has a sort."""

    def __init__(self, signature: Signature, declarations: SignatureBuilder | None = None) -> None:
        self.signature = signature
        self.declarations = declarations  # set while names may still be declared implicitly
        self._only_sort = next(iter(signature.sorts)) if len(signature.sorts) == 1 else None
        self._total_growth = 0
        self.is_query = False  # whether `do`, `max`, `min` and `sum` over answers are allowed

    def run_to_fixpoint[T](self, resolve: Callable[[], T], position: Position | None, strict: bool = True) -> T:
        """Call `resolve` until every variable has a sort and no bound name shadows a free one, and return its
        result.
        """
        self._inferred: dict[str, str] = {}
        self._free_names: set[str] = set()
        for _ in range(MAX_DEPTH):
            self._unsorted: dict[str, s.Binder] = {}
            self._guesses: tuple[dict[str, set[str]], ...] = ({}, {})
            self._bound: set[str] = set()
            self._ever_bound: set[str] = set()
            self._free: dict[str, logic.Variable] | None = None
            self._variable_count = self._growth = self.depth = 0
            known = len(self._inferred)
            self.copies = 1
            try:
                result = resolve()
            except FomaxentError as error:  # `true` and `false` have no position of their own
                if position and not error.positions:
                    error.positions = (position,)
                raise
            if not strict or (not self._unsorted and self._free_names.isdisjoint(self._ever_bound)):
                return result
            for guesses in self._guesses:
                if len(self._inferred) == known:
                    self._inferred |= {key: min(sorts) for key, sorts in guesses.items() if len(sorts) == 1}
            if self._unsorted and len(self._inferred) == known:
                break
        binder = next(iter(self._unsorted.values()))
        fix = f"state it where the variable is introduced: `{binder.name} in {next(iter(self.signature.sorts))}`"
        raise InputError(f"nothing here says which domain `{binder.name}` ranges over", binder.position, fix)

    @contextmanager
    def bind_variables(self, binders: s.Variables, scope: Scope) -> Iterator[tuple[tuple[logic.Variable, ...], Scope]]:
        """New variables, each with a name that no enclosing or free variable has."""
        variables: dict[str, logic.Variable] = {}
        for binder in binders:
            assert isinstance(binder, s.Binder)
            if binder.name in variables:
                raise InputError(f"the variable `{binder.name}` is listed twice", binder.position, "rename one")
            if len(self._bound) >= MAX_VARIABLES:
                raise IntractableError(
                    f"more than {MAX_VARIABLES} variables are bound here, which is the limit", binder.position
                )
            name = binder.name
            if name in self._bound or name in self._free_names:
                name = next(iter_numbered_names(f"{name}_", self._bound | self._free_names, start=2))
            self._bound.add(name)
            self._ever_bound.add(name)
            variables[binder.name] = self._make_variable(name, binder)
        stated = None
        for binder in reversed(binders):  # `x, y in Person`
            stated = binder.sort or stated
            if stated and not binder.sort:
                self.propose_sort(variables[binder.name].sort, stated)
        names = {**scope.names, **{name: (variable, TOP_SCOPE) for name, variable in variables.items()}}
        yield tuple(variables.values()), Scope(names, scope.definitions)
        self._bound.difference_update(variable.name for variable in variables.values())

    @contextmanager
    def collect_free_variables(self) -> Iterator[dict[str, logic.Variable]]:
        """Allows free variables in the block, and gathers them."""
        self._free = {}
        yield self._free
        self._free = None

    def _make_variable(self, name: str, binder: s.Binder) -> logic.Variable:
        if not self.signature.sorts:
            raise make_no_domain_error(binder.position)
        if binder.sort is not None:
            return logic.Variable(name, self.get_declared_sort(binder))
        self._variable_count += 1
        key = f"{_UNSORTED}{self._variable_count}"
        sort = self._only_sort or self._inferred.get(key)
        if sort is None:
            self._unsorted[key] = binder
        return logic.Variable(name, sort or key)

    def get_declared_sort(self, binder: s.Binder) -> str:
        sort = str(binder.sort)
        if sort not in self.signature.sorts:
            fix = suggest_fix(sort, self.signature.sorts, f"declare it: `domain {sort} = 100`")
            raise InputError(f"`{sort}` is not a domain", binder.position, fix)
        return sort

    @staticmethod
    def is_unsorted(sort: str) -> bool:
        return sort.startswith(_UNSORTED)

    def propose_sort(self, key: str, sort: str, is_weak: bool = False) -> None:
        """Propose `sort` for the sort variable `key`. It applies if no use determines one and no equally strong
        proposal differs.
        """
        if key in self._unsorted and not self.is_unsorted(sort):
            self._guesses[is_weak].setdefault(key, set()).add(sort)

    @contextmanager
    def multiply_copies(self, times: int) -> Iterator[None]:
        """Record that lowering copies the expressions in the block up to `times` times; nested blocks multiply."""
        self.copies *= times
        yield
        self.copies //= times
