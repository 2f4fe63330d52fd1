"""Train a network by maximum likelihood, in shuffled mini-batches."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from probjax.modeling.networks import Network, only_weights, split_weights
from probjax.nn import checkpoints
from probjax.nn.checkpoints import Best, Run
from probjax.nn.likelihoods import Likelihood
from probjax.nn.pooling import Part
from probjax.nn.precision import in_type, narrowed
from probjax.nn.task import Fitted, Task
from probjax.nn.trained import Trained, history_table
from probjax.optimize import minibatch
from probjax.runtime.checkpoint import Checkpoint
from probjax.runtime.cluster import (
    Shares,
    common_type,
    differing,
    distinct_digests,
    require_same_call,
    require_same_file,
    together,
)
from probjax.runtime.devices import Place
from probjax.runtime.errors import DataError, ShapeError, list_some, require_count
from probjax.runtime.placement import placed, settle_place
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.progress import ProgressBar, progress_bar
from probjax.runtime.storage import PathLike

_TREE_FAULTS = (TypeError, ValueError, AttributeError)


@placed
def train(
    network: Network,
    X: Any,
    y: Any,
    *,
    likelihood: Likelihood = "categorical",
    optimizer: Any = None,
    epochs: int = 10,
    batch_size: int = 64,
    validation: Any = None,
    weight_decay: float = 0.0,
    patience: int | None = None,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    device: Any = None,
    progress: bool | None = None,
    dtype: DTypeLike | None = None,
    local_rows: bool = False,
) -> Trained:
    """Minimise the mean of `-log_prob(y)`, plus `weight_decay` times the sum of squared weights.

    Args:
        network: Any callable pytree, such as `pj.nn.mlp(...)` or an Equinox module.
        X: The features, with a row for each case: an array, a table or a dict of columns.
        y: The responses. Classes are codes from 0, text or categories.
        likelihood: "categorical", "bernoulli", "normal", or a function from a batch of outputs
            to a distribution.
        optimizer: Any of optax's; by default Adam at 0.001. It sees the network's own tree, with
            None for each leaf that is not a weight.
        epochs: How many passes to make through the rows.
        batch_size: How many rows each step takes.
        validation: `(X, y)`, or a share of the rows to hold out.
        weight_decay: The penalty's multiplier. Biases and other vectors are exempt.
        patience: Stop this many epochs after the lowest validation loss, and return that epoch.
        seed: Fixes the rows' order, the rows held out and the dropout masks.
        checkpoint: A file to keep progress in. Repeating the call resumes from it, also with
            more `epochs`.
        device: "cpu", "gpu", a JAX device, or several (a list, or "all") to share each batch.
        progress: Whether to show a bar; by default, once training has taken two seconds.
        dtype: The type to train all the weights in, such as "float64". By default each keeps its
            own, except that another library's float64 JAX arrays become float32.
        local_rows: Whether each of several processes has loaded only its own rows, of any
            `validation` pair too. It goes with `device="all"`.

    Returns:
        The trained network, with its learning curves and any `problems`.
    """
    import optax

    epochs, batch_size = require_count(epochs, "epochs"), require_count(batch_size, "batch_size")
    seed = require_count(seed, "seed", 0)
    if patience is not None and require_count(patience, "patience") and validation is None:
        raise ValueError("patience needs validation: a pair (X, y), or a share such as 0.2.")
    if not 0 <= (weight_decay := float(weight_decay)) < math.inf:
        raise ValueError(f"weight_decay must be 0 or more, not {weight_decay}.")
    optimizer = optax.adam(1e-3) if optimizer is None else optimizer

    def penalty(weights: Any) -> Any:
        return weight_decay and weight_decay * task.squared_weights(weights)

    def work() -> float:
        return batch_size * sum(map(np.size, jax.tree.leaves(network)))

    def task_of(network: Network) -> Task:
        return Task(network, X, y, likelihood, validation, seed, part)

    split_weights(network)  # Refuses what is not a network.
    place = settle_place(work)
    choices = (epochs, batch_size, weight_decay, patience, local_rows, validation is None)
    require_same_call(place, {"seed": seed, "options": choices})
    part = Part.among(place, y, likelihood) if local_rows else Part()
    with together(place):
        file = checkpoints.open_checkpoint(checkpoint)
        if dtype is not None:
            task = task_of(in_type(network, dtype))
        elif checkpoints.narrows(file):
            task = _narrowed_task(task_of, network)
        else:
            task = task_of(network)
        task, first = _begin(task, optimizer)
    require_same_file(place, file)
    data: object = (task.training, task.validation)
    rows, shares = len(task.training[0]), None
    if local_rows:
        X, y = (own.astype(common_type(place, own), copy=False) for own in task.training)
        task = task.with_training((X, y))
        data, shares = _digests_of_all(task, place), Shares.among(place, rows)
        rows = sum(shares.counts)
    run = Run(first, [], Best(0, task.weights, task.layer_state))
    if checkpoint is not None:
        batch = minibatch.first_batch(task.training, min(batch_size, rows))
        step = minibatch.stage_step(task.loss, penalty, optimizer, run.latest, batch)
        job = {
            "data": data,
            "starting weights": (task.weights, task.layer_state),
            "settings": (batch_size, str(seed)),
            # A learning rate is among the constants, or in the state, as a key is.
            checkpoints.STEP: (step.digest, step.constants, run.latest.optimizer_state),
        }
        run = checkpoints.resume(file, job, run)
        if run.latest.number > epochs:
            raise ValueError(f"The checkpoint is past epoch {epochs}, at {run.latest.number}.")
    with progress_bar(rows * (epochs - run.latest.number), "Training", progress) as bar:
        path = minibatch.descend(
            task.loss,
            run.latest,
            task.training,
            optimizer=optimizer,
            batch_size=batch_size,
            seed=seed,
            penalty=penalty,
            advance=bar.update,
            shares=shares,
        )
        run, problems = _follow(path, run, task.validator(), epochs, patience, file, bar)
    last = Best(len(run.scores), run.latest.params, run.latest.loss_state)
    chosen = run.best if patience is not None and run.best.number > 0 else last
    fitted = chosen.weights, chosen.layer_state
    names = run.scores[0] if run.scores else ["loss"]
    trained = Trained(
        network=task.network(fitted),
        likelihood=task.likelihood,
        history=history_table({name: [row[name] for row in run.scores] for name in names}),
        epoch=chosen.number,
        problems=(*problems, *file.problems),
        labels=task.labels,
        columns=task.columns,
        _scalar=task.training[1].ndim == 1,
        scale=task.scale(fitted),
        device=str(place),
        _response_columns=task.response_columns,
    )
    warn_of(trained.problems)
    return trained


def _digests_of_all(task: Task, place: Place) -> list[str]:
    """Those of each process's rows. Raises unless they are other rows of the same kind."""
    X, y = task.training
    kinds = {
        "X": (task.columns, X.shape[1:]),
        "y": (task.response_columns, y.shape[1:]),
    }
    if names := differing(place, kinds):
        raise DataError(
            f"The processes differ in the columns, or the shape of a row, of "
            f"{list_some(names)}. Give each the same, in the same order."
        )
    rows = (task.training, task.validation)
    return distinct_digests(place, rows, "X and y", "leave local_rows out")


