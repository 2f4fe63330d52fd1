"""Read what `Trained.save` and `LanguageModel.save` write."""

from typing import Any

from probjax.nn.language import LanguageModel, Vocabulary
from probjax.nn.trained import KIND, Trained, from_content
from probjax.runtime import storage
from probjax.runtime.problems import Problem


def load_network(path: storage.PathLike, model: Any = None) -> Trained | LanguageModel:
    """A file of the kind "network".

    `model` is needed only for the user's own code: a network of the same form, the likelihood
    function, or the pair of them.
    """
    content = storage.read(path, KIND, [Problem, Vocabulary])
    language = content.pop("language", None)
    trained = from_content(content, model)
    return trained if language is None else LanguageModel(trained, **language)
