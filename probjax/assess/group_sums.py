"""Sum out the discrete unknowns that belong to one group, so that they are left out with it."""

import numpy as np

from probjax.assess.grouping import NO_GROUP, Grouping
from probjax.modeling.target import Target
from probjax.transforms.summing.plan import Plan, plan_sums
from probjax.transforms.summing.summed import continuous_priors, likelihoods_left
from probjax.transforms.summing.units import rows_in_sums, sum_numbers


def sums_within_groups(target: Target, grouping: Grouping) -> tuple[Plan, Grouping]:
    """A plan none of whose sums spans groups, and the groups of the summed target's terms.

    The other unknowns keep their draws. So do those that continuous parameters' priors read, since
    those parameters may have to be integrated over their priors.
    """
    held: set[str] = set()
    while True:
        plan = plan_sums(target, held=held)
        least, greatest = _groups_of_sums(target, plan, grouping)
        numbers = sum_numbers(plan)
        roots = {factor.source for factor in plan.results if isinstance(factor.source, str)}
        unfit = {
            name
            for name in roots
            if np.any(least[numbers[name]] < greatest[numbers[name]])
            or continuous_priors(target, plan, name)
        }
        if not unfit:
            break
        held |= unfit
    codes = grouping.codes | {name: greatest[numbers[name]] for name in roots}
    left = likelihoods_left(target, plan)
    return plan, grouping._replace(codes={name: codes[name] for name in left if name in codes})


def _groups_of_sums(target: Target, plan: Plan, grouping: Grouping) -> np.ndarray:
    """The least and the greatest group among each sum's rows. `NO_GROUP` counts as one."""
    count = sum(map(len, sum_numbers(plan).values()))
    ends = np.repeat([[len(grouping.labels)], [NO_GROUP]], count, axis=1)
    for name, (rows, sums) in rows_in_sums(target, plan).items():
        codes = grouping.codes[name][rows] if name in grouping.codes else NO_GROUP
        np.minimum.at(ends[0], sums, codes)
        np.maximum.at(ends[1], sums, codes)
    return ends
