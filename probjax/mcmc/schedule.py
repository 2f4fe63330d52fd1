"""The windows of warm-up: how many draws each has, and how fast the step adapts in it.

Stan's schedule is fixed, at 1,000 draws. These windows are far shorter, since a metric that is
learnt from gradients too needs few draws. One is repeated until the chains have settled in it.
"""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from probjax.mcmc.kernels.refinement import MOST_HALVINGS
from probjax.mcmc.metric import LARGEST_DENSE
from probjax.mcmc.sampler import Sampler
from probjax.mcmc.settings import HMC, Method
from probjax.mcmc.state import USUAL_CHAINS, Block, SamplerState
from probjax.transforms.choice import MOST_FOR_A_METRIC


class Stage(NamedTuple):
    draws: int  # For each chain, if there are four or more.
    depth: int  # Of the deepest tree: long trajectories are wasted on a poor metric.


STAGES = (Stage(6, 3), Stage(6, 4), Stage(8, 5), Stage(15, 6), Stage(30, 7), Stage(70, 10))
SEARCHING_STAGES = 3  # In this many stages the step may halve or double at every draw.
IMPROPER_DEPTH = 3  # Where there is no posterior, no trajectory would ever turn.
# Scouts set out after this stage, when the metric is known but much can still be undone.
MODE_SEARCH = 3
EXPLORING = (2, 3, 4)  # The stages that a chain goes through to weigh a mode,
_EXPLORING_DEPTH = 5  # with trees no deeper than this.
_SCOUTING = Stage(8, 3)
_TRIAL_DRAWS = 40
_MOST_EXTRA_DEPTH = 4  # Repeats of a window deepen its trees by up to this.

# With fewer than the usual chains, windows lengthen by this power of the shortfall. It is under 1,
# since a longer chain also has longer to settle.
_FEW_CHAINS_POWER = 0.75
_WALK_DRAWS = 8  # A random walk needs this many draws, and two a coordinate, for one of NUTS.
_DRAWS_A_DIRECTION = 2  # Over all chains, to learn a dense metric from.
_STEP_DRAWS = 25  # The last window, which tunes the step alone.
_STEP_SHARE = 1 / 6  # Of a given total, kept for that window.
_SHORTEST_WINDOW = 5
_POOLED_ROUNDS = 10
_POOLED_DRAWS = 4  # A round.
_BURN_IN = 1000  # When there is nothing to tune.

# Robbins and Monro's gains are _GAIN / (t + delay)^_DECAY, for draw t of a window.
_GAIN = 1.5
_DECAY = 0.6
_SEARCHING_DELAY = 1
_SETTLED_DELAY = 6


class Window(NamedTuple):
    """The arguments of one `Sampler.run`, and what is `learnt` from its draws."""

    learnt: Literal["metric", "step", "shared step", "nothing"]
    draws: int
    most_steps: int
    gain: np.ndarray | float = 0.0
    boost: float = 0.0


def run_window(sampler: Sampler, state: SamplerState, window: Window) -> tuple[SamplerState, Block]:
    """`Sampler.run`, with a window's arguments."""
    limited = replace(state, most_steps=window.most_steps)
    return sampler.run(limited, window.draws, window.gain, window.boost)


def metric_window(sampler: Sampler, stage: int, draws: int, depth: int) -> Window:
    """A window of this stage, whose trees are at most so deep."""
    gain, boost = _step_search(sampler, draws, searching=stage < SEARCHING_STAGES)
    return Window("metric", draws, _most_steps(sampler, 2**depth - 1), gain, boost)


def scout_window(sampler: Sampler) -> Window:
    """One round of the search for further modes."""
    draws = _scaled(sampler, USUAL_CHAINS, _SCOUTING.draws)
    return metric_window(sampler, 0, draws, _SCOUTING.depth)


def exploring_window(sampler: Sampler, state: SamplerState, stage: int) -> Window:
    """A window of the chain that weighs a mode."""
    return metric_window(sampler, stage, stage_draws(sampler, state, stage), _EXPLORING_DEPTH)


def review_window(sampler: Sampler, state: SamplerState) -> Window:
    """A few draws after the last that is kept, to show where each chain is."""
    draws = _scaled(sampler, state.chains, STAGES[MODE_SEARCH].draws)
    return Window("nothing", draws, state.most_steps)


