"""Run a jaxpr so that a value just inside a bound keeps its distance from that bound.

Floats are dense only near 0. A probability of 1 - 1e-20 rounds to 1, and log(1 - p) is then -inf.
So a support writes such a value as `bound + offset(gap)`, and the two parts are carried separately
through indexing and arithmetic: an unevaluated sum, as in Dekker's double-length arithmetic. They
are joined only where the bound may have cancelled: in 1 - x, a logarithm, a root or a comparison.
Every other step sees the rounded value. So do derivatives, which the rounding does not harm.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from probjax.program.alignment import MOVES
from probjax.program.digest import has_users_code
from probjax.program.flow import open_up, tag

# A value is next to a bound if the gap is under this share of the bound. A wider gap loses at most
# three digits to rounding.
NEAR = 1e-3

_LABEL = "offset from a bound"
_LONGEST_CHAIN = 32  # Of steps that are followed, so that an unrolled loop is not computed twice.

# These only move or negate entries, so they apply to each part alike.
_MOVES = (*MOVES, "neg")
_SUMS = ("add", "sub")
_POWERS = ("pow", "integer_pow", "square", "sqrt")
_SINGULAR_AT_ZERO = ("log", "pow", "rsqrt", "sqrt")
_COMPARISONS = ("lt", "le", "gt", "ge")

Parts = tuple[Array, Array]  # An anchor, and an offset that is 0 unless a bound is near.


class _Value(NamedTuple):
    """A value as the jaxpr computes it, and its `parts` if it has any, computed only if needed.

    Attributes:
        steps: How many steps lie between it and an `offset`.
        sums: How many of those add or subtract. The first is the support's own.
        is_slope: Whether it has been multiplied by an array, as a coefficient is by its column.
    """

    rounded: Array
    parts: Callable[[], Parts] | None = None
    steps: int = 0
    sums: int = 0
    is_slope: bool = False

    @property
    def may_have_cancelled(self) -> bool:
        return self.sums > 1


@jax.custom_jvp
def refined(plain: Array, accurate: Array) -> Array:
    """The value of one formula with the derivatives of another, which are cheaper and as good."""
    return accurate


refined.defjvp(lambda values, tangents: (refined(*values), tangents[0]))


@jax.custom_jvp
def flat_log(x: Array) -> Array:
    """A log whose slope is 0 where it is -inf, so that an impossible case spoils no gradient."""
    return lax.log(x)


flat_log.defjvps(lambda dx, _, x: dx * (1 / jnp.where(x == 0, jnp.inf, x)))


def offset(gap: Array) -> Array:
    """The same value, marked as a distance from the bound that it is about to be added to."""
    return tag(gap, _LABEL)


def has_offsets(jaxpr: Jaxpr) -> bool:
    """Whether `run_with_offsets` could differ from an ordinary run."""
    return any(map(_is_offset, jaxpr.eqns))


def run_with_offsets(jaxpr: Jaxpr, constants: Sequence[Array], *args: Array) -> list[Array]:
    """The jaxpr's outputs, as from `jax.core.eval_jaxpr` but accurate next to a bound."""
    return [value.rounded for value in _run(jaxpr, constants, list(map(_Value, args)))]


def _is_offset(equation: JaxprEqn) -> bool:
    return equation.primitive.name == "name" and equation.params["name"] == _LABEL


