"""H read from the model's operations, for Gaussian effects under likelihoods of a linear predictor.

The quadratic terms' part is made of sums over the rows that are formed once, like ZᵀZ in lme4
(Bates and others 2015). Any other term is a *curve*: a log density ℓ(η) of a linear predictor, with
η = A u plus a constant. Each adds Aᵀ diag(-ℓ″) A.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from probjax.modeling.target import Target
from probjax.program.alignment import ELEMENTWISE
from probjax.program.core import Program
from probjax.program.flow import CUSTOM_CALLS, Flow, Shape, Slot, Step
from probjax.program.monomials import Monomials
from probjax.program.polynomial import MOST_SUMMANDS, NotPolynomial
from probjax.runtime.compiling import to_host
from probjax.transforms.assembly import (
    Assembler,
    Assembly,
    Sums,
    all_products,
    as_summand,
    assemble,
)
from probjax.transforms.curves import is_concave, weighted_products
from probjax.transforms.effects import degrees_in
from probjax.transforms.laplace.compiling import meanwhile
from probjax.transforms.laplace.design import Design, add_weighted_square, design_of
from probjax.transforms.laplace.hessian import Hessian
from probjax.transforms.laplace.integrand import Gradient, Integrand
from probjax.transforms.laplace.sparsity import MOST_COUPLED, Algebra, Sparsity, TooCoupled
from probjax.transforms.quadratic import Curve, Form, Unfit, quadratic_form
from probjax.transforms.rewriting import Blocks, Rerun, rewrite

_Arrays = tuple[Monomials, Assembly, Sums, list[Design]]
_SAME_SHAPE = ("broadcast_in_dim", "reshape", "optimization_barrier")  # They then move nothing.


class Declared(Hessian):
    """Raises `Unfit` or `NotPolynomial` if H cannot be read off the integrand's program.

    Args:
        integrand: With its arrays on the host.
        x: A value of the free parameters, at which to see whether the curves are concave.
        u: Likewise, of the effects.
        most_coupled: The most effects that one term may link all together.
    """

    def __init__(
        self, integrand: Integrand, x: np.ndarray, u: np.ndarray, most_coupled: int = MOST_COUPLED
    ) -> None:
        source = integrand.source
        form = _form_of(integrand)
        sparsity = _sparsity_of(form, most_coupled)
        self.algebra = Algebra(sparsity, form.layout.owner_of_each)
        self.entries = entries = jax.device_put(
            Integrand(_entries(source, form, sparsity), form.layout.names, True)
        )
        weights = np.zeros(sparsity.spare + 1)
        self._pull_back = meanwhile(pull_back, entries, x, u, weights, work=entries.work)
        self._read = meanwhile(read_entries, entries, x, u, work=entries.work)

        blocks = jax.device_get(integrand.blocks(x, u))
        self.work = entries.work + self.algebra.work
        self.is_constant = not form.curves
        self.is_convex = all(is_concave(source.program, c, blocks) for c in form.curves.values())
        sources = source.program.sources(source.layout.marks(source.program.free_slots))
        read = {name for kind in form.monomials.kinds for s, _ in kind for name in sources[s]}
        self.moves_with = np.isin(integrand.free.owner_of_each, list(read)) | bool(form.curves)

    def read(self, x: np.ndarray, u: np.ndarray) -> tuple[Hessian, np.ndarray]:
        return self, to_host(self._read(x, u))

    def pull_back(self, x: np.ndarray, u: np.ndarray, weights: np.ndarray) -> Gradient:
        return Gradient(*to_host(self._pull_back(x, u, weights)))


def _form_of(integrand: Integrand) -> Form:
    source = integrand.source
    names = integrand.effects.names
    slots = source.program.outputs
    degrees = degrees_in(source, names)
    if any(degrees[slots.log_jacobians[name]].degree for name in names):
        raise Unfit(names)
    form = quadratic_form(source, names, [*integrand.prior_terms, *slots.log_likelihoods])
    if not all(_is_separable(source.program, curve) for curve in form.curves.values()):
        raise Unfit(names)
    return form


def _is_separable(program: Program, curve: Curve) -> bool:
    """Whether each entry of a curve reads only the same entry of its predictor."""
    flow = program.flow
    needed = flow.upstream([curve.density])
    steps = [step for step in flow.steps if not needed.isdisjoint(step.outputs)]
    return _are_elementwise(flow, steps, {curve.predictor}, flow.shapes[curve.predictor])


def _are_elementwise(flow: Flow, steps: Sequence[Step], moved: set[Slot], shape: Shape) -> bool:
    """Whether that is true of each step that reads a `moved` slot, directly or not."""
    for step in steps:
        if moved.isdisjoint(step.inputs):
            continue
        if step.name in CUSTOM_CALLS:
            (body,) = step.bodies
            pairs = zip(step.inputs, body.inputs, strict=True)
            inside = {inner for outer, inner in pairs if outer in moved}
            if not _are_elementwise(flow, body.steps, inside, shape):
                return False
        elif step.name not in (*ELEMENTWISE, *_SAME_SHAPE):
            return False
        if any(flow.shapes[slot] != shape for slot in step.outputs):
            return False
        moved = moved | set(step.outputs)
    return True


def _sparsity_of(form: Form, most_coupled: int) -> Sparsity:
    size = form.layout.size
    linked = sparse.csr_array((size, size), dtype=bool)
    for _, left, right in all_products(form):
        one = left.by_effect()[:, :-1]
        other = one if right is left else right.by_effect()[:, :-1]
        clique = np.minimum(np.diff(one.indptr), np.diff(other.indptr)).max(initial=0)
        if clique > most_coupled:
            raise TooCoupled.dense(clique, most_coupled)
        meetings = np.diff(one.indptr).astype(float) @ np.diff(other.indptr)
        if min(meetings, float(size) ** 2) > 2 * MOST_SUMMANDS:
            raise NotPolynomial
        ones = [side.astype(bool).astype(float) for side in (one, other)]
        linked += sparse.csr_array(weighted_products(ones[0], np.ones(one.shape[0]), ones[1]) > 0)
    return Sparsity(linked)


def _entries(source: Target, form: Form, sparsity: Sparsity) -> Target:
    """The target whose program gives H's entries."""
    assembler = Assembler(list(map(as_summand, form.products)), sparsity)
    designs = [design_of(curve.rows, sparsity) for curve in form.curves.values()]

    def evaluate(rerun: Rerun, arrays: _Arrays, blocks: Blocks) -> Array:
        monomials, assembly, sums, designs = arrays
        run = rerun.at(blocks)
        values = monomials.evaluate(run.__getitem__, jnp)
        entries = assemble(assembly, sums, values)[: sparsity.spare + 1]
        for curve, design in zip(form.curves.values(), designs, strict=True):
            weights = _weights(rerun, blocks, curve, run[curve.predictor])
            entries = add_weighted_square(entries, design, values, weights)
        return entries

    arrays = (form.monomials, assembler.assembly, assembler.sums({}), designs)
    return rewrite(source, evaluate, arrays)


def _weights(rerun: Rerun, blocks: Blocks, curve: Curve, predictor: Array) -> Array:
    """-ℓ″ for each row."""

    def height(predictor: Array) -> Array:
        return jnp.sum(rerun.at(blocks, {curve.predictor: lambda _: predictor})[curve.density])

    _, curvatures = jax.jvp(jax.grad(height), (predictor,), (jnp.ones_like(predictor),))
    return -jax.lax.optimization_barrier(jnp.ravel(curvatures))


def read_entries(entries: Integrand, x: Array, u: Array) -> Array:
    """H's entries, from `Declared.entries`."""
    return entries.source.evaluate(entries.blocks(x, u), lambda result: result)


def pull_back(entries: Integrand, x: Array, u: Array, weights: Array) -> tuple[Array, Array]:
    """The gradient of their weighted sum, in x and in u."""
    return jax.vjp(lambda x, u: read_entries(entries, x, u), x, u)[1](weights)
