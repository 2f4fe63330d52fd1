"""A base class whose subclasses are immutable JAX pytrees with no further ceremony."""

import inspect
from typing import Any, ClassVar

import jax
import numpy as np

_Structure = tuple[tuple[str, ...], tuple[tuple[str, Any], ...]]


def is_numeric(leaf: Any) -> bool:
    """Whether a leaf is an argument of compiled code, rather than part of the code."""
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | float)


def is_traced(tree: object) -> bool:
    """Whether it holds values of a JAX transformation, or of a model function."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


class _FreezeAfterInit(type):
    @property
    def __signature__(cls) -> inspect.Signature:
        """That of `__init__`. Otherwise `help` and notebooks would show that of `__call__`."""
        _, *parameters = inspect.signature(cls.__init__).parameters.values()  # type: ignore[misc]
        return inspect.Signature(parameters)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        node = super().__call__(*args, **kwargs)
        node._after_init()
        # Decided once, since JAX later swaps the leaves for placeholders of any type.
        dynamic = tuple(
            name
            for name, value in vars(node).items()
            if name not in node._settings and all(map(is_numeric, jax.tree.leaves(value)))
        )
        object.__setattr__(node, "_dynamic", dynamic)
        node._after_freezing()
        return node


class Pytree(metaclass=_FreezeAfterInit):
    """Attributes set in `__init__` make the tree, and cannot be changed afterwards.

    Arrays, floats, None and pytrees of these are children. Anything else (an int, a string,
    a function) is static, and so is any attribute that the class lists in `_settings`.
    """

    __slots__ = ("__dict__", "__weakref__", "_dynamic")
    _dynamic: tuple[str, ...]
    _settings: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        jax.tree_util.register_pytree_with_keys(
            cls, cls._flatten_with_keys, cls._unflatten, cls._flatten
        )

    def _after_init(self) -> None:
        """A last chance to set attributes, whichever `__init__` ran."""

    def _after_freezing(self) -> None:
        """Refuse a new node, now that its leaves can be read. JAX's copies are not checked."""

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(self, "_dynamic"):
            raise AttributeError(f"A {type(self).__name__} is immutable; make a new one.")
        object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._unflatten, self._flatten()[::-1]

    def __repr__(self) -> str:
        shown = (f"{k}={v!r}" for k, v in vars(self).items() if v is not None and k[0] != "_")
        return f"{type(self).__name__}({', '.join(shown)})"

    def _flatten(self) -> tuple[list[Any], _Structure]:
        fields = vars(self)
        static = tuple(item for item in fields.items() if item[0] not in self._dynamic)
        return [fields[name] for name in self._dynamic], (self._dynamic, static)

    def _flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], _Structure]:
        children, structure = self._flatten()
        keys = map(jax.tree_util.GetAttrKey, self._dynamic)
        return list(zip(keys, children, strict=True)), structure

    @classmethod
    def _unflatten(cls, structure: _Structure, children: Any) -> Any:
        node = object.__new__(cls)
        vars(node).update([*zip(structure[0], children, strict=True), *structure[1]])
        object.__setattr__(node, "_dynamic", structure[0])
        return node
