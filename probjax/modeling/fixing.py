"""Hold some of a model's parameters at given values, as `Model.fix` does."""

import copy
from collections.abc import Mapping
from dataclasses import replace

from probjax.modeling.analysis import analyse
from probjax.modeling.data import as_array, bind
from probjax.modeling.labels import ParameterValue, has_labels, in_order_of
from probjax.modeling.record import AnyModel
from probjax.runtime.errors import require_known


def with_fixed(model: AnyModel, values: Mapping[str, ParameterValue]) -> AnyModel:
    """The model with these values among its fixed ones, as arrays in the order of their labels."""
    by_label = {name: copy.deepcopy(value) for name, value in values.items() if has_labels(value)}
    ordered = dict(values)
    if by_label:
        sites = analyse(model).sites
        require_known(by_label, sites, "fix")
        for name, value in by_label.items():
            ordered[name] = in_order_of(value, sites[name].quantity.axis_labels, name)
    arrays = {name: bind(name, as_array(value, name) * 1.0) for name, value in ordered.items()}
    earlier = {name: x for name, x in model._fixed_by_label.items() if name not in values}
    return replace(model, fixed={**model.fixed, **arrays}, _fixed_by_label=earlier | by_label)


def refixed(model: AnyModel) -> AnyModel:
    """The model with the values that were fixed by label matched again, as its labels are now."""
    by_label = model._fixed_by_label
    others = {name: value for name, value in model.fixed.items() if name not in by_label}
    return with_fixed(replace(model, fixed=others), by_label)
