"""Find each process's domain. A traced function has no values, so its points are evaluated."""

from collections.abc import Mapping

import jax

from probjax.modeling.placing import Request
from probjax.processes.base import Domain
from probjax.program.core import Program
from probjax.program.followed import value_of
from probjax.runtime.errors import ModelError


def survey(program: Program, requests: Mapping[str, Request]) -> dict[str, Domain]:
    """The domains, from a program that gives each `at`. Its free argument is every unknown."""
    program = Program(program.code, list(map(value_of, program.constants)), program.bound)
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
