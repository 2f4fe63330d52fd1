import numpy as np
import pytest

import probjax as pj

EDGES = [("V", "X"), ("W", "X"), ("W", "Y"), ("X", "Z"), ("Y", "Z")]


@pj.model
def textbook(m):
    v, w = m.param("V", pj.Normal(0, 1)), m.param("W", pj.Normal(0, 1))
    x, y = m.param("X", pj.Normal(v + w, 1)), m.param("Y", pj.Normal(w, 1))
    m.observe("Z", pj.Normal(x * y, 1), None)


@pytest.mark.parametrize("make", [lambda: pj.Graph(EDGES), lambda: textbook().graph()])
def test_the_textbook_graph(make):
    graph = make()
    assert set(graph.edges) == set(EDGES)
    for a, b, given in ["VW ", "VY ", "XYW", ("Y", "V", "WX"), ("W", "Z", "XY")]:
        assert graph.d_separated(a, b, set(given.strip()))
    assert not graph.d_separated("V", "W", "X")
    assert not graph.d_separated("V", "Y", "Z")
    assert "p(Z | X, Y)" in graph.factorization()


@pytest.mark.parametrize("scale", [lambda x: x, np.log])
def test_data_that_are_both_observed_and_used_make_an_edge(scale):
    @pj.model
    def chain(m, g, x, y):
        a = m.param("a", pj.Normal(m.param("mu"), 1), over=g)
        m.observe("x", pj.Normal(0, 1), scale(x))
        m.observe("y", pj.Normal(m.derive("mean", a[g.codes] * x), 1), y)

    graph = chain(list("aab"), [1.0, 2.0, 3.0], np.zeros(3)).graph()
    assert graph.factorization() == "p(mu) p(a | mu) p(x) p(y | a, x)"
    assert graph.plates == {"a": "g (2)", "x": "3", "mean": "3", "y": "3"}


def test_faults_are_named():
    with pytest.raises(ValueError, match="cycle"):
        pj.Graph([*EDGES, ("Z", "V")])
    with pytest.raises(ValueError, match="'Q'"):
        pj.Graph(EDGES).d_separated("V", "Q")
