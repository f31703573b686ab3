"""The embeddings of the words of --find. Once a model is converted, new words need no PyTorch."""

import functools
from importlib.metadata import version
from typing import Any

import numpy as np

from cnncli.core import cache
from cnncli.core.errors import UsageError
from cnncli.core.strips import Array
from cnncli.models.array_cache import ArrayCache
from cnncli.models.entries import get_entry_name
from cnncli.models.model import Download, Model
from cnncli.models.network import Network
from cnncli.models.sources import hub

TOKEN_COUNT = 16  # of a query, with its start and end tokens
MAX_CACHE_BYTES = 10_000_000
# The seven prompts whose mean the CLIP and OWL-ViT papers use.
TEMPLATES = (
    "itap of a {}.",
    "a bad photo of the {}.",
    "a origami {}.",
    "a photo of the large {}.",
    "a {} in a video game.",
    "art of the {}.",
    "a photo of the small {}.",
)


def embed_words(network: Network, words: tuple[str, ...]) -> Array:
    """Return a unit vector for each of `words`."""
    embeddings = ArrayCache(network.model, "words", MAX_CACHE_BYTES)

    def compute_mean(word: str) -> tuple[Array]:
        token_ids = np.array(tokenize_word(network.model, word))
        mean = network.prompt_network.load().run(token_ids)[0].mean(axis=0)
        return (mean / np.linalg.norm(mean),)

    return np.array(
        [embeddings.get_or_compute(word, functools.partial(compute_mean, word))[0] for word in words]
    )


def check_word_length(model: Model, word: str) -> None:
    if len(word.encode()) > TOKEN_COUNT - 2:  # a token has at least one byte
        tokenize_word(model, word)


def tokenize_word(model: Model, word: str) -> list[list[int]]:
    """Return the padded token ids of the templates that have room for `word`, or else of the word alone."""
    tokenizer = load_tokenizer(model)
    bare = tokenizer.encode(word).ids
    if len(bare) > TOKEN_COUNT:
        raise UsageError(
            f"--find: '{word}' has {len(bare) - 2} tokens, but {model.name} takes at most {TOKEN_COUNT - 2}",
            "Shorten it, or separate several objects with commas.",
        )
    queries = [tokenizer.encode(template.format(word)).ids for template in TEMPLATES]
    queries = [ids for ids in queries if len(ids) <= TOKEN_COUNT] or [bare]
    return [ids + [0] * (TOKEN_COUNT - len(ids)) for ids in queries]


@functools.lru_cache(2)
def load_tokenizer(model: Model) -> Any:
    from tokenizers import Tokenizer

    assert not isinstance(model.source, Download)
    names = ("vocab.json", "merges.txt") if hub.find(model.source, "vocab.json") else ("tokenizer.json",)
    paths = [path for name in names if (path := hub.find(model.source, name))]
    if len(paths) < len(names):
        raise UsageError(f"{model.name} needs vocab.json and merges.txt, or tokenizer.json")

    def convert_tokenizer() -> str:
        from cnncli.models.pytorch.adapters.transformers import read_tokenizer

        return read_tokenizer(paths[0].parent)

    key = cache.compute_key(*map(cache.compute_digest, paths), version("tokenizers"))
    return Tokenizer.from_str(
        cache.get_or_compute_json(get_entry_name(model, f"tokenizer-{key}"), convert_tokenizer)
    )
