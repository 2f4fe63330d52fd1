"""Run a model function forwards, once a draw, in batches of bounded size."""

import math
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.supports import Shape
from probjax.modeling.checks import check_indices
from probjax.modeling.data import describe_gaps
from probjax.modeling.model import Model, stage_model
from probjax.modeling.statements import Recorder, Unknown, fit_to_shape
from probjax.modeling.terms import Observation, as_array
from probjax.modeling.tracing import Arguments
from probjax.runtime.compiling import call
from probjax.runtime.errors import DataError, ModelError, require_count, require_known
from probjax.runtime.flow import Flow
from probjax.runtime.keys import cheap_key
from probjax.runtime.problems import warn
from probjax.runtime.staging import Staged, equations

_MOST_NUMBERS = 2**31  # In one result: 16 GiB of floats.
_BATCH_NUMBERS = 2**19  # In the largest array of a batch.
_BATCH_DRAWS = 128
_ORDERING_TRIES = 10_000
_INSIDE = ""  # The result that says which values are in their supports. No statement has this name.

Arrays = Mapping[str, Any]
Choose = Callable[[Unknown, Arrays, Array], Array]
Report = Callable[[Recorder, Array], dict[str, Any]]


class Run(NamedTuple):
    """What one draw computes, by name."""

    results: dict[str, Any]
    values: dict[str, Array]  # Parameters, derived quantities, and responses if they are redrawn.
    terms: dict[str, Observation]


class Program(NamedTuple):
    """One draw, as a function of two random words and the given values.

    `declared` is the traced run, of which only the names, shapes and labels may be read.
    """

    staged: Staged
    declared: Recorder
    model: Model

    @property
    def traced(self) -> bool:
        """Whether the data are arguments. They are constants if the function needs their values."""
        return len(self.staged.bound) > len(self.model.fixed)


def simulate(model: Model, draws: int, params: Arrays | None, seed: int) -> dict[str, np.ndarray]:
    """Draw the parameters not in `params` from their priors, and then every observed term."""
    given = {name: as_array(value, name) for name, value in (params or {}).items()}

    def choose(unknown: Unknown, given: Arrays, words: Array) -> Array:
        if unknown.name in given:
            return fit_to_shape(given[unknown.name], unknown, "The value")
        if unknown.prior.distribution is None:
            raise _cannot_draw(unknown.name, "has a flat prior")
        return draw_parameter(unknown, words)

    def report(m: Recorder, words: Array) -> dict[str, Any]:
        checked = (u for u in m.unknowns.values() if u.name in given or u.prior.is_ordered)
        inside = {u.name: jnp.all(u.prior.support.contains(m.values[u.name])) for u in checked}
        return m.values | {_INSIDE: inside}

    program = stage_draw(model, given, choose, report, redraw=True)
    m = program.declared
    require_known(model.fixed, [*m.unknowns, *m.pinned], "fix")
    require_known(given, [*m.unknowns, *m.derived], "params")
    for term, owners in m.prior_of.items():
        for name in set(owners) & m.unknowns.keys() - given.keys():
            raise _cannot_draw(name, f"has part of its prior in m.add({term!r}, ...)")
    names = [name for name in m.names if name in m.values]
    held = {name: value[None] for name, value in given.items()}
    results = run_draws(program, held, [*names, _INSIDE], require_count(draws, "draws"), seed)
    outside = [name for name, inside in results.pop(_INSIDE).items() if not inside.all()]
    for name in (name for name in outside if name in given):  # These may be why others are.
        raise ModelError(f"The value of {name!r} in params is outside its support.")
    for name in outside:
        raise _cannot_draw(name, "has a prior that is hardly ever in increasing order")
    return results


def stage_draw(
    model: Model, given: Arrays, choose: Choose, report: Report, *, redraw: bool
) -> Program:
    """Trace one draw, for values shaped like `given`. `report` picks what it yields."""
    runs = []

    def body(run: Callable[..., Recorder], words: Array, given: Arrays) -> Run:
        drawn = {}

        def respond(name: str, term: Observation) -> Any:
            if redraw or term.value is None:
                drawn[name] = draw_response(term, words)
            return drawn.get(name, term.value)

        m = run(lambda unknown: choose(unknown, given, words), respond)
        m.values.update(drawn)
        runs.append(m)
        return Run(report(m, words), m.values, m.observations)

    staged = stage_model(model, body, np.zeros(2, np.uint32), dict(given))
    return Program(staged, runs[-1], model)


