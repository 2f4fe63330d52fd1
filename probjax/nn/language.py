"""A language model that predicts each token from a fixed window of those before it."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from probjax.nn.layers import Embedding
from probjax.nn.likelihoods import row_losses
from probjax.nn.networks import Sequential, mlp
from probjax.nn.rows import in_batches
from probjax.nn.trained import Trained
from probjax.nn.training import train
from probjax.runtime.errors import DataError, random_generator, require_count, suggest
from probjax.runtime.placement import Resident, placed
from probjax.runtime.saving import Content, Storable

END, UNKNOWN = 0, 1
_PATTERNS = {"characters": r"(?s).", "words": r"\w+(?:['’]\w+)*|\n|\S"}

Texts = str | Iterable[str]


@dataclass(frozen=True)
class Vocabulary:
    """The tokens of some texts, with an integer code for each. `vocabulary` makes one.

    Attributes:
        tokens: The token for each code. Code 0 is `<end>`, which closes a text and pads its start.
            Code 1 is `<unknown>`, which stands for any token that is not listed.
        unit: "characters" or "words".

    Examples:
        >>> known = pj.nn.vocabulary("abba")
        >>> known.encode("abc")
        array([2, 3, 1], dtype=int32)
        >>> X, y = known.windows("ab", context=2)
        >>> X.tolist(), y.tolist()
        ([[0, 0], [0, 2], [2, 3]], [2, 3, 0])
    """

    tokens: tuple[str, ...]
    unit: str

    def encode(self, text: str) -> np.ndarray:
        """Split a text into tokens, and give their codes.

        Args:
            text: One string.

        Returns:
            Integers of shape (tokens,).
        """
        return np.array([self._codes.get(t, UNKNOWN) for t in _split(text, self.unit)], np.int32)

    def decode(self, codes: Iterable[int]) -> str:
        """Join the tokens of some codes into a text.

        Args:
            codes: Whole numbers from 0 to `len(vocabulary) - 1`.

        Returns:
            The text, with a space between tokens if they are words.

        Raises:
            DataError: If a code is out of range.
        """
        codes = list(codes)
        if wrong := [code for code in codes if not 0 <= code < len(self)]:
            raise DataError(f"The codes run from 0 to {len(self) - 1}, but one is {wrong[0]}.")
        separator = " " if self.unit == "words" else ""
        return separator.join(self.tokens[code] for code in codes)

    def windows(self, texts: Texts, context: int) -> tuple[np.ndarray, np.ndarray]:
        """Make training rows for predicting each token from those before it.

        Args:
            texts: One string, or a list of them.
            context: How many earlier tokens each row holds.

        Returns:
            The pair `(X, y)`, of shapes (rows, context) and (rows,). There is a row for each token,
                and one for the end of each text.
        """
        context = require_count(context, "context")
        padded = (np.pad(self.encode(text), (context, 1)) for text in _as_texts(texts))
        rows = np.concatenate(
            [np.lib.stride_tricks.sliding_window_view(codes, context + 1) for codes in padded]
        )
        return rows[:, :-1], rows[:, -1]

    @functools.cached_property
    def _codes(self) -> dict[str, int]:
        return {token: code for code, token in enumerate(self.tokens)}

    def __len__(self) -> int:
        return len(self.tokens)


def vocabulary(texts: Texts, unit: str = "characters", min_count: int = 1) -> Vocabulary:
    """List the tokens that occur in some texts.

    Args:
        texts: One string, or a list of them.
        unit: "characters", or "words", which makes each punctuation mark and line break a token
            too. Case matters.
        min_count: Tokens that occur fewer times than this are left out, and become unknown.

    Returns:
        The vocabulary, with its tokens sorted after the two special ones.

    Raises:
        DataError: If `texts` holds anything but strings, or no token occurs often enough.
        ValueError: If `unit` is unknown.

    Examples:
        >>> pj.nn.vocabulary("to be, or not to be", unit="words", min_count=2).tokens
        ('<end>', '<unknown>', 'be', 'to')
    """
    if unit not in _PATTERNS:
        raise ValueError(f"unit={unit!r} is unknown. {suggest(unit, _PATTERNS)}")
    counts = Counter(itertools.chain.from_iterable(_split(t, unit) for t in _as_texts(texts)))
    if not (common := sorted(token for token, count in counts.items() if count >= min_count)):
        raise DataError(f"The text has no {unit} that occur {min_count} or more times.")
    return Vocabulary(("<end>", "<unknown>", *common), unit)


@dataclass(frozen=True, eq=False, repr=False)
class LanguageModel(Storable, Resident):
    """A network that predicts each token from those before it, from `language_model`.

    Attributes:
        trained: The trained network, which maps a window of codes to the next code.
        vocabulary: The tokens and their codes.
        context: How many earlier tokens a prediction uses.

    Examples:
        >>> model = pj.nn.language_model(["abc", "abd"], context=2, hidden=[])
        >>> model.generate("ab", length=5).startswith("ab")
        True
    """

    kind = Trained.kind
    _marker = "language"
    _records = (Vocabulary,)

    trained: Trained
    vocabulary: Vocabulary
    context: int

    def log_prob(self, text: str, *, end: bool = True) -> float:
        """The log probability of a text.

        Args:
            text: One string.
            end: True gives the probability of exactly this text. False gives that of starting with
                it.

        Returns:
            The sum of its tokens' log probabilities.
        """
        return -float(self._losses([text])[: None if end else -1].sum(dtype=float))

    def cross_entropy(self, texts: Texts) -> float:
        """The mean of minus the log probability of each token, and of each text's end.

        Args:
            texts: One string, or a list of them.

        Returns:
            The loss in nats for each token. Its exponential is the perplexity.
        """
        return float(self._losses(texts).mean(dtype=float))

    @placed
    def generate(
        self, prompt: str = "", length: int = 200, *, temperature: float = 1.0, seed: int = 0
    ) -> str:
        """Continue a text, one random token at a time. The unknown token is never drawn.

        Args:
            prompt: The text to start from.
            length: The most tokens to add. It stops sooner if it draws the end of the text.
            temperature: The log probabilities are divided by this. Under 1 favours the likely
                tokens, and 0 always takes the likeliest.
            seed: The same seed gives the same text.

        Returns:
            The prompt with its continuation.

        Raises:
            ValueError: If `temperature` or `length` is negative.
        """
        if not 0 <= temperature < math.inf:
            raise ValueError(f"temperature must be 0 (greedy) or more, not {temperature}.")
        network = self.trained.network
        rng = random_generator(seed)
        codes = [END] * self.context + self.vocabulary.encode(prompt).tolist()
        given = len(codes)
        predict = in_batches(Sequential.apply, network, np.array([codes[-self.context :]]))
        for _ in range(require_count(length, "length", 0)):
            logits = predict(network, np.array([codes[-self.context :]]))[0].astype(float)
            logits[UNKNOWN] = -np.inf
            # The largest of logits plus Gumbel noise is a draw from their softmax.
            code = int(np.argmax(logits + temperature * rng.gumbel(size=len(logits))))
            if code == END:
                break
            codes.append(code)
        space = self.vocabulary.unit == "words" and prompt[-1:].strip() and codes[given:]
        return prompt + " " * bool(space) + self.vocabulary.decode(codes[given:])

    def _to_content(self) -> Content:
        language = super()._to_content()
        trained = language.pop("trained")
        return trained._to_content() | {"language": language}

    @classmethod
    def _place_in(cls, content: Content) -> str:
        return content["device"]

    @classmethod
    def _from_content(cls, content: Content, model: Any) -> Self:
        content = dict(content)
        language = content.pop("language")
        trained = Trained._from_content(content, model)
        return super()._from_content(language | {"trained": trained}, model)

    def __repr__(self) -> str:
        known = f"{len(self.vocabulary):,} {self.vocabulary.unit}"
        return f"LanguageModel({known}, context {self.context})\n{self.trained!r}"

    def _place_text(self) -> str:
        return self.trained.device

    def _is_double_precision(self) -> bool | None:
        return self.trained._is_double_precision()

    @placed
    def _losses(self, texts: Texts) -> np.ndarray:
        arguments = self.trained.network, *self.vocabulary.windows(texts, self.context)
        losses = in_batches(lambda net, X, y: row_losses("categorical", net(X), y), *arguments)
        return losses(*arguments)


def language_model(
    texts: Texts,
    *,
    context: int = 8,
    embedding: int = 16,
    hidden: Sequence[int] = (256,),
    unit: str = "characters",
    min_count: int = 1,
    validation: Texts | float | None = None,
    seed: int = 0,
    **settings: Any,
) -> LanguageModel:
    """Train a network to predict each token of a text from a fixed number of those before it.

    Each of the earlier tokens is embedded as a vector. The vectors are joined, and passed to a
    multilayer perceptron with an output for each token.

    Args:
        texts: One string, or a list of them. Each is padded on the left and closed by an end token.
        context: How many earlier tokens a prediction uses.
        embedding: The length of each token's vector.
        hidden: The width of each hidden layer.
        unit: What a token is: "characters" or "words".
        min_count: Tokens that occur fewer times than this share one unknown token.
        validation: Other text to score after each epoch, or a share of the windows to hold out.
        seed: Fixes the starting weights and the order of the rows.
        settings: Other arguments of `train`, such as `epochs` and `optimizer`.

    Returns:
        The model, with `generate`, `log_prob` and `cross_entropy`.

    Raises:
        DataError: If `texts` holds anything but strings, or no token occurs often enough.
        ValueError: If `unit` is unknown, or `local_rows` is given.

    Warns:
        InferenceWarning: As `train` does.

    Examples:
        >>> model = pj.nn.language_model(["abc", "abd"], context=2, hidden=[])
        >>> model.vocabulary.tokens
        ('<end>', '<unknown>', 'a', 'b', 'c', 'd')
    """
    if settings.get("local_rows"):
        raise ValueError(
            "A language model takes its vocabulary from its texts, so every process needs them "
            "all. Leave local_rows out."
        )
    texts = _as_texts(texts)
    context = require_count(context, "context")
    known = vocabulary(texts, unit, min_count)
    head = mlp((context, embedding), hidden, len(known), seed=seed)
    network = Sequential(Embedding(len(known), embedding, seed=seed), *head.layers)
    held = known.windows(validation, context) if isinstance(validation, Iterable) else validation
    X, y = known.windows(texts, context)
    return LanguageModel(
        train(network, X, y, validation=held, seed=seed, **settings), known, context
    )


def _split(text: str, unit: str) -> list[str]:
    if not isinstance(text, str):
        raise DataError(f"Expected one text, but found {text!r:.60}.")
    return re.findall(_PATTERNS[unit], text)


def _as_texts(texts: Any) -> list[str]:
    listed = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]
    for item in listed or [listed]:
        if not isinstance(item, str):
            raise DataError(f"Expected a text or a list of texts, but found {item!r:.60}.")
    return listed
