"""The dense junction tree: exact inference on table factors, with one array for each clique."""

from fomaxent.engines.compile.dense.calibration import UNOBSERVED, DenseCalibration
from fomaxent.engines.compile.dense.graph_tree import FactorGraphTree
from fomaxent.engines.compile.dense.states import decode_map_state, sample_states
from fomaxent.engines.compile.dense.tree import DenseTree

__all__ = ["UNOBSERVED", "DenseCalibration", "DenseTree", "FactorGraphTree", "decode_map_state", "sample_states"]
