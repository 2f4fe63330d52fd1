"""`pj.formula`: from a formula and a table to a model."""

import sys
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from probjax.formulas.arguments import Arguments, Constant, Numbers
from probjax.formulas.code import Code, column_code
from probjax.formulas.expressions import Scope, UnknownName
from probjax.formulas.families import FAMILIES, find_family
from probjax.formulas.function import FormulaFunction
from probjax.formulas.parsing import Side, parse
from probjax.formulas.priors import Prior, with_priors
from probjax.formulas.responses import fit_response
from probjax.formulas.smooths import label_codes
from probjax.formulas.table import as_columns, read_table, warn_of_dropped_rows
from probjax.formulas.unknowns import fit_unknowns, sample_of
from probjax.modeling.data import bind
from probjax.modeling.model import Model
from probjax.processes.maps import Adjacency
from probjax.runtime.arrays import UserArray, as_finite, as_series, table_columns
from probjax.runtime.errors import DataError, ModelError, suggest
from probjax.runtime.placement import placed

_ROLES = ("trials", "weights", "censored")


def formula(
    formula: str,
    table: UserArray,
    *,
    family: str = "normal",
    link: str | None = None,
    priors: Mapping[str, Prior] | None = None,
    weights: UserArray = None,
    missing: str = "raise",
    **parts: UserArray,
) -> Model:
    """Build a regression model from a formula and a table, as in lme4, brms or mgcv.

    The model has weakly informative priors that follow the scale of the data; `print(model)` lists
    them. Fits integrate its group effects and processes out automatically.

    The formula is Python code, and may use the caller's functions and constants. Never take one
    from a source that you do not trust. The table's column names and labels are never evaluated.

    Args:
        formula: `"response ~ terms"`. Fixed terms are written as in R, and factors get treatment
            coding. Group effects are `(x | g)`, `(x || g)`, `(1 | a/b)` and `(1 | a:b)`. Processes
            are `s(x)`, `gp(x, ...)`, `rw(t)`, `ar(t)`, `icar(g, areas)` and `bym2(g, areas)`.
            `offset(x)` has a coefficient of 1.
        table: A pandas or Polars data frame, or a dict of columns of one length.
        family: `"normal"`, `"student_t"`, `"lognormal"`, `"gamma"`, `"weibull"`, `"beta"`,
            `"bernoulli"`, `"binomial"`, `"poisson"`, `"negative_binomial"`, `"ordinal"` or
            `"categorical"`. If a Bernoulli response has two labels, the later one is the success.
        link: `"identity"`, `"log"`, `"inverse"`, `"logit"`, `"probit"` or `"cloglog"`, as far as
            the family allows. By default it is the identity for a response that can be any number,
            the log for a positive one or a count, and the logit for proportions and classes.
        priors: Priors to use in place of the defaults, by the name of a parameter or of one entry,
            such as `"sd_district"` or `"coef[age]"`. A support, such as `pj.real`, is a flat prior.
        weights: How many times each row counts: the name of a column, or the column itself. By
            default each counts once.
        missing: What to do if a column that the model uses has a missing value: `"raise"`, or
            `"drop"` to leave those rows out.
        **parts: Further parts of the model. `sigma="~ x"` is a formula for the log of one of the
            family's other parameters (`sigma`, `df`, `shape`, `precision` or `concentration`).
            `zero="~ 1"` is one for the log odds of an extra zero. `trials` is a binomial's column
            of trials, or one number. `censored` is a column that is true where the real value is
            above the recorded one. Any keyword may hold a `pj.adjacency` that the formula names.

    Returns:
        An ordinary `Model`. Its coefficients are named `coef`. A grouping factor `g` has the
        effects `g`, their standard deviations `sd_g`, and their correlations `corr_g`.

    Raises:
        DataError: If a column is unknown, has missing values, is a linear combination of others,
            or does not suit the family.
        ModelError: If the formula cannot be read, or the link, a part or a prior does not suit it.

    Warns:
        InferenceWarning: If rows are dropped, if a column of text looks as if it held numbers, or
            if `rw(t)` has no intercept beside it.

    Examples:
        >>> table = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.7, 7.4, 7.9]}
        >>> model = pj.formula("y ~ x", table)
        >>> print(model)
        Model: y ~ x
        Family: normal, identity link, 8 rows
        Priors:
          coef[Intercept]  Normal(loc=4.5..., scale=12.5)
          coef[x]          Normal(loc=0, scale=2.48)
          sigma            HalfStudentT(df=3, scale=2.27)
        >>> print(pj.fit_mle(model).params["coef"].round(2))
        [0.14 0.99]
    """
    caller = sys._getframe(1)
    maps = {name: part for name, part in parts.items() if isinstance(part, Adjacency)}
    scope = ChainMap(maps, dict(caller.f_locals), caller.f_globals)
    parts = {name: part for name, part in parts.items() if name not in maps and part is not None}
    _, link = find_family(family, link)
    _check_parts(family, parts)
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}.')
    if not isinstance(priors or {}, Mapping):
        raise ModelError('priors= must be a dict, such as {"coef[age]": pj.Normal(0, 1)}.')
    roles = {role: parts.pop(role) for role in _ROLES if role in parts}
    roles |= {} if weights is None else {"weights": weights}
    columns = {str(name): column for name, column in table_columns(table).items()}
    texts = {"": formula, **parts}
    try:
        return _build(texts, columns, roles, family, link, priors or {}, missing == "drop", scope)
    except UnknownName as error:
        raise DataError(f"{error} {suggest(error.name, columns)}") from None


