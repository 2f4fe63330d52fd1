import copy
import itertools
import pickle

import numpy as np
import optax
import pytest
from scipy import special

import probjax as pj

TEXTS = ["abc"] * 30 + ["acb"] * 10


@pytest.fixture(scope="module")
def model():
    settings = {"optimizer": optax.adam(0.03), "epochs": 300, "batch_size": 160}
    return pj.nn.language_model(TEXTS, context=2, embedding=4, hidden=[8], **settings)


def test_windows_are_padded_and_never_span_two_texts():
    X, y = pj.nn.vocabulary("ab").windows(["ab", "?"], 2)
    assert X.tolist() == [[0, 0], [0, 2], [2, 3], [0, 0], [0, 1]]
    assert y.tolist() == [2, 3, 0, 1, 0]


def test_words_and_rare_words():
    words = pj.nn.vocabulary("it's a cat, it's a dog,", "words", min_count=2)
    assert words.decode(words.encode("a  cat, it's")) == "a <unknown> , it's"


@pytest.mark.slow
def test_it_learns_the_frequencies_of_its_texts(model):
    assert np.exp([model.log_prob("abc"), model.log_prob("acb")]) == pytest.approx(
        [0.75, 0.25], 0.01
    )
    assert model.cross_entropy(TEXTS) == pytest.approx(special.entr([0.75, 0.25]).sum() / 4, 0.01)


@pytest.mark.slow
def test_probabilities_of_all_beginnings_add_up_to_one(model):
    logs = [model.log_prob("".join(two), end=False) for two in itertools.product("abc?", repeat=2)]
    logs += [model.log_prob(short) for short in ["", *"abc?"]]
    assert np.exp(logs).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_generation(model):
    assert model.generate(temperature=0) == "abc"
    assert model.generate("ac", temperature=0) == "acb"
    assert model.generate(length=2, temperature=0) == "ab"
    share = np.mean([model.generate("a", 1, seed=seed) == "ab" for seed in range(150)])
    assert share == pytest.approx(0.75, abs=4 * np.sqrt(0.75 * 0.25 / 150))


def test_it_reloads(model, tmp_path):
    model.save(tmp_path / "model")
    assert pj.load(tmp_path / "model").log_prob("abca") == model.log_prob("abca")


@pytest.mark.parametrize("texts", ["", [], ["a", None], 3, b"bytes"])
def test_what_is_no_text_is_refused(texts):
    with pytest.raises(pj.DataError, match="text"):
        pj.nn.language_model(texts)


def test_it_pickles(model):
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert other.log_prob("acb") == model.log_prob("acb")


def test_codes_and_texts_that_are_not_such_are_refused():
    known = pj.nn.vocabulary("ab")
    for code in (-1, 4):
        with pytest.raises(pj.DataError, match=f"from 0 to 3, but one is {code}"):
            known.decode([2, code])
    with pytest.raises(pj.DataError, match="Expected one text"):
        known.encode(["a"])


def test_every_process_needs_all_the_texts():
    with pytest.raises(ValueError, match="Leave local_rows out"):
        pj.nn.language_model(TEXTS, local_rows=True)
