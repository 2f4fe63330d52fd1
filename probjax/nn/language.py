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
from probjax.runtime.errors import DataError, require_count, suggest
from probjax.runtime.placement import Resident, placed
from probjax.runtime.saving import Content, Storable

END, UNKNOWN = 0, 1
_PATTERNS = {"characters": r"(?s).", "words": r"\w+(?:['’]\w+)*|\n|\S"}

Texts = str | Iterable[str]


@dataclass(frozen=True)
class Vocabulary:
    """Token `i` is `tokens[i]`. Code 0 ends a text and pads its start; 1 is any unknown token."""

    tokens: tuple[str, ...]
    unit: str

    def encode(self, text: str) -> np.ndarray:
        """The code of each token of a text."""
        return np.array([self._codes.get(t, UNKNOWN) for t in _split(text, self.unit)], np.int32)

    def decode(self, codes: Iterable[int]) -> str:
        """The text of some codes, with spaces between words."""
        return (" " * (self.unit == "words")).join(self.tokens[code] for code in codes)

    def windows(self, texts: Texts, context: int) -> tuple[np.ndarray, np.ndarray]:
        """`X` and `y`: for each token and each text's end, the `context` codes before it."""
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
    """The "characters" or "words" (and punctuation marks) that occur at least `min_count` times."""
    if unit not in _PATTERNS:
        raise ValueError(f"unit={unit!r} is unknown. {suggest(unit, _PATTERNS)}")
    counts = Counter(itertools.chain.from_iterable(_split(t, unit) for t in _as_texts(texts)))
    if not (common := sorted(token for token, count in counts.items() if count >= min_count)):
        raise DataError(f"The text has no {unit} that occur {min_count} or more times.")
    return Vocabulary(("<end>", "<unknown>", *common), unit)


@dataclass(frozen=True, eq=False, repr=False)
class LanguageModel(Storable, Resident):
    """`trained` maps windows of `context` codes from `vocabulary` to the next code."""

    kind = Trained.kind
    _marker = "language"
    _records = (Vocabulary,)

    trained: Trained
    vocabulary: Vocabulary
    context: int

    def log_prob(self, text: str, *, end: bool = True) -> float:
        """The log probability of exactly this text or, with `end=False`, of starting with it."""
        return -float(self._losses([text])[: None if end else -1].sum(dtype=float))

    def cross_entropy(self, texts: Texts) -> float:
        """The mean loss a token, in nats. Its exponential is the perplexity."""
        return float(self._losses(texts).mean(dtype=float))

    @placed
    def generate(
        self, prompt: str = "", length: int = 200, *, temperature: float = 1.0, seed: int = 0
    ) -> str:
        """The prompt, continued until the end token or for `length` tokens.

        Tokens are drawn with their log probabilities divided by `temperature`; 0 is greedy.
        """
        if not 0 <= temperature < math.inf:
            raise ValueError(f"temperature must be 0 (greedy) or more, not {temperature}.")
        network, rng = self.trained.network, np.random.default_rng(seed)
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
    """Learn from one text or many: `context` embeddings are joined and passed to an MLP.

    `validation` is other text, or a share of the windows. The other `settings` go to `train`.
    """
    if settings.get("local_rows"):
        raise ValueError(
            "A language model takes its vocabulary from its texts, so every process needs them "
            "all. Leave local_rows out."
        )
    texts, context = _as_texts(texts), require_count(context, "context")
    known = vocabulary(texts, unit, min_count)
    head = mlp((context, embedding), hidden, len(known), seed=seed)
    network = Sequential(Embedding(len(known), embedding, seed=seed), *head.layers)
    held = known.windows(validation, context) if isinstance(validation, Iterable) else validation
    X, y = known.windows(texts, context)
    return LanguageModel(
        train(network, X, y, validation=held, seed=seed, **settings), known, context
    )


def _split(text: str, unit: str) -> list[str]:
    return re.findall(_PATTERNS[unit], text)


def _as_texts(texts: Any) -> list[str]:
    listed = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]
    for item in listed or [listed]:
        if not isinstance(item, str):
            raise DataError(f"Expected a text or a list of texts, but found {item!r:.60}.")
    return listed
