"""Find each process's domain, and each term's gaps. A traced function has no values for these."""

from collections.abc import Mapping

import jax
import numpy as np

from probjax.modeling.placing import Request
from probjax.processes.base import Domain
from probjax.program.core import Program
from probjax.program.followed import value_of
from probjax.runtime.errors import ModelError


def survey(program: Program, requests: Mapping[str, Request]) -> dict[str, Domain]:
    """The domains, from a program that gives each `at`. Its free argument is every unknown."""
    program = _with_plain_constants(program)
    domains = {}
    for name, (process, at, _) in requests.items():
        slot = program.outputs[name]
        if slot in program.varying:
            raise ModelError(
                f"at= of {name!r} depends on a parameter, but a process's points must be data. To "
                "learn a distance's scale, give a kernel's length a prior."
            )
        placeholders = jax.tree.map(lambda _: None, process)
        domains[name] = placeholders._survey(at._replace(values=program.evaluate(slot)))
    return domains


def find_gaps(program: Program) -> dict[str, np.ndarray]:
    """The entries that each term imputes, from a program that gives them. See `survey`."""
    for name in (name for name, slot in program.outputs.items() if slot in program.varying):
        raise ModelError(
            f'{name!r} has missing="impute", so its value, where= and weights= must be data, but '
            "one of them depends on a parameter or on an imputed value. Move that into the "
            "distribution's arguments."
        )
    return _with_plain_constants(program).evaluate(program.outputs)


def _with_plain_constants(program: Program) -> Program:
    return Program(program.code, list(map(value_of, program.constants)), program.bound)