def _check_parts(family: str, parts: Collection[str]) -> None:
    known = [*FAMILIES[family].arguments, *FAMILIES[family].takes]
    for name in (name for name in parts if name not in known):
        raise ModelError(f"The {family} family takes no {name}=. {suggest(name, known)}")
    if family == "binomial" and "trials" not in parts:
        raise ModelError(
            'The binomial family needs trials="column". For one trial a row, as in R\'s binomial '
            'with a response of 0 and 1, give family="bernoulli".'
        )


@placed
def _build(
    texts: Mapping[str, str],
    columns: dict[str, UserArray],
    roles: Mapping[str, UserArray],
    family: str,
    link: str,
    priors: Mapping[str, Prior],
    drop: bool,
    scope: Scope,
) -> Model:
    constants = {role: x for role, x in roles.items() if np.ndim(x) == 0 and not isinstance(x, str)}
    names = {role: _name_of(role, x, columns) for role, x in roles.items() if role not in constants}
    columns = columns | {names[role]: x for role, x in roles.items() if np.ndim(x)}
    codes = {role: column_code(name, columns, f"{role}=") for role, name in names.items()}
    code, sides = _parse_all(texts, columns, {c.name for c in codes.values()})

    uses = [(code, False), *((own, False) for own in codes.values())]
    uses += [use for side in sides.values() for use in _uses(side)]
    used = dict.fromkeys(name for own, _ in uses for name in own.columns.values())
    series = as_columns({name: columns[name] for name in used})
    rows = max(map(len, series.values()), default=0)
    table = read_table(series, rows, _label_columns(uses), drop=drop)
    if series and not len(table):
        raise DataError("The table has no rows" + " without a missing value" * bool(rows) + ".")
    arguments = Arguments(table, scope)
    response, y = fit_response(code, family, arguments, series.get(code.column or ""))
    key = arguments.add(code.name, response, y)
    options = {role: arguments.read(Numbers, [own]) for role, own in codes.items()}
    for role, value in constants.items():
        reader = Constant(float(as_finite(value, f"{role}=")))
        options[role] = arguments.add(f"{value}", reader, reader(table))
    sample = sample_of(y, options, sides[""], arguments)
    arguments.weights = sample.weights

    predictors, parameters = fit_unknowns(sides, family, link, response, sample, priors, arguments)
    function = FormulaFunction(
        texts=texts,
        family=family,
        link=link,
        table=table,
        drops_incomplete=drop,
        readers=arguments.readers,
        response=key,
        options=options,
        predictors=predictors,
        parameters=with_priors(parameters, priors),
    )
    warn_of_dropped_rows(series, table)
    return Model(function, {name: bind(name, value) for name, value in arguments.values.items()})


def _name_of(role: str, given: UserArray, columns: Mapping[str, UserArray]) -> str:
    """The name given, or that of the table's own column; for other values, one that is free."""
    if isinstance(given, str):
        return given
    name = str(getattr(given, "name", None))
    if name in columns and as_series(given).equals(as_series(columns[name])):
        return name
    name = role
    while name in columns:
        name += "="
    return name


def _parse_all(
    texts: Mapping[str, str], columns: Collection[str], reserved: set[str]
) -> tuple[Code, dict[str, Side]]:
    """A dot leaves out the `reserved` columns, and those that have another job in any part."""
    first = {part: parse(text, columns, reserved) for part, text in texts.items()}
    if (response := first[""][0]) is None:
        raise ModelError(f'The formula needs a response, as in "y {texts[""].strip()}".')
    for part in (part for part, (left, _) in first.items() if part and left is not None):
        raise ModelError(f'A part has no response. Write {part}="~ ...".')
    taken = reserved.union(
        response.columns.values(), *(side.employed for _, side in first.values())
    )
    return response, {part: parse(text, columns, taken)[1] for part, text in texts.items()}


def _uses(side: Side) -> Iterator[tuple[Code, bool]]:
    """All the code in a right side, and whether its values are taken as labels."""
    terms = [*side.fixed, *(term for bar in side.bars for term in bar.terms)]
    yield from ((code, False) for term in (*terms, side.offsets) for code in term)
    yield from ((code, True) for bar in side.bars for code in bar.factors)
    for call in side.processes:
        positional, named = call.arguments()
        yield from ((code, code in label_codes(call)) for code in (*positional, *named.values()))


def _label_columns(uses: Collection[tuple[Code, bool]]) -> set[str]:
    """Those that are only ever labels, so that contrasts and new data treat them as such."""
    as_labels: set[str | None] = set()
    as_numbers: set[str] = set()
    for code, is_labels in uses:
        own = code.factor_column or (code.column if is_labels else None)
        as_labels.add(own)
        as_numbers.update(name for name in code.columns.values() if name != own)
    return {name for name in as_labels - as_numbers if name is not None}