def trial_window(sampler: Sampler, state: SamplerState) -> Window:
    """The draws in which a chain that is put in a mode has the chance to leave it."""
    return Window("nothing", _scaled(sampler, USUAL_CHAINS, _TRIAL_DRAWS), state.most_steps)


def stage_depth(stage: int, repeats: int) -> int:
    """Chains that are slow to settle get longer trajectories."""
    return STAGES[stage].depth + min(repeats // 2, _MOST_EXTRA_DEPTH)


def stage_draws(sampler: Sampler, state: SamplerState, stage: int) -> int:
    """The length of a window of this stage, when there is no limit to warm-up."""
    draws = _scaled(sampler, state.chains, STAGES[stage].draws)
    dense = sampler.size <= MOST_FOR_A_METRIC or state.metric.kind != "diagonal"
    if (dense or sampler.method.metric == "dense") and stage > 0:
        needed = _DRAWS_A_DIRECTION * min(sampler.size, LARGEST_DENSE)
        return max(draws, math.ceil(needed / state.chains))
    return draws


def fitted_draws(draws: int, stage: int, spent: int, total: int) -> int:
    """A window's length, cut or stretched to fit a given total; 0 if no room is left.

    As in Stan, a window takes in what would be too short for the next.
    """
    room = total - math.ceil(total * _STEP_SHARE) - spent
    if room < _SHORTEST_WINDOW:
        return 0
    last = stage == len(STAGES) - 1
    return room if room < 2 * draws or (last and room > 3 * draws) else draws


def step_windows(
    sampler: Sampler, chains: int, draws: int | None, most_steps: int, searching: bool
) -> tuple[Window, ...]:
    """The end of warm-up, in which each chain tunes its own step; None for the usual length."""
    draws = _scaled(sampler, chains, _STEP_DRAWS) if draws is None else draws
    gain, boost = _step_search(sampler, draws, searching)
    return (Window("step", draws, _most_steps(sampler, most_steps), gain, boost),) if draws else ()


def shared_step_windows(sampler: Sampler, draws: int | None, most_steps: int) -> tuple[Window, ...]:
    """The same for many chains, which share one step and change it between short rounds."""
    draws = _POOLED_ROUNDS * _POOLED_DRAWS if draws is None else draws
    rounds = np.array_split(range(draws), np.clip(draws // (_POOLED_DRAWS - 1), 1, _POOLED_ROUNDS))
    most_steps = _most_steps(sampler, most_steps)
    return tuple(Window("shared step", len(part), most_steps) for part in rounds if len(part))


def burn_in(sampler: Sampler, total: int | None) -> tuple[Window, ...]:
    """The whole warm-up of a method whose step is given."""
    draws = _BURN_IN if total is None else total
    return (Window("nothing", draws, sampler.method.most_steps),) if draws else ()


def most_halvings(method: Method) -> int:
    """Steps are split unless the user has fixed their size or their number."""
    fixed = method.step is not None or (isinstance(method, HMC) and method.steps)
    return 0 if fixed else MOST_HALVINGS


def _scaled(sampler: Sampler, chains: int, draws: int) -> int:
    """Fewer chains, or a random walk's small moves, need more draws to learn as much."""
    walk = (
        1
        if sampler.method._kernel.needs_gradient
        else _WALK_DRAWS + 2 * min(sampler.size, MOST_FOR_A_METRIC)
    )
    return math.ceil(draws * walk * max(1, (USUAL_CHAINS / chains) ** _FEW_CHAINS_POWER))


def _step_search(sampler: Sampler, draws: int, searching: bool) -> tuple[np.ndarray, float]:
    """The gains and boost of a stochastic approximation, from the step that the last one left."""
    delay = _SEARCHING_DELAY if searching else _SETTLED_DELAY
    doubles = searching and sampler.method._kernel.needs_gradient
    return _GAIN * (np.arange(draws) + delay) ** -_DECAY, math.log(2) * doubles


def _most_steps(sampler: Sampler, most: int) -> int:
    """HMC with a given number of steps takes that many in warm-up too."""
    return (isinstance(sampler.method, HMC) and sampler.method.steps) or most
