"""Train a network by maximum likelihood, in shuffled mini-batches."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import jax
import numpy as np
from jax.typing import DTypeLike

from probjax.modeling.networks import Network, only_weights, split_weights
from probjax.nn import checkpoints
from probjax.nn.checkpoints import Best, Run
from probjax.nn.likelihoods import Likelihood, warn_of_squashed_outputs
from probjax.nn.local_rows import Part
from probjax.nn.precision import in_type, narrowed
from probjax.nn.task import Fitted, Task, Validation
from probjax.nn.trained import Trained, history_table, typical_rows
from probjax.optimize import minibatch
from probjax.runtime.arrays import UserArray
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

if TYPE_CHECKING:
    import optax

_LEARNING_RATE = 1e-3  # Of the default optimiser.
_TREE_FAULTS = (TypeError, ValueError, AttributeError)  # From a mask that does not fit the weights.


class _Options(NamedTuple):
    """The numbers given to `train`, once they are checked."""

    epochs: int
    batch_size: int
    weight_decay: float
    patience: int | None
    seed: int


@placed
def train(
    network: Network,
    X: UserArray,
    y: UserArray,
    *,
    likelihood: Likelihood = "categorical",
    optimizer: "optax.GradientTransformation | None" = None,
    epochs: int = 10,
    batch_size: int = 64,
    validation: Validation = None,
    weight_decay: float = 0.0,
    patience: int | None = None,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    device: str | jax.Device | Sequence[str | jax.Device] | None = None,
    progress: bool | None = None,
    dtype: DTypeLike | None = None,
    local_rows: bool = False,
) -> Trained:
    """Train a network by maximum likelihood, in shuffled mini-batches.

    It minimises the mean over the rows of minus the log likelihood, plus `weight_decay` times the
    sum of the squared weights. The network that you pass is not changed.

    Args:
        network: Any callable pytree, such as `pj.nn.mlp(...)` or an Equinox module. Its
            floating-point arrays are the weights.
        X: The features, with a row for each case: an array, a table or a dict of columns. They are
            not standardised.
        y: The responses, with a row for each case. Classes are codes from 0, text or categories.
        likelihood: How the outputs give the distribution of `y`. "categorical" takes a logit for
            each class, "bernoulli" takes the log odds, and "normal" takes the mean. Or give a
            function from a batch of outputs to a distribution.
        optimizer: Any optax optimiser; by default Adam with a learning rate of 0.001. It sees the
            network's own tree, with None for each leaf that is not a weight.
        epochs: How many passes to make through the rows.
        batch_size: How many rows each step takes.
        validation: Rows to score after each epoch: a pair `(X, y)`, or a share of the rows to hold
            out, such as 0.2.
        weight_decay: The multiplier of the penalty. Biases and other vectors are not penalised.
        patience: Stop this many epochs after the lowest validation loss, and return the weights
            that gave it. By default all the epochs run, and the last is returned.
        seed: Fixes the order of the rows, the rows held out and the dropout masks.
        checkpoint: A file to keep progress in. Repeating the call resumes from it, also with more
            `epochs`.
        device: "cpu", "gpu", a JAX device, or several (a list, or "all") to share each batch. By
            default a large job goes to a GPU, if there is one.
        progress: Whether to show a bar. By default one appears after two seconds.
        dtype: The type to train all the weights in, such as "float64". By default each keeps its
            own, except that another library's float64 JAX arrays become float32.
        local_rows: Whether each of several processes has loaded only its own rows, of any
            `validation` pair too. It goes with `device="all"`.

    Returns:
        The trained network, with `predict`, `classify` and the `history` of its losses.

    Raises:
        DataError: If a value is missing, or a response is one that the likelihood cannot give.
        ShapeError: If the shapes of `X`, `y` and the network do not fit together.
        ModelError: If `network` is not a callable pytree with weights.
        ValueError: If a setting is out of range, or the checkpoint is of another run.

    Warns:
        InferenceWarning: If the loss stops being finite, training is interrupted, or the checkpoint
            cannot be written. The result's `problems` say the same. Also if the network
            ends in a softmax or a sigmoid that the likelihood would apply again.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(64, 2))
        >>> y = np.where(X[:, 0] > 0, "right", "left")
        >>> trained = pj.nn.train(pj.nn.mlp(2, [], 2), X, y)
        >>> trained.history.shape  # The loss in each of 10 epochs.
        (10, 1)
        >>> trained.predict(X[:5]).p.shape
        (5, 2)
    """
    import optax

    options = _Options(
        epochs=require_count(epochs, "epochs"),
        batch_size=require_count(batch_size, "batch_size"),
        weight_decay=float(weight_decay),
        patience=None if patience is None else require_count(patience, "patience"),
        seed=require_count(seed, "seed", 0),
    )
    if patience is not None and validation is None:
        raise ValueError("patience needs validation: a pair (X, y), or a share such as 0.2.")
    if not 0 <= options.weight_decay < math.inf:
        raise ValueError(f"weight_decay must be 0 or more, not {weight_decay}.")
    optimizer = optax.adam(_LEARNING_RATE) if optimizer is None else optimizer
    split_weights(network)  # Refuses what is not a network.

    place = settle_place(lambda: options.batch_size * sum(map(np.size, jax.tree.leaves(network))))
    choices = (options._replace(seed=0), local_rows, validation is None)
    require_same_call(place, {"seed": options.seed, "options": choices})
    part = Part.among(place, y, likelihood) if local_rows else Part()

    def task_of(network: Network) -> Task:
        return Task(network, X, y, likelihood, validation, options.seed, part)

    with together(place):
        file = checkpoints.open_checkpoint(checkpoint)
        task, first = _begin(_task_in_precision(task_of, network, dtype, file), optimizer)
    require_same_file(place, file)
    warn_of_squashed_outputs(network, task.likelihood)
    job = _Job.of(task, optimizer, options, place, local_rows)
    run = job.resume(file, Run(first, [], Best(0, task.weights, task.layer_state)))
    run, problems = job.run(run, file, progress)
    trained = job.result(run, (*problems, *file.problems), place)
    warn_of(trained.problems)
    return trained


class _Job(NamedTuple):
    """A task with its optimiser and its options.

    Attributes:
        data: What a checkpoint knows the rows by: the rows themselves, or each process's digest.
        shares: Under `local_rows`, how the processes share the training rows. Otherwise None.
    """

    task: Task
    optimizer: "optax.GradientTransformation"
    options: _Options
    data: object
    shares: Shares | None

    @classmethod
    def of(
        cls,
        task: Task,
        optimizer: "optax.GradientTransformation",
        options: _Options,
        place: Place,
        local_rows: bool,
    ) -> Self:
        """Under `local_rows`, this joins the task's rows with those of the other processes."""
        if not local_rows:
            return cls(task, optimizer, options, (task.training, task.validation), None)
        X, y = (own.astype(common_type(place, own), copy=False) for own in task.training)
        task = task.with_training((X, y))
        digests = _digests_of_all(task, place)
        return cls(task, optimizer, options, digests, Shares.among(place, len(X)))

    @property
    def rows(self) -> int:
        """How many training rows there are, in all the processes."""
        return sum(self.shares.counts) if self.shares else len(self.task.training[0])

    def penalty(self, weights: Network) -> jax.Array | float:
        decay = self.options.weight_decay
        return decay * self.task.squared_weights(weights) if decay else 0.0

    def resume(self, file: Checkpoint, fresh: Run) -> Run:
        """The run that the checkpoint holds, or `fresh` if there is none."""
        if file.path is None:
            return fresh
        task, options = self.task, self.options
        batch = minibatch.first_batch(task.training, min(options.batch_size, self.rows))
        step = minibatch.stage_step(task.loss, self.penalty, self.optimizer, fresh.latest, batch)
        parts = {
            "data": self.data,
            "starting weights": (task.weights, task.layer_state),
            "settings": (options.batch_size, str(options.seed)),
            # A learning rate is among the constants, or in the state, as a key is.
            checkpoints.STEP: (step.digest, step.constants, fresh.latest.optimizer_state),
        }
        run = checkpoints.resume(file, parts, fresh)
        if (reached := run.latest.number) > options.epochs:
            raise ValueError(f"The checkpoint is past epoch {options.epochs}, at {reached}.")
        return run

    def run(
        self, start: Run, file: Checkpoint, progress: bool | None
    ) -> tuple[Run, tuple[Problem, ...]]:
        """Train on from `start`. Returns the run, and any problem that stopped it."""
        left = self.options.epochs - start.latest.number
        with progress_bar(self.rows * left, "Training", progress) as bar:
            path = minibatch.descend(
                self.task.loss,
                start.latest,
                self.task.training,
                optimizer=self.optimizer,
                batch_size=self.options.batch_size,
                seed=self.options.seed,
                penalty=self.penalty,
                advance=bar.update,
                shares=self.shares,
            )
            return _follow(path, start, self.task.validator(), self.options, file, bar)

    def result(self, run: Run, problems: tuple[Problem, ...], place: Place) -> Trained:
        """The network of the last epoch or, with `patience`, of the best."""
        task = self.task
        last = Best(len(run.scores), run.latest.params, run.latest.loss_state)
        chosen = run.best if self.options.patience is not None and run.best.number > 0 else last
        fitted = chosen.weights, chosen.layer_state
        names = run.scores[0] if run.scores else ["loss"]
        return Trained(
            network=task.network(fitted),
            likelihood=task.likelihood,
            history=history_table({name: [row[name] for row in run.scores] for name in names}),
            epoch=chosen.number,
            problems=problems,
            labels=task.labels,
            columns=task.columns,
            _scalar=task.training[1].ndim == 1,
            scale=task.scale(fitted),
            device=str(place),
            _response_columns=task.response_columns,
            _row_shape=task.training[0].shape[1:],
            _test_rows=typical_rows(task.training[0]),
        )


