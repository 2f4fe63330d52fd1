"""`pj.sample`: from a model to checked draws."""

from collections.abc import Sequence
from dataclasses import replace

import jax

from probjax.mcmc.checkpoint import open_journal
from probjax.mcmc.driver import run_chains
from probjax.mcmc.job import prepare_job
from probjax.mcmc.options import Options, Start
from probjax.mcmc.result import as_posterior
from probjax.mcmc.settings import Method
from probjax.modeling.local_rows import LocalRows
from probjax.modeling.model import Model
from probjax.results.posterior import Posterior
from probjax.runtime.cluster import require_same_call
from probjax.runtime.devices import current_place
from probjax.runtime.placement import placed
from probjax.runtime.problems import warn_of
from probjax.runtime.storage import PathLike
from probjax.transforms.pooling import naming_faulty_rows, of_all_processes, pool_rows
from probjax.transforms.summing.undefined import naming_undefined_values


@placed
def sample(
    model: Model,
    *,
    draws: int = 1000,
    chains: int | None = None,
    warmup: int | None = None,
    method: str | Method = "nuts",
    seed: int = 0,
    start: Start | Sequence[Start] | None = None,
    until_ess: float | None = None,
    thin: int = 1,
    keep: str | Sequence[str] | None = None,
    checkpoint: PathLike | None = None,
    device: str | jax.Device | Sequence[str | jax.Device] | None = None,
    progress: bool | None = None,
    auto_center: bool = True,
    vectorize: bool | None = None,
    shard: str = "chains",
    local_rows: LocalRows = False,
) -> Posterior:
    """Draw from a model's posterior by Markov chain Monte Carlo, and check the draws.

    By default four chains of the No-U-Turn sampler run in parallel. Warm-up tunes the sampler, and
    its draws are not kept. The stored draws are checked for poor mixing, too few effective draws,
    divergences, separate modes and an improper posterior.

    Discrete unknowns are summed out where that is possible, and then drawn given the rest. Any
    others take a Gibbs step before each step of `method`.

    Args:
        model: The model, with its data.
        draws: How many draws to store from each chain, after warm-up and thinning.
        chains: How many chains to run. By default 4, or one for each entry of a list in `start`.
        warmup: How many draws each chain spends on tuning. By default warm-up goes on until the
            chains have settled, which takes 160 draws for an easy posterior.
        method: `"nuts"`, `"hmc"` or `"metropolis"`. For other settings than the defaults, pass a
            `pj.NUTS`, `pj.HMC` or `pj.Metropolis`.
        seed: A whole number, 0 or more. The same seed gives the same draws.
        start: Starting values by name, on their natural scale, for some or all parameters; or a
            list with one such dict for each chain. Other parameters start at random, near the
            centre of their priors.
        until_ess: Go on past `draws`, up to 100,000 a chain, until every stored scalar has this
            bulk and tail effective sample size and an R-hat under 1.01.
        thin: Store only every `thin`th draw.
        keep: The name, or names, of the parameters and derived quantities to store. By default all
            are stored. Only those that are stored are checked.
        checkpoint: A file in which to save progress every 20 seconds. Repeating the call resumes
            from it, and gives the draws of an unbroken run.
        device: `"cpu"`, `"gpu"`, a JAX device, or several devices (a list, or `"all"`). By default
            a GPU is used if there is one and the job is large.
        progress: Whether to show a progress bar. By default one appears after two seconds.
        auto_center: Whether the sampler may reparameterise the model, by standardising or
            integrating out Gaussian effects and by non-centring other hierarchical priors. The
            draws are of the model as written either way.
        vectorize: Whether to move all the chains in one program, and not each on its own thread. By
            default that is done on a GPU, on several devices, and with 100 chains or more.
        shard: What several devices divide among them: the `"chains"`, or the data's `"rows"`.
        local_rows: `True` if each of several processes has loaded only its own rows, or the names
            of the observed terms for which that is so. It needs `device="all"`, and implies
            `shard="rows"`.

    Returns:
        A `Posterior`, whose draws have shape (chain, draw, ...). After Ctrl-C it holds the draws
        made so far.

    Raises:
        DataError: If the data cannot be used, as when a response is missing.
        ModelError: If the model has no free parameters, if no start with a finite density is found,
            or if `start` or `keep` names something that the model does not have.
        ValueError: If an argument is out of range, if the draws would not fit in memory, or if
            `checkpoint` is the file of a different run.
        FileNotFoundError: If the folder of `checkpoint` does not exist.

    Warns:
        InferenceWarning: If a check fails. The result's `problems` say why, and what to do.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> post = pj.sample(model)
        >>> post.converged
        True
        >>> post["coef"].shape  # Chains, draws and coefficients.
        (4, 1000, 2)
        >>> print(post["coef[x]"].mean().round(1))
        1.0
    """
    options = Options.checked(
        draws=draws,
        chains=chains,
        warmup=warmup,
        method=method,
        seed=seed,
        start=start,
        until_ess=until_ess,
        thin=thin,
        keep=keep,
        auto_center=auto_center,
        vectorize=vectorize,
        shard=shard,
        local_rows=local_rows,
    )
    others = (replace(options, seed=0, starts=()), local_rows, checkpoint is None)
    require_same_call(current_place(), {"seed": options.seed, "start": start, "options": others})

    pooled = pool_rows(model, local_rows, current_place())  # This traces and checks the model.
    job = prepare_job(pooled, options)
    journal = open_journal(checkpoint, pooled.structure, job.settings, job.place)
    # If no start is found, these two look for the cause, and name it in the error.
    with (
        naming_undefined_values(pooled.target, job.written_start),
        naming_faulty_rows(pooled, job.written_start, job.place),
    ):
        run = run_chains(job, journal, progress)
    posterior = of_all_processes(as_posterior(job, run), pooled, job.place)
    warn_of(posterior.problems)
    return posterior