def _run(jaxpr: Jaxpr, constants: Sequence[Array], args: Sequence[_Value]) -> list[_Value]:
    variables = [*jaxpr.constvars, *jaxpr.invars]
    values = dict(zip(variables, [*map(_Value, constants), *args], strict=True))

    def read(atom: Var | Literal) -> _Value:
        return _Value(atom.val) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        outputs = _apply(equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def _bind(equation: JaxprEqn, inputs: Sequence[Array]) -> list[Array]:
    primitive = equation.primitive
    with equation.ctx.manager:
        result = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return result if primitive.multiple_results else [result]


def _apply(equation: JaxprEqn, inputs: Sequence[_Value]) -> list[_Value]:
    rounded = [value.rounded for value in inputs]
    if _is_offset(equation):
        [gap] = _bind(equation, rounded)
        return [_Value(gap, lambda: (jnp.zeros_like(gap), lax.stop_gradient(gap)))]
    if not any(value.parts for value in inputs):
        return list(map(_Value, _bind(equation, rounded)))
    name = _operation(equation)
    if name == "jit":
        return _run(*open_up(equation.params["jaxpr"]), inputs)
    if name == "log1p":
        return [_Value(_log1p(inputs[0]))]
    if name in _SINGULAR_AT_ZERO and inputs[0].may_have_cancelled:
        joined = _join(rounded[0], _parts(inputs[0]))
        return list(map(_Value, _bind(equation, [joined, *rounded[1:]])))
    if name == "log":
        [plain] = _bind(equation, rounded)
        return [_Value(_log(plain, _parts(inputs[0])))]
    if name in _COMPARISONS:
        return [_Value(_compare(equation, inputs))]
    return _carry(equation, inputs, _bind(equation, rounded))


def _operation(equation: JaxprEqn) -> str:
    """The primitive's name. A logarithm with one of the library's derivative rules is still one."""
    if equation.primitive.name == "custom_jvp_call" and not has_users_code(equation):
        body = [inner.primitive.name for inner in open_up(equation.params["call_jaxpr"])[0].eqns]
        if body in (["log"], ["log1p"]) and len(equation.invars) == 1:
            return body[0]
    return equation.primitive.name


def _carry(equation: JaxprEqn, inputs: Sequence[_Value], results: list[Array]) -> list[_Value]:
    """A step's results, with their parts if these follow from those of its inputs."""
    steps = 1 + max(value.steps for value in inputs)
    if steps > _LONGEST_CHAIN or not _keeps_parts(equation, inputs, results):
        return list(map(_Value, results))
    is_sum = equation.primitive.name in _SUMS
    sums = is_sum + max(value.sums for value in inputs)
    arrays = [value for value in inputs if not value.parts and jnp.size(value.rounded) > 1]
    is_product = equation.primitive.name == "mul" and bool(arrays)
    is_slope = is_product or any(value.is_slope for value in inputs)
    parts = functools.cache(lambda: _parts_of_results(equation, inputs, results))
    if is_sum and any(_is_literal(atom, 1) for atom in equation.invars):
        # A complement may be used anywhere, as a mixture's weight is.
        results = [_join(results[0], parts()[0])]

    def result(index: int) -> _Value:
        return _Value(results[index], lambda: parts()[index], steps, sums, is_slope)

    return list(map(result, range(len(results))))


def _keeps_parts(equation: JaxprEqn, inputs: Sequence[_Value], results: Sequence[Array]) -> bool:
    name = equation.primitive.name
    carriers = [value.rounded for value in inputs if value.parts]
    if name == "convert_element_type":
        return results[0].dtype == carriers[0].dtype
    if name == "gather":  # A number that fills both parts would count twice.
        fill = equation.params["fill_value"]
        return fill is None or fill != fill
    if name in _SUMS:
        # A linear predictor or a residual is no distance from a bound, and its rows may be many.
        is_shift = any(isinstance(atom, Literal) for atom in equation.invars)
        is_predictor = not is_shift and any(value.is_slope for value in inputs)
        return not is_predictor and any(x.size == results[0].size for x in carriers)
    if name == "div" or name in _POWERS:
        return inputs[0].parts is not None
    return name == "mul" or name in _MOVES


def _parts_of_results(
    equation: JaxprEqn, inputs: Sequence[_Value], results: Sequence[Array]
) -> list[Parts]:
    name = equation.primitive.name
    if name in _MOVES or name in _SUMS:
        anchors, offsets = zip(*map(_parts, inputs), strict=True)
        parts = list(zip(_bind(equation, anchors), _bind(equation, offsets), strict=True))
        is_supports_own = name in _SUMS and not any(value.sums for value in inputs)
        return parts if name in _MOVES or is_supports_own else [_normalised(*parts[0])]
    anchor, gap = _parts_of_product(equation, inputs, own := lax.stop_gradient(results[0]))
    is_finite = jnp.isfinite(anchor + gap)  # It is not if a part of 0 has met an infinity.
    return [(jnp.where(is_finite, anchor, own), jnp.where(is_finite, gap, 0.0))]


def _normalised(anchor: Array, gap: Array) -> Parts:
    """Parts that are large beside their sum would ruin a product, so those are joined."""
    stay_apart = (anchor == 0) | (jnp.abs(gap) <= NEAR * jnp.abs(anchor))
    return jnp.where(stay_apart, anchor, anchor + gap), jnp.where(stay_apart, gap, 0.0)


def _parts_of_product(equation: JaxprEqn, inputs: Sequence[_Value], result: Array) -> Parts:
    """Those of a product, a quotient or a power."""
    anchor, gap = _parts(inputs[0])
    others = [lax.stop_gradient(value.rounded) for value in inputs[1:]]
    if equation.primitive.name == "mul":
        other_anchor, other_gap = _parts(inputs[1])
        return anchor * other_anchor, anchor * other_gap + gap * (other_anchor + other_gap)
    if equation.primitive.name == "div":  # XLA may use a reciprocal, and 49 * (1 / 49) is not 1.
        return jnp.where(anchor == others[0], 1.0, anchor / others[0]), gap / others[0]
    [power] = _bind(equation, [anchor, *others])
    exponent = others[0] if others else equation.params.get("y", 2)
    exponent = 0.5 if equation.primitive.name == "sqrt" else exponent
    change = power * jnp.expm1(exponent * jnp.log1p(gap / anchor))
    # A power that has moved far from the anchor's is more exact as it stands.
    is_near = jnp.abs(change) < jnp.abs(power) / 2
    far_anchor = jnp.where(anchor == 0, 0.0, result)
    return jnp.where(is_near, power, far_anchor), jnp.where(is_near, change, result - far_anchor)


def _parts(value: _Value) -> Parts:
    """Those of any value. Indices and conditions serve both parts as they are."""
    if value.parts:
        return value.parts()
    if not jnp.issubdtype(jnp.result_type(value.rounded), jnp.floating):
        return value.rounded, value.rounded
    return lax.stop_gradient(value.rounded), lax.full_like(value.rounded, 0)


def _is_literal(atom: Var | Literal, number: float) -> bool:
    return isinstance(atom, Literal) and jnp.ndim(atom.val) == 0 and bool(atom.val == number)


def _join(rounded: Array, parts: Parts) -> Array:
    return refined(rounded, parts[0] + parts[1])


def _log(plain: Array, parts: Parts) -> Array:
    """Just below 1 the logarithm is small, and two terms of its series keep its digits."""
    anchor, gap = parts
    is_tiny = (anchor == 1) & (jnp.abs(gap) < jnp.finfo(plain.dtype).eps ** (1 / 3))
    return refined(plain, jnp.where(is_tiny, gap - gap * gap / 2, lax.stop_gradient(plain)))


def _log1p(value: _Value) -> Array:
    """log(1 + x), with one logarithm."""
    anchor, gap = _parts(value)
    total = _join(1 + value.rounded, (1 + anchor, gap))
    # For small x, put back what the sum has rounded away.
    x = lax.stop_gradient(value.rounded)
    lost = jnp.where(jnp.abs(x) < 0.5, x - (lax.stop_gradient(total) - 1), 0.0)
    return flat_log(total) + lost


def _compare(equation: JaxprEqn, inputs: Sequence[_Value]) -> Array:
    """Where the anchors tie, the offsets decide."""
    [plain] = _bind(equation, [value.rounded for value in inputs])
    is_sign = any(_is_literal(atom, 0) for atom in equation.invars)
    if is_sign and not any(value.may_have_cancelled for value in inputs):
        return plain
    anchors, offsets = zip(*map(_parts, inputs), strict=True)
    return jnp.where(anchors[0] == anchors[1], _bind(equation, offsets)[0], plain)
