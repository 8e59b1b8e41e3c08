"""The nearest consistent numbers: by the sum of squared moves for `--repair`, and by the largest move for `check`."""

from fomaxent.analysis.nearest.repair import Repair, repair_base

__all__ = ["Repair", "repair_base"]
