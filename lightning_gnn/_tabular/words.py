"""Free text as features: hashed TF-IDF, or the embeddings of a sentence-transformers model."""

import base64
import hashlib
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array
from scipy import sparse

from lightning_gnn._support.files import cached_array
from lightning_gnn._tabular.cells import Cells, any_match, is_text
from lightning_gnn.errors import InputError
from lightning_gnn.graph.schema import Column, Encoded, text_arrays

BUCKETS = 8192
# Cells with so many words on average, most of which differ, are text without an option.
PROSE_WORDS = 5
# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+"


def is_prose(cells: Cells) -> bool:
    """Whether a column holds sentences, rather than names, codes or lists."""
    if not is_text(cells.raw.type):
        return False
    texts = cells.text().drop_null()
    texts = texts.take(np.arange(0, len(texts), len(texts) // 10_000 + 1))
    if 2 * len(texts.unique()) <= len(texts) or not len(texts):
        return False
    is_list = 2 * pc.sum(pc.match_substring(texts, "|")).as_py() > len(texts)
    words = pc.count_substring_regex(texts, r"\pL\S*|\p{Han}")
    return pc.mean(words).as_py() >= PROSE_WORDS and not is_list and any_match(texts, r"\pL\pL")


def encode_text(
    cells: Cells,
    name: str,
    owner: str,
    model: str | None,
    known_rows: Array | None = None,
    buckets: int = BUCKETS,
) -> Encoded:
    """A row of features for each cell, and zeros for an empty one.

    Args:
        cells: The column. Its memory keeps the model or the words' frequencies for later data.
        name: The name of the features.
        owner: The node type that has them.
        model: The name or the folder of a sentence-transformers model, or None for TF-IDF.
        known_rows: The cells from which the words' frequencies may be counted. None is all.
        buckets: The number of columns that words are hashed into.
    """
    texts, codes = cells.distinct()
    key, memory = f"text of {owner}.{name.casefold()}", cells.memory
    trained = memory.training.get(key, "")
    if trained:
        model = trained.removeprefix("model ") if trained.startswith("model ") else None
    if model:
        memory.decided[key] = f"model {model}"
        vectors = _embedded(texts, model)
        matrix: Any = np.vstack([vectors, np.zeros((1, vectors.shape[1]), np.float32)])[codes]
        return Encoded(Column(name, "text", size=matrix.shape[1]), matrix)

    counts = _word_counts([*texts.to_pylist(), ""], buckets)
    if trained:
        weights = np.frombuffer(zlib.decompress(base64.b64decode(trained)), "<f2")
    else:
        weights = _inverse_frequencies(counts[codes if known_rows is None else codes[known_rows]])
    memory.decided[key] = base64.b64encode(zlib.compress(weights.tobytes())).decode()
    counts.data = (1 + np.log(counts.data)) * weights[counts.indices]
    counts.eliminate_zeros()
    lengths = np.sqrt(counts.power(2).sum(1))
    counts.data /= lengths.repeat(np.diff(counts.indptr))
    return Encoded(Column(name, "text", size=buckets), counts[codes])


def _word_counts(texts: list[str], buckets: int) -> sparse.csr_array:
    from sklearn.feature_extraction.text import HashingVectorizer  # which takes a while to load

    options = {"alternate_sign": False, "norm": None, "dtype": np.float32}
    hasher = HashingVectorizer(n_features=buckets, token_pattern=_WORD, **options)
    return sparse.csr_array(hasher.transform(texts))


def _inverse_frequencies(counts: sparse.csr_array) -> Array:
    """A word that training never sees gets 0, since its weights would stay random."""
    documents = np.bincount(counts.indices, minlength=counts.shape[1])
    weights = 1 + np.log((1 + counts.shape[0]) / (1 + documents))
    return np.where(documents > 0, weights, 0).astype("<f2")


def _embedded(texts: pa.Array, model: str) -> Array:
    def embed() -> Array:
        try:
            from sentence_transformers import SentenceTransformer
        except ImportError:
            raise InputError(
                "text_model needs sentence-transformers: pip install 'lightning-gnn[text]'"
            ) from None
        try:
            encoder = SentenceTransformer(model, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"text_model={model!r} cannot be loaded ({str(error).splitlines()[0]}). Give the "
                "name of a sentence-transformers model, or its folder."
            ) from error
        options = {"normalize_embeddings": True, "show_progress_bar": True}
        vectors = encoder.encode(texts.to_pylist() or [""], **options)
        return np.asarray(vectors, np.float32)[: len(texts)]

    content = hashlib.sha256(model.encode())
    for part in text_arrays(texts) if len(texts) else ():
        content.update(part.numpy().data)
    return cached_array(f"text-{content.hexdigest()[:32]}", embed)