def _narrowed_task(task_of: Callable[[Network], Task], network: Network) -> Task:
    """In float32, unless the network's own code has float64 values that its weights must match."""
    try:
        return task_of(narrowed(network))
    except (TypeError, ShapeError):
        pass  # If the types were not the cause, the next line raises the same error.
    return task_of(network)


def _begin(task: Task, optimizer: Any) -> tuple[Task, minibatch.Epoch]:
    """The task in the form that the optimiser takes, and the state before the first epoch."""
    try:
        return task, minibatch.begin(task.weights, optimizer, task.layer_state)
    except _TREE_FAULTS as error:
        # A mask may be shaped like a trained module's wrapper, or written for the flat list that
        # the first release gave optax.
        for weights in (only_weights(task.layer), jax.tree.leaves(task.weights)):
            with contextlib.suppress(*_TREE_FAULTS):
                first = minibatch.begin(weights, optimizer, task.layer_state)
                return task.with_weights(weights), first
        error.add_note(
            "The optimizer was given the network's own tree, with None for each leaf that is not a "
            "weight. Masks and labels must be trees of that form, or functions that make them. "
            "optax.partition calls labels held in an Equinox module: give it `lambda _: labels`."
        )
        raise


def _follow(
    path: Iterator[minibatch.Epoch],
    run: Run,
    validate: Callable[[Fitted], dict[str, float]],
    epochs: int,
    patience: int | None,
    file: Checkpoint,
    bar: ProgressBar,
) -> tuple[Run, tuple[Problem, ...]]:
    """Take epochs from `path` until there is a reason to stop."""
    problems: tuple[Problem, ...] = ()
    try:
        while len(run.scores) < min(epochs, run.best.number + (patience or epochs)):
            epoch = next(path)
            if epoch.failed_step is not None:
                return run._replace(latest=epoch), (_not_finite(epoch),)
            scores = {"loss": epoch.loss, **validate((epoch.params, epoch.loss_state))}
            lowest = run.scores[run.best.number - 1] if run.best.number else {}
            better = scores.get("validation_loss", np.nan) < lowest.get("validation_loss", np.inf)
            best = Best(epoch.number, epoch.params, epoch.loss_state) if better else run.best
            run = Run(epoch, [*run.scores, scores], best)
            bar.set_postfix({"epoch": epoch.number, **scores}, refresh=False)
            if file.due or epoch.number == 1:
                checkpoints.write(file, run)
    except KeyboardInterrupt:
        if not run.scores:
            raise
        message = f"Training was interrupted after {len(run.scores)} of {epochs} epochs."
        problems = (Problem("interrupted", (), message),)
    checkpoints.write(file, run)
    return run, problems


def _not_finite(epoch: minibatch.Epoch) -> Problem:
    cure = (
        "Lower the learning rate, clip the gradients (optax.clip_by_global_norm) or standardise "
        "the data."
        if epoch.failed_step != 1
        else "Nothing was learnt. Standardise the data, and check that the likelihood's arguments "
        "are valid for any output: a scale or a rate must be positive."
    )
    message = (
        f"The loss or its gradient was not finite at step {epoch.failed_step} (epoch "
        f"{epoch.number}), so training stopped and kept the last good weights. {cure}"
    )
    return Problem("not_finite", (), message)
