"""Standardise the Gaussian effects given the other parameters, or integrate them out.

With each curve replaced by a quadratic, the effects u are normal given the rest, θ, with precision
P(θ) = L Lᵀ. Chains move on θ and z, where u = mean(θ) + L⁻ᵀz, under the *true* density and that
map's Jacobian. So the posterior is exact whatever the quadratics are. When they are good, z is a
standard normal that is independent of θ, and centred and non-centred models become the same.
See Osmundsen, Kleppe and Liesenfeld (2021), and Lai, Domke and Sheldon (arXiv:2410.24079).

If there are no curves, z is exactly that, and drops out: the target is *collapsed* to θ alone.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from probjax.distributions.special import LOG_ROOT_2PI
from probjax.distributions.supports import real
from probjax.linalg import Factor, Pattern, Precision
from probjax.linalg.ordering import Ordering, find_ordering, links_of
from probjax.modeling.target import Evaluation, Target, total
from probjax.modeling.terms import Prior
from probjax.program.monomials import Monomials
from probjax.program.running import Run
from probjax.runtime.joining import join, split
from probjax.transforms import assembly
from probjax.transforms.assembly import Assembler, Assembly, Sums
from probjax.transforms.coordinates import Quadratics
from probjax.transforms.curves import Conditional
from probjax.transforms.noncentring import sparse_form
from probjax.transforms.quadratic import Form, Unfit, quadratic_form
from probjax.transforms.rewriting import Blocks, Rerun, block_slots, rewrite

Point = Mapping[str, np.ndarray]  # Unconstrained blocks. Those of the effects are not read.
_Arrays = tuple[Monomials, Pattern, Assembly, Sums]

_VOLUME = ""  # The name of the term that integration leaves. No statement can have it.


@dataclass(frozen=True, eq=False)
class Standardiser:
    """All that the map needs, but for the quadratics.

    Attributes:
        source: The posterior, with its effects in the form whose precision is sparse.
        work: About how much the map adds to `Program.work`.
        is_coupled: Whether the precision has any entry off its diagonal.
    """

    source: Target
    form: Form
    pattern: Pattern
    assembler: Assembler
    work: float
    is_coupled: bool

    @property
    def names(self) -> tuple[str, ...]:
        """The effects' names."""
        return self.form.layout.names

    @property
    def collapses(self) -> bool:
        """Whether the effects can be integrated out, and leave something to sample."""
        return not self.form.curves and self.form.layout.size < self.source.layout.size

    @property
    def is_field(self) -> bool:
        """Whether the effects form a chain, a lattice or a Gaussian process, rather than groups."""
        return bool(self.pattern.band or self.assembler.assembly.dense)

    def given(self, point: Point) -> Conditional:
        """The effects' density on the host, given the other parameters."""
        return Conditional(self.source, self.form, self.pattern.order, point)

    def standardised(self, quadratics: Quadratics) -> Target:
        """The target whose blocks hold z in place of the effects. Its values are as written."""
        sums = jax.tree.leaves(self.assembler.sums(quadratics))
        program = self._standardised.program
        return self._standardised.with_program(
            program.with_bound(program.bound[: -len(sums)] + sums)
        )

    def collapsed(self) -> Target:
        """The marginal posterior of the other parameters."""

        def evaluate(rerun: Rerun, arrays: _Arrays, blocks: Blocks) -> Evaluation:
            # At the mean the density has no slope in the effects, so theirs need not be followed.
            run, factor = self._run(rerun, arrays, blocks, None)
            jacobians = run.read([self.source.program.outputs.log_jacobians[n] for n in self.names])
            volume = self.pattern.size * LOG_ROOT_2PI - factor.log_determinant / 2
            return rerun.evaluation(run, log_likelihoods={_VOLUME: volume + total(jacobians)})

        layout = self.source.layout.without(self.names)
        return rewrite(self.source, evaluate, self._arrays, layout)

    def shares_of_data(self, point: Point, quadratics: Quadratics) -> dict[str, np.ndarray]:
        """The share of each effect's conditional precision that is not from its own prior."""
        given = self.given(point)
        whole = self.form.layout.split(given.precision_diagonal(quadratics))
        return {
            name: 1 - self.form.layout.split(given.own_diagonals[name])[name] / whole[name]
            for name in self.names
            if name in given.own_diagonals
        }

    @functools.cached_property
    def _arrays(self) -> _Arrays:
        return self.form.monomials, self.pattern, self.assembler.assembly, self.assembler.sums({})

    @functools.cached_property
    def _standardised(self) -> Target:
        slots, layout = self.source.program.outputs, self.source.layout
        flat = [name for name in self.names if name not in slots.log_priors]

        def evaluate(rerun: Rerun, arrays: _Arrays, blocks: Blocks) -> Evaluation:
            run, factor = self._run(
                rerun, arrays, blocks, join([blocks[name].ravel() for name in self.names])
            )
            first = self.names[0]
            jacobian = jnp.sum(run[slots.log_jacobians[first]]) - factor.log_determinant / 2
            # No z is to be centred again, nor searched for a direction in which it is improper.
            return rerun.evaluation(
                run,
                priors=dict.fromkeys(self.names, Prior(None, real, None)),
                log_priors=dict.fromkeys(flat, jnp.zeros(())),
                log_jacobians={first: jacobian},
            )

        prior_of = (*layout.prior_of, *((name, (name,)) for name in flat))
        return rewrite(self.source, evaluate, self._arrays, replace(layout, prior_of=prior_of))

    def _run(
        self, rerun: Rerun, arrays: _Arrays, blocks: Blocks, z: Array | None
    ) -> tuple[Run, Factor]:
        monomials, pattern, plan, sums = arrays
        effects: dict[str, Array] = {}
        slots = block_slots(self.source)
        run = rerun.at(blocks, {slots[name]: lambda _, n=name: effects[n] for name in self.names})  # type: ignore[misc]
        vector = assembly.assemble(plan, sums, monomials.evaluate(run.__getitem__, jnp))
        entries, shift, _ = split(vector, [sum(pattern.lengths), pattern.size, 1])
        factor = Precision(pattern, entries).factor(shift)
        u = jax.lax.stop_gradient(factor).mean if z is None else factor.draw(z)
        # Or XLA would work the effects out again wherever the model reads them.
        effects.update(self.form.layout.split(jax.lax.optimization_barrier(u), split))
        return run, factor


