"""CmdStan through cmdstanpy. The CMDSTAN variable names the installation."""

import shutil
import tempfile
from pathlib import Path

from cmdstanpy import CmdStanModel

from benchmarks.sampling.libraries import Result, Sampler
from benchmarks.sampling.posteriors import CHAINS, DRAWS, QUANTITIES, Data, prepare

PROGRAMS = Path(__file__).parents[1] / "stan"


def build(posterior: str, raw: Data, draws: int = DRAWS, accept: float = 0.8) -> Sampler:
    # A fresh folder, so that the model is compiled every time.
    program = shutil.copy(PROGRAMS / f"{posterior}.stan", tempfile.mkdtemp())
    # CmdStan's own default, which conda-forge's build turns off at twice the compile time.
    model = CmdStanModel(stan_file=program, cpp_options={"PRECOMPILED_HEADERS": "true"})
    data = prepare(posterior, raw)
    # The programs call the largest array's rows and columns N and K.
    shape = max((getattr(value, "shape", ()) for value in data.values()), key=len)
    data |= dict(zip("NK", shape, strict=False))
    data["rows"] = len(data.get("y", ()))

    def sample(seed: int) -> Result:
        fit = model.sample(
            data,
            chains=CHAINS,
            iter_sampling=draws,
            adapt_delta=accept,
            seed=seed,
            show_progress=False,
        )
        values = {name: fit.stan_variable(name) for name in QUANTITIES[posterior]}
        chains = {name: x.reshape(CHAINS, draws, *x.shape[1:]) for name, x in values.items()}
        return Result(chains, {"divergences": int(fit.divergences.sum())})

    return sample
