"""Pickles of users' code, which pickle itself can only name.

cloudpickle copies what another process could not import: a lambda, a local function, or one from a
script or a notebook. Copied code runs only on the version of Python that compiled it.
"""

import contextlib
import io
import marshal
import pickle
import sys
from types import CodeType
from typing import Any

import cloudpickle


def dumps(value: object) -> bytes:
    """Bytes for `pickle.loads`."""
    file = io.BytesIO()
    try:
        _Pickler(file).dump(value)
    except (pickle.PicklingError, TypeError):
        # A script's function that reads what cannot be copied, such as an open file, goes by name.
        with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError):
            return pickle.dumps(value)
        raise
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            return _load_code, (sys.implementation.cache_tag, marshal.dumps(value))
        return super().reducer_override(value)


def _load_code(python: str, code: bytes) -> CodeType:
    """Refuse another version's bytecode, which could crash the interpreter."""
    if python != sys.implementation.cache_tag:
        raise pickle.UnpicklingError(f"it is code for {python}, not {sys.implementation.cache_tag}")
    return marshal.loads(code)
