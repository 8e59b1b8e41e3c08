"""Cross-validation, and the score of held-out predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fomaxent.core.options import Options
from fomaxent.core.parallel import open_pool
from fomaxent.core.world_space import Floats


@dataclass(frozen=True)
class HeldOutScore:
    """The mean of -log P(true value) in nats, and the share of most probable values that are true."""

    log_loss: float
    accuracy: float
    case_count: int

    @classmethod
    def from_predictions(cls, distributions: Floats, labels: NDArray[Any]) -> HeldOutScore | None:
        """Score `distributions`, as cases by values. A case with a negative label or a NaN is skipped."""
        is_scored = (labels >= 0) & ~np.isnan(distributions[:, 0])
        if not is_scored.any():
            return None
        distributions, labels = distributions[is_scored], labels[is_scored]
        with np.errstate(divide="ignore"):
            losses = 0 - np.log(distributions[np.arange(len(labels)), labels])
        return cls(float(losses.mean()), float((distributions.argmax(axis=1) == labels).mean()), len(labels))

    def __str__(self) -> str:
        return f"log loss {self.log_loss:.4g}, accuracy {self.accuracy:.4g}, on {self.case_count:,} cases"

    def to_json(self) -> dict[str, Any]:
        """An infinite log loss, which JSON cannot hold, is null."""
        log_loss = self.log_loss if self.log_loss < float("inf") else None
        return {"log_loss": log_loss, "accuracy": self.accuracy, "cases": self.case_count}


def cross_validate[T](
    score_fold: Callable[[list[T], list[T]], HeldOutScore | None], items: Sequence[T], fold_count: int, options: Options
) -> tuple[HeldOutScore, ...]:
    """Deal `items` into the folds in turn, and call `score_fold` on each fold's training and held-out items."""
    held_out = [list(items[fold::fold_count]) for fold in range(fold_count)]
    training = [[item for index, item in enumerate(items) if index % fold_count != fold] for fold in range(fold_count)]
    with open_pool(options) as pool:
        return tuple(filter(None, pool.map(score_fold, training, held_out)))