def standardiser(target: Target, effects: Sequence[str], most_work: float) -> Standardiser:
    """The map for these effects. Raises `Unfit` if it takes more than that work a gradient."""
    source = sparse_form(target, effects, scales_may_vanish=False)
    form = quadratic_form(source, effects)
    size, owners = form.layout.size, form.layout.owner_of_each
    products = assembly.all_products(form)
    costs = [min(assembly.work_of(product)) for product in products]
    if not products or sum(costs) > most_work:
        read = products[np.argmax(costs)].left.effects if products else np.arange(size)
        effects_read = np.compress(read < size, read)
        raise Unfit([_commonest(owners[effects_read])])
    summands = list(map(assembly.as_summand, products))
    one, other = map(np.concatenate, zip(*(summand.effects() for summand in summands), strict=True))
    inside = np.maximum(one, other) < size
    links = links_of(one[inside], other[inside], size)
    formed = [summand.effects()[0] for summand in summands if summand.pairs is None]
    dense = np.isin(np.arange(size), np.concatenate([[], *formed]))
    ordering = find_ordering(links, owners, dense)
    if sum(costs) + ordering.work > most_work:
        raise Unfit([_costliest(ordering, owners)])
    pattern = Pattern(links, ordering)
    work = sum(costs) + ordering.work
    return Standardiser(source, form, pattern, Assembler(summands, pattern), work, links.nnz > 0)


def first_quadratics(standardiser: Standardiser, point: Point) -> Quadratics:
    """The quadratics for warm-up to start with.

    Raises:
        Unfit: If a curve is not concave.
        Singular: If the effects have no mode.
    """
    given, owners = standardiser.given(point), standardiser.form.layout.owner_of_each
    for name, curve in standardiser.form.curves.items():
        if not given.is_concave(name):
            read = np.compress(curve.rows.effects < len(owners), curve.rows.effects)
            raise Unfit(owners[read].tolist() or owners.tolist())
    return given.fit()


def _costliest(ordering: Ordering, owners: np.ndarray) -> str:
    """The effect with the most rows in the band and the border."""
    rows = np.concatenate([ordering.band, ordering.border])
    return _commonest(owners[rows] if len(rows) else owners)


def _commonest(owners: np.ndarray) -> str:
    names, counts = np.unique(owners, return_counts=True)
    return str(names[np.argmax(counts)])
