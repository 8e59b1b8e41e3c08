"""The import of optional dependencies."""

import importlib
from types import ModuleType

from fomaxent.core.errors import InputError

_EXTRA_PURPOSES = {
    "plot": "a plot",
    "serve": "`serve`",
    "frames": "a data frame",
    "formats": "this file format",
    "dask": "--scheduler",
}


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InputError(
            f"{_EXTRA_PURPOSES[extra]} needs {package}", fix=f"pip install {package} (the `{extra}` extra)"
        ) from None