def run_draws(
    program: Program, given: Arrays, names: list[str], draws: int, seed: int = 0
) -> dict[str, Any]:
    """The named results, of shape (draw, ...). Each of `given` has a row a draw, or just one."""
    flow, data = Flow(program.staged), program.model.data
    owners = dict(zip(flow.bound, Arguments(data, program.traced).owners, strict=False))
    check_indices(flow, flow.sources(owners))
    sizes = (
        max(1, math.prod(getattr(var.aval, "shape", ())))
        for equation in equations(program.staged.code.jaxpr)
        for var in equation.outvars
    )
    batch = int(np.clip(_BATCH_NUMBERS // max(sizes, default=1), 1, _BATCH_DRAWS))
    # Words made here, for each draw, leave the result independent of the size of a batch.
    words = np.random.default_rng(seed).integers(2**32, size=(draws, 2), dtype=np.uint32)
    for first in range(0, draws, batch):
        rows = np.minimum(np.arange(first, first + batch), draws - 1)
        values = {name: x[rows % len(x)] for name, x in given.items()}
        page, structure = jax.tree.flatten(
            call(_run_batch, program.staged, words[rows], values, names=tuple(names))
        )
        if first == 0:
            if (count := draws * sum(x[0].size for x in page)) > _MOST_NUMBERS:
                raise ValueError(
                    f"The result would hold {count:,} numbers, and the limit is "
                    f"{_MOST_NUMBERS:,}. Ask for fewer draws, or for fewer rows at a time."
                )
            whole = [np.empty((draws, *x.shape[1:]), x.dtype) for x in page]
        for array, part in zip(whole, page, strict=True):
            array[first : first + batch] = part[: draws - first]
    results, undefined = jax.tree.unflatten(structure, whole)
    for name, faulty in undefined.items():
        if faulty.all() and (gaps := [w for n in data if (w := describe_gaps(n, data[n]))]):
            raise DataError(
                f"The distribution of {name!r} is undefined, as values are missing from "
                f"{'; '.join(gaps)}. Drop or fill in those rows."
            )
        if name in program.declared.values:
            results[name], failed = _failures_as_nan(results[name])
            faulty = faulty | failed
        if faulty.any() and all(inside.all() for inside in results.get(_INSIDE, {}).values()):
            warn(
                f"The distribution of {name!r} is undefined in {faulty.sum()} of {draws} draws: an "
                "argument is NaN or out of range, such as a negative scale or rate."
            )
    return {name: results[name] for name in names}


def _failures_as_nan(drawn: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Also says which draws have any. A family of whole numbers marks them by the least integer."""
    lowest = drawn.min(axis=tuple(range(1, drawn.ndim)), initial=0)
    if drawn.dtype.kind != "i":
        return drawn, np.isnan(lowest)
    failed = lowest == (mark := np.iinfo(drawn.dtype).min)
    return np.where(drawn == mark, np.nan, drawn) if failed.any() else drawn, failed


def draw_parameter(unknown: Unknown, words: Array) -> Array:
    """A draw from a proper prior."""
    prior, key = unknown.prior, _key(words, unknown.name)
    distribution: Any = prior.distribution
    if not prior.is_ordered:
        return jnp.asarray(distribution.sample_like(key, unknown.shape), float)
    batch, event = prior.shapes()
    exchangeable = not event and batch[-1:] in ((), (1,))

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        tries, kept = state
        fresh = distribution.sample_like(jax.random.fold_in(key, tries), unknown.shape)
        fresh = jnp.sort(fresh) if exchangeable else fresh
        return tries + 1, jnp.where(prior.support.contains(kept)[..., None], kept, fresh)

    def unfinished(state: tuple[Array, Array]) -> Array:
        return (state[0] < _ORDERING_TRIES) & ~jnp.all(prior.support.contains(state[1]))

    start = (jnp.zeros((), int), jnp.full(unknown.shape, jnp.nan, float))
    return jax.lax.while_loop(unfinished, attempt, start)[1]


def draw_response(term: Observation, words: Array, copies: Shape = ()) -> Array:
    """A draw of every row of a term, uncensored, and those that `where` leaves out included."""
    shape = (*copies, *response_shape(term))
    return term.distribution.sample_like(_key(words, term.name), shape)


def response_shape(term: Observation) -> Shape:
    """The shape of a term's value, given or not."""
    own = (*term.distribution.batch_shape, *term.distribution.event_shape)
    if term.shape is None:
        return own
    if len(own) > len(term.shape) or np.broadcast_shapes(own, term.shape) != term.shape:
        raise ModelError(
            f"The distribution of {term.name!r} has shape {own}, "
            f"which does not broadcast to its value's, {term.shape}."
        )
    return term.shape


def _run_batch(staged: Staged, words: Array, given: Arrays, *, names: tuple[str, ...]) -> Any:
    def draw(words: Array, given: Arrays) -> Any:
        run = staged(words, given)
        undefined = {
            name: jnp.any(
                jnp.array([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(term.distribution)])
            )
            for name, term in run.terms.items()
            if name in names
        }
        return {name: run.results[name] for name in names}, undefined

    return jax.vmap(draw)(words, given)


def _key(words: Array, name: str) -> Array:
    """A key for one statement."""
    return cheap_key(words ^ np.uint32(zlib.crc32(name.encode())))


def _cannot_draw(name: str, reason: str) -> ModelError:
    return ModelError(f"{name!r} {reason}, so it cannot be drawn. Give its value in params=.")
