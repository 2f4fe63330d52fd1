"""The second name, such as `a_dim_0`, of an axis that is shared in an export to ArviZ."""

from typing import NamedTuple

import pandas as pd

ALIASES = "aliases"  # The key in an xarray variable's `encoding`.


class Alias(NamedTuple):
    """Another `name` for a `dimension`, with its own `entries`, indexed by that dimension's."""

    name: str
    dimension: str
    entries: pd.Series