def _digests_of_all(task: Task, place: Place) -> list[str]:
    """Each process's digest of its rows. Raises if two hold the same rows, or other columns."""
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


def _task_in_precision(
    task_of: Callable[[Network], Task], network: Network, dtype: DTypeLike | None, file: Checkpoint
) -> Task:
    """The task in `dtype`. By default it is in float32, if the network's own code allows that."""
    if dtype is not None:
        return task_of(in_type(network, dtype))
    if checkpoints.narrows(file):
        # If the types were not the cause, the last line raises the same error.
        with contextlib.suppress(TypeError, ShapeError):
            return task_of(narrowed(network))
    return task_of(network)


def _begin(task: Task, optimizer: "optax.GradientTransformation") -> tuple[Task, minibatch.Epoch]:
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
    options: _Options,
    file: Checkpoint,
    bar: ProgressBar,
) -> tuple[Run, tuple[Problem, ...]]:
    """Take epochs from `path` until there is a reason to stop."""
    epochs, patience = options.epochs, options.patience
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
        "are valid for any output: a scale or a rate must be positive. An Embedding's codes "
        "must run from 0."
    )
    message = (
        f"The loss or its gradient was not finite at step {epoch.failed_step} (epoch "
        f"{epoch.number}), so training stopped and kept the last good weights. {cure}"
    )
    return Problem("not_finite", (), message)
