"""Train a network by maximum likelihood, in shuffled mini-batches."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from probjax.nn.checkpoints import RECIPE, Checkpoint, Run, recipe
from probjax.nn.likelihoods import Likelihood
from probjax.nn.task import Task
from probjax.nn.trained import Trained, history_table
from probjax.optimize import minibatch
from probjax.runtime.devices import find_place, running_on
from probjax.runtime.errors import require_count
from probjax.runtime.problems import Problem, warn_of
from probjax.runtime.progress import progress_bar
from probjax.runtime.storage import PathLike


def train(
    network: Any,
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
) -> Trained:
    """Minimise the mean of `-log_prob(y)`, plus `weight_decay` times the sum of squared weights.

    `network` is any callable pytree. `likelihood` is "categorical", "bernoulli", "normal" or a
    function from a batch of outputs to a distribution. `optimizer` is any of optax's; Adam at 0.001
    by default. `validation` is `(X, y)` or a share of the rows to hold out. With `patience`,
    training stops that many epochs after the lowest validation loss, and returns that epoch.
    Repeating a call with the same `checkpoint` file resumes it, also with more `epochs`.
    `device` is "cpu", "gpu", a JAX device, or several (a list, or "all") to share each batch among.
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

    with running_on(place := find_place(device, work)):
        task = Task(network, X, y, likelihood, validation, seed)
        run = Run(minibatch.begin(task.weights, optimizer), [], 0, task.weights)
        file = None
        if checkpoint is not None:
            batch = tuple(column[:batch_size] for column in task.training)
            step = minibatch.stage_step(task.loss, penalty, optimizer, run.latest, batch)
            job = {
                "data": (task.training, task.validation),
                "starting weights": task.weights,
                "settings": (batch_size, str(seed)),
                RECIPE: recipe(step),
            }
            file = Checkpoint(checkpoint, job)
            run = file.resume(run)
            if run.latest.number > epochs:
                raise ValueError(f"The checkpoint is past epoch {epochs}, at {run.latest.number}.")
        rows = len(task.training[0])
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
            )
            run, problems = _follow(path, run, task.validator(), epochs, patience, file, bar)
        stop_early = patience is not None and run.best_number > 0
        weights = run.best_weights if stop_early else run.latest.params
        names = run.scores[0] if run.scores else ["loss"]
        trained = Trained(
            network=task.network(weights),
            likelihood=task.likelihood,
            history=history_table({name: [row[name] for row in run.scores] for name in names}),
            epoch=run.best_number if stop_early else len(run.scores),
            problems=problems,
            labels=task.labels,
            columns=task.columns,
            _scalar=task.training[1].ndim == 1,
            scale=task.scale(weights),
            device=str(place),
        )
    warn_of(problems)
    return trained


def _follow(
    path: Iterator[minibatch.Epoch],
    run: Run,
    validate: Callable[[Any], dict[str, float]],
    epochs: int,
    patience: int | None,
    file: Checkpoint | None,
    bar: Any,
) -> tuple[Run, tuple[Problem, ...]]:
    """Take epochs from `path` until there is a reason to stop."""
    problems: tuple[Problem, ...] = ()
    try:
        while len(run.scores) < min(epochs, run.best_number + (patience or epochs)):
            epoch = next(path)
            if epoch.failed_step is not None:
                return run._replace(latest=epoch), (_not_finite(epoch),)
            scores = {"loss": epoch.loss, **validate(epoch.params)}
            lowest = run.scores[run.best_number - 1] if run.best_number else {}
            better = scores.get("validation_loss", np.nan) < lowest.get("validation_loss", np.inf)
            best = (epoch.number, epoch.params) if better else (run.best_number, run.best_weights)
            run = Run(epoch, [*run.scores, scores], *best)
            bar.set_postfix({"epoch": epoch.number, **scores}, refresh=False)
            if file:
                file.write(run)
    except KeyboardInterrupt:
        if not run.scores:
            raise
        message = f"Training was interrupted after {len(run.scores)} of {epochs} epochs."
        problems = (Problem("interrupted", (), message),)
    if file:
        file.write(run, last=True)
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
