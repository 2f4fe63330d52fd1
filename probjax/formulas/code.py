"""The Python inside a formula, such as `log(income)`, with the columns in it found by name.

Each column gets an alias before the code is parsed. So its name may be a keyword, or hold dots or
spaces, and is never itself evaluated.
"""

import ast
import copy
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from probjax.runtime.errors import DataError, ModelError, suggest

_TEXT = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_PIECES = re.compile(
    rf"`(?P<backticked>[^`]+)`|\bQ\(\s*(?P<quoted>{_TEXT})\s*\)|{_TEXT}"
    r"|(?<![\w.])(?P<dotted>[^\W\d]\w*(?:\.\w+)*)(?P<follower>\s*(?:\(|=(?!=)))?"
)

_FACTOR = "Write C(x) to take a column as a factor."
_SMOOTH = "Write gp(x, z) for a smooth function of several columns."
# What R's users write, and what to write here. Their own functions of these names come first.
R_IDIOMS = {
    "cbind": 'For successes among trials write "successes ~ ...", family="binomial" and '
    'trials="total". A formula has one response.',
    "Surv": 'Write "time ~ ..." and censored="column", which is true where the event was not seen.',
    **dict.fromkeys(["factor", "as.factor", "ordered"], _FACTOR),
    "relevel": "Write C(x, Treatment('level')) to choose the reference level.",
    "as.numeric": "Convert the column first, with pandas.to_numeric.",
    "c": "Write a list, as in [1, 2].",
    "ns": "Write cr(x, df=4, constraints='center') for a natural spline, or s(x) for a smooth.",
    **dict.fromkeys(["te", "ti", "t2"], _SMOOTH),
    "ifelse": "Write np.where(condition, a, b).",
    "mean": "Write center(x), or x.mean().",
    "sd": "Write scale(x), or x.std().",
    "lag": "Make the lag a column of the table, so that no row depends on another.",
    "TRUE": "Write True.",
    "FALSE": "Write False.",
}


@dataclass(frozen=True)
class Code:
    """An expression, whose `name` is its text as formulaic would write it.

    Attributes:
        tree: With an alias for each column.
        columns: The name of the column behind each alias.
    """

    name: str
    tree: ast.expr = field(compare=False)
    columns: Mapping[str, str] = field(compare=False)

    @property
    def column(self) -> str | None:
        """The column, if the code is nothing else."""
        return self.columns.get(self.tree.id) if isinstance(self.tree, ast.Name) else None

    @property
    def function(self) -> str | None:
        """The name of the function, if the code is a call of one."""
        is_call = isinstance(self.tree, ast.Call) and isinstance(self.tree.func, ast.Name)
        return self.tree.func.id if is_call else None  # type: ignore[attr-defined]

    @property
    def factor_column(self) -> str | None:
        """The column, if the code is `C(column, ...)`."""
        arguments = self.arguments()[0] if self.function == "C" else []
        return arguments[0].column if arguments else None

    def arguments(self) -> tuple[list["Code"], dict[str, "Code"]]:
        """Those of a call, by position and by keyword."""
        assert isinstance(self.tree, ast.Call)
        positional = [_code_of(node, self.columns) for node in self.tree.args]
        named = {str(k.arg): _code_of(k.value, self.columns) for k in self.tree.keywords}
        return positional, named


def column_code(name: str, known: Collection[str], role: str = "The formula") -> Code:
    """The code that reads one of the `known` columns, which `role` names."""
    if name not in known:
        raise DataError(
            f"{role} names {name!r}, but the table has no such column. " + suggest(name, known)
        )
    return Code(name, ast.Name("_column_0", ast.Load()), {"_column_0": name})


def parse_code(text: str, known: Collection[str]) -> Code:
    """Python text in which the `known` columns are names."""
    aliases: dict[str, str] = {}

    def alias(name: str) -> str:
        return aliases.setdefault(column_code(name, known).name, f"_column_{len(aliases)}")

    def replaced(piece: re.Match[str]) -> str:
        if piece["backticked"] or piece["quoted"]:
            return alias(piece["backticked"] or ast.literal_eval(piece["quoted"]))
        if not piece["dotted"]:
            return piece[0]
        if piece["dotted"].startswith("as.") and piece["dotted"] in R_IDIOMS:  # It would not parse.
            raise idiom_error(piece["dotted"])
        parts = piece["dotted"].split(".")
        # In `x.mean()` the column is x. A name that is called, or given a value, is no column.
        for count in range(len(parts) - bool(piece["follower"]), 0, -1):
            if (name := ".".join(parts[:count])) in known:
                return alias(name) + piece[0].removeprefix(name)
        return piece[0]

    try:
        tree = ast.parse(_PIECES.sub(replaced, text).strip(), mode="eval").body
    except SyntaxError as error:
        raise ModelError(
            f"{text!r} in the formula is not valid Python ({error.msg}). Put a column's name in "
            "`backticks` if it holds spaces or signs."
        ) from None
    if any(isinstance(node, ast.BitXor) for node in ast.walk(tree)):
        raise ModelError(f"In {text!r}, ^ is not a power, as it is in R. Write ** instead.")
    compared = (
        x for n in ast.walk(tree) if isinstance(n, ast.Compare) for x in (n.left, *n.comparators)
    )
    if any(isinstance(getattr(node, "op", None), ast.BitAnd | ast.BitOr) for node in compared):
        raise ModelError(
            f"In {text!r}, & and | are worked out before a comparison, and not after it as in R. "
            "Put each comparison in brackets, as in (x > 0) & (z == 1)."
        )
    return _code_of(tree, {alias: name for name, alias in aliases.items()})


def idiom_error(name: str) -> ModelError:
    """The error for one of `R_IDIOMS`."""
    return ModelError(f"The formula uses {name}, which is R's and unknown here. {R_IDIOMS[name]}")


def _code_of(tree: ast.expr, columns: Mapping[str, str]) -> Code:
    shown = copy.deepcopy(tree)
    used = {}
    for node in ast.walk(shown):
        if isinstance(node, ast.Name) and node.id in columns:
            used[node.id] = name = columns[node.id]
            is_plain = node is shown or name.replace(".", "_").isidentifier()
            node.id = name if is_plain else f"`{name}`"
    return Code(ast.unparse(shown), tree, used)
