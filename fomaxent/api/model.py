"""The public fitted model."""

import warnings
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from fomaxent.analysis.preconditions import require_finite
from fomaxent.core.answer import Answer
from fomaxent.core.errors import UnseenValuesWarning
from fomaxent.core.result_table import Row, Tabular
from fomaxent.model import FittedModel
from fomaxent.model.compound import answer_queries, answer_text
from fomaxent.model.fitted_model import get_general_model

if TYPE_CHECKING:
    from fomaxent.analysis.ask import Ranking
    from fomaxent.analysis.comparison import AnswerChange, Update
    from fomaxent.analysis.explanation import Explanation
    from fomaxent.analysis.nearest import Repair
    from fomaxent.analysis.population import Population
    from fomaxent.analysis.worlds import Worlds
    from fomaxent.learning.scores import Scores
    from fomaxent.model.marginal_table import Marginal, Marginals


class Model(Tabular):
    """The fitted maximum-entropy distribution. It is immutable (an update returns a new model) and picklable."""

    def __init__(self, fitted: FittedModel, repair: Repair | None = None) -> None:
        self.fitted = fitted
        self.repair = repair  # what `solve(repair=True)` moved

    @property
    def engine(self) -> str:
        """The name of the engine that did most of the fit. Each answer names its own."""
        return self.fitted.engine

    @property
    def solver(self) -> str:
        """The name of the method that fitted the beliefs."""
        return self.fitted.solver

    @property
    def entropy(self) -> float | None:
        """The entropy in nats, or None if the engine cannot compute it."""
        return self.fitted.entropy

    def query(self, text: str) -> Answer:
        """Return the answer to the query `text`, whose leading `?` is optional."""
        return answer_text(self.fitted, text)

    def answers(self, *texts: str) -> list[Answer]:
        """Return the answers to the queries `texts`, or by default to the base's own queries."""
        return answer_queries(self.fitted, self.fitted.base.resolve_queries(texts))

    def marginals(self, *symbols: str) -> Marginals:
        """Return the probability of every open atom, and of every value of each constant and function entry.

        Parameters
        ----------
        *symbols
            The predicates, functions and constants to list; by default, all. Unnamed individuals share a row.
        """
        from fomaxent.model.marginals import compute_marginals

        return compute_marginals(self.fitted, symbols)

    def format_event(self, row: Marginal) -> str | None:
        """Return the formula whose probability is the marginal `row`, or None if it has an unnamed individual."""
        from fomaxent.model.marginal_table import format_event

        return format_event(self.fitted.base.signature, row)

    def score(self, data: Any, query: str, *, keep_target: bool = False, encoding: str | None = None) -> Scores:
        """Answer `query` for each row of `data`, a path or a data frame, given the row's non-empty cells.

        The column that `query` asks for is evidence only if `keep_target` is set.
        """
        from fomaxent.learning.score import score_table

        return score_table(self.fitted, data, query, keep_target=keep_target, encoding=encoding)

    def predict_proba(self, data: Any, column: str, *, encoding: str | None = None) -> Any:
        """Return the distribution of `column` for each row of `data`, given the row's other non-empty cells.

        The result is a pandas data frame with a column for each value, labelled by its text in the data. A row that the
        base rules out is NaN. Values that the base lacks count as unknown, with an `UnseenValuesWarning`.
        """
        from fomaxent.learning.score import score_column

        scores = score_column(self.fitted, data, column, encoding)
        for message in scores.describe_unseen():
            warnings.warn(message, UnseenValuesWarning, stacklevel=2)
        return scores.to_probability_frame()

    def explain(self, query: str, top: int | None = None) -> Explanation:
        """Return the statements relevant to `query`, whose answer is one number, with their weights and derivatives.

        `top` is the number of statements to leave out in turn, at one refit each: 10 by default, or 5 on a large base.
        """
        from fomaxent.analysis.explain import explain_query

        return explain_query(self.fitted, query, top)

    def observe(self, evidence: str, likelihood: tuple[float | Fraction, float | Fraction] | None = None) -> Model:
        """Return the model conditioned on the formula `evidence`.

        With `likelihood`, the pair P(report | evidence) and P(report | not evidence), condition on that report instead.
        """
        from fomaxent.analysis.update import observe_evidence

        return Model(observe_evidence(self.fitted, evidence, likelihood))

    def intervene(self, assignment: str) -> Model:
        """Return the model under `do(assignment)`, such as `not rain and dose = 2`.

        The base must have `cause` lines. Unlike an observation, an intervention says nothing about the items' causes.
        """
        from fomaxent.analysis.update import apply_intervention

        return Model(apply_intervention(self.fitted, assignment))

    def revise(self, beliefs: str) -> Model:
        """Return the model that satisfies `beliefs` and has the minimum relative entropy to this one."""
        from fomaxent.analysis.update import revise_model

        return Model(revise_model(self.fitted, beliefs))

    def confirm(self, hypothesis: str, evidence: str) -> AnswerChange:
        """Return how much the formula `evidence` would confirm the formula `hypothesis`."""
        from fomaxent.analysis.comparison import compute_confirmation

        return compute_confirmation(self.fitted, hypothesis, evidence)

    def compare(self, updated: Model, *queries: str) -> Update:
        """Answer `queries`, by default the base's own, under this model and under the model `updated`."""
        from fomaxent.analysis.comparison import compare_models

        return compare_models(self.fitted, updated.fitted, queries)

    def ask(self, target: str | None = None, candidates: Iterable[str] = (), top: int = 10) -> Ranking:
        """Return the `top` questions with the highest expected information gain about `target`.

        `target` is by default the whole world, and `candidates` every atom and constant.
        """
        from fomaxent.analysis.ask import rank_questions

        return rank_questions(self.fitted, target, candidates, top)

    def most_probable(self, top: int = 5) -> Worlds:
        """Return the `top` most probable worlds."""
        from fomaxent.analysis.worlds import find_most_probable

        return find_most_probable(require_finite(self.fitted, "listing worlds"), top)

    def sample(self, size: int = 5, seed: int | None = None) -> Worlds:
        """Draw `size` worlds from the model. `seed` is by default the one that was passed to `solve`."""
        from fomaxent.analysis.worlds import draw_worlds

        return draw_worlds(require_finite(self.fitted, "listing worlds"), size, seed)

    def population(self, size: int, seed: int | None = None, *, match_margins: bool = False) -> Population:
        """Draw a synthetic population of `size` rows, with a column for each variable.

        With `match_margins`, the rows' counts meet the margins that the beliefs state, as nearly as integers allow.
        """
        from fomaxent.analysis.population import draw_population

        return draw_population(require_finite(self.fitted, "drawing a population"), size, seed, match_margins)

    def to_kb(self) -> str:
        """Return the model as a base of facts and weights, which gives the same answers without fitting."""
        from fomaxent.io.export import format_fitted
        from fomaxent.io.frozen_model import freeze_model

        model = get_general_model(self.fitted)
        return format_fitted(model.base, freeze_model(model))

    def to_mln(self) -> str:
        """Return the model as a Markov logic network, or raise InputError if that format cannot express it."""
        from fomaxent.io.frozen_model import freeze_model
        from fomaxent.io.mln_writer import format_mln

        return format_mln(freeze_model(self.fitted))

    def to_bif(self) -> str:
        """Return the model as a Bayesian network over its ground atoms. The arrows follow any `cause` lines."""
        from fomaxent.io.networks.bif import format_bif
        from fomaxent.io.networks.export import extract_network

        return format_bif(extract_network(self.fitted, is_directed=True))

    def to_uai(self) -> str:
        """Return the model as a network in the UAI format, with its ground atoms in the order of declaration."""
        from fomaxent.io.networks.export import extract_network
        from fomaxent.io.networks.uai import format_uai

        return format_uai(extract_network(self.fitted, is_directed=False))

    def tabulate(self) -> tuple[Sequence[str], Sequence[Row]]:
        rows: list[Row] = []
        for answer in self.answers():
            entries = [(f"{answer.query}: {label}", entry) for label, entry in (answer.details or {}).items()]
            rows += entries or [(answer.query, answer)]
        return ("query", "answer"), rows

    def get_caption(self) -> str:
        return f"engine {self.engine}" + ("" if self.entropy is None else f", entropy {self.entropy:.6g} nats")

    def __repr__(self) -> str:
        return f"<Model: {self.get_caption()}>"
