"""Ranks questions by expected information gain: the mutual information of each answer with a target."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from fomaxent.analysis.estimated_gain import estimate_gains_by_queries
from fomaxent.analysis.exact_gain import compute_exact_gains
from fomaxent.analysis.information import GainEstimate
from fomaxent.analysis.preconditions import require_possible_evidence
from fomaxent.analysis.questions import (
    format_question,
    is_infinite_orbit,
    list_questions,
    list_target_cases,
    parse_template,
)
from fomaxent.core.answer import Answer
from fomaxent.core.deadline import limit_time
from fomaxent.core.errors import DeclinedError, InputError
from fomaxent.core.logic import Term
from fomaxent.core.result_table import CaptionedTabular, Row
from fomaxent.language import syntax as s
from fomaxent.model import FittedModel, WorldModel
from fomaxent.model.fitted_model import get_general_model


@dataclass(frozen=True)
class Candidate:
    question: str
    gain: float  # in bits: the mutual information with the target, or with no target `entropy`
    entropy: float  # of the predicted answer, in bits
    probability: float | None  # of a yes; None for a question whose answer is a value
    alike: int | None  # how many questions, the same by symmetry, this one stands for; None for infinitely many
    interval: tuple[float, float] | None = None  # of a sampled `gain`
    status: Literal["ok", "nonrobust"] = "ok"


@dataclass(frozen=True)
class Ranking(CaptionedTabular):
    target: str | None
    target_entropy: float | None  # in bits; no question can gain more
    candidates: tuple[Candidate, ...]  # the best, first
    considered: int
    note: str | None = None  # why some questions are left out

    def get_caption(self) -> str:
        shown = len(self.candidates)
        cut = f"; the best {shown} of {self.considered:,} questions" if shown < self.considered else ""
        cut += f". {self.note}" if self.note else ""
        if self.target is None:
            return f"Entropy of the predicted answer, in bits{cut}"
        return f"Expected gain about {self.target}, out of {self.target_entropy:.6g} bits{cut}"

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        rows = [
            (
                c.question if c.status == "ok" else f"{c.question} ({c.status})",
                Answer("", c.gain, exact=False, interval=c.interval) if c.interval else c.gain,
                float(f"{c.probability:.3g}") if c.interval and c.probability else c.probability,
                c.alike or "infinite",
            )
            for c in self.candidates
        ]
        return ("question", "bits", "P(yes)", "alike"), rows

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def rank_questions(
    model: FittedModel, target: str | None = None, candidates: Iterable[str] = (), top: int = 10
) -> Ranking:
    """Rank the candidates, which are formulas or terms. One with free variables stands for all its instances.

    By default they are every predicate, function and unknown constant, except the one that the target is about.
    """
    if top < 1:
        raise InputError(f"`top` must be at least 1; got {top}")
    with limit_time(model.options.timeout):
        require_possible_evidence(model := get_general_model(model))
        target_template = None if target is None else parse_template(model, target)
        if target_template is not None and target_template.variables:
            raise InputError(
                f"the target has a free variable, `{target_template.variables[0].name}`", fix="name an individual"
            )
        listed = [parse_template(model, text) for text in ([candidates] if isinstance(candidates, str) else candidates)]
        cases, shattered = list_target_cases(model, target_template)
        questions = list_questions(model, target_template, listed, shattered)
        if isinstance(model, WorldModel) and model.is_exact:
            found, target_entropy = compute_exact_gains(model, cases, questions, target is not None)
        else:
            found, target_entropy = estimate_gains_by_queries(model, cases, questions, target is not None)
    refusals = [one for one in found if isinstance(one, DeclinedError)]
    scored = [(question, one) for question, one in zip(questions, found, strict=True) if isinstance(one, GainEstimate)]
    if not scored:
        raise refusals[0]
    scored.sort(key=lambda pair: -float(f"{pair[1].gain:.9e}"))  # rounding must not decide the order of equals
    best = tuple(
        Candidate(
            format_question(model.base, question),
            one.gain,
            one.entropy,
            None if isinstance(question.template.body, Term | s.DistributionNode) else one.first_probability,
            None if is_infinite_orbit(model.base, question.instance.size) else question.instance.size,
            one.interval,
            one.status,
        )
        for question, one in scored[:top]
    )
    note = None
    if refusals:
        example = format_question(model.base, questions[found.index(refusals[0])])
        note = f"{len(refusals):,} left out, such as {example}: {refusals[0].message.splitlines()[0]}"
    return Ranking(target, None if target is None else target_entropy, best, len(scored), note)
