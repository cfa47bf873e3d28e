"""Free text as features."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from lightning_gnn import InputError
from lightning_gnn.datasets import DatabaseDataset, TablesDataset
from lightning_gnn.graph.features import dense

TEXTS = [
    "the cat sat on the mat",
    "a dog sat on a log today",
    "graphs have nodes and also edges",
    None,
]
NODES = pd.DataFrame({"id": range(4), "about": TEXTS})
EDGES = pd.DataFrame({"source": [0], "target": [1]})


def features(graph):
    return dense(graph.features).numpy()[:, : graph.schema.columns[0].width]


def test_prose_becomes_tf_idf_in_tables_and_in_databases():
    vectors = TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+").fit_transform(
        [t or "" for t in TEXTS]
    )
    for dataset in (TablesDataset(EDGES, NODES), DatabaseDataset({"pages": NODES})):
        graph = dataset.load()
        assert graph.schema.columns[0].kind == "text"
        assert np.allclose(
            features(graph) @ features(graph).T, (vectors @ vectors.T).toarray(), atol=1e-3
        )


def test_new_text_is_weighted_as_in_training():
    trained = TablesDataset(EDGES, NODES).load()
    nodes = pd.DataFrame({"id": [0, 1], "about": [TEXTS[0], "unheard words"]})
    new = TablesDataset(EDGES, nodes).load_for(trained.schema, False).aligned(trained.spec)
    assert np.allclose(features(new)[0], features(trained)[0]) and not features(new)[1].any()


def test_version_1_leaves_prose_out_and_kinds_asks_for_short_text():
    assert TablesDataset(EDGES, NODES[:3], rules=1).load().features is None
    names = NODES.assign(about=["red fox", "red hen", "blue", "東京"])
    assert TablesDataset(EDGES, names).load().features is None
    x = features(TablesDataset(EDGES, names, kinds={"about": "text"}).load())
    assert np.count_nonzero(x, 1).tolist() == [2, 2, 1, 2] and x[0] @ x[1] > 0


def test_a_model_embeds_each_text_once_and_is_cached(monkeypatch):
    calls = []

    def encode(texts, **options):
        calls.append((texts, options["show_progress_bar"]))
        return np.array([[len(text), 1.0] for text in texts])

    def load(name, trust_remote_code):
        assert not trust_remote_code
        return SimpleNamespace(encode=encode)

    monkeypatch.setitem(
        sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=load)
    )
    for _ in range(2):
        graph = TablesDataset(EDGES, NODES, text_model="lengths").load()
    assert features(graph)[:, 0].tolist() == [len(text or "") for text in TEXTS]
    assert calls == [(TEXTS[:3], True)]
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(InputError, match=r"lightning-gnn\[text\]"):
        TablesDataset(EDGES, NODES, text_model="another").load()
