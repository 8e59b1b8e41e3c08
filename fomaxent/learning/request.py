"""The options of `learn`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from fomaxent.core.errors import InputError
from fomaxent.core.options import Options


class LearnOptions(TypedDict, total=False):
    """The keyword options of `learn`.

    Attributes:
        target: The column to predict; for relations, the predicate or predicates to model given the others.
        folds: The number of folds of a cross-validation, whose scores are in the result's `folds`.
        confidence: A level such as 0.95, for intervals in place of a template's points.
        smooth: Whether to add pseudo-counts to a template's statistics, so that no unseen row is impossible.
        complete_rows: Whether to skip every row that has an empty cell.
        count: The column with each row's number of cases; False if each row is one, even if a column looks like it.
        encoding: The text encoding of a CSV file; UTF-8 by default.
        dialect: The tool that an `.mln` file is for; inferred by default.
        timeout: The limit in seconds.
        scheduler: The address of a Dask scheduler that runs the folds, in place of this machine's cores.
    """

    target: str | Sequence[str] | None
    folds: int | None
    confidence: float | None
    smooth: bool
    complete_rows: bool
    count: str | Literal[False] | None
    encoding: str | None
    dialect: str | None
    timeout: float | None
    scheduler: str | None


@dataclass(frozen=True)
class LearnRequest:
    """A template's text, or None, and its `LearnOptions`."""

    template: str | None
    file: str
    options: LearnOptions

    @property
    def targets(self) -> list[str]:
        target = self.options.get("target")
        return [] if target is None else list(target) if isinstance(target, list | tuple) else [str(target)]

    @property
    def pool_options(self) -> Options:
        return Options(timeout=self.options.get("timeout"), scheduler=self.options.get("scheduler"))

    def reject_options(self, names: Collection[str], context: str) -> None:
        for name in names:
            if self.options.get(name) not in (None, False):
                raise InputError(f"the option {name.replace('_', '-')} does not apply {context}", fix="remove it")
