"""Whatever training reads, inference reads alike: in any format, order and spelling."""

import unicodedata
from datetime import datetime, timedelta

import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from table_files import load, pairs

from lightning_gnn import GraphDataModule, InputError
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.graph.features import dense

COUNT = 12
IDS = [f"n{i}" for i in range(COUNT)]
RING = pa.table({"source": IDS, "target": IDS[1:] + IDS[:1]})
WRITERS = {
    "nodes.csv": lambda frame, path: frame.to_csv(path, index=False),
    "nodes.tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "nodes.txt": lambda frame, path: frame.to_csv(path, index=False, sep=";", encoding="utf-16"),
    "nodes.parquet": lambda frame, path: frame.to_parquet(path, index=False),
    "nodes.feather": lambda frame, path: frame.reset_index(drop=True).to_feather(path),
    "nodes.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "nodes.jsonl": lambda frame, path: frame.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
}
CELLS = [
    st.sampled_from([0.0, 1.0]),
    st.sampled_from([0, 1]),
    st.booleans(),
    st.sampled_from(["yes", "no"]),
    st.integers(-50, 5000),
    st.integers(-4000, 4000).map(lambda count: count / 8),
    st.sampled_from(["red", "grün", "NA", "a b"]),
    st.sampled_from(["a|b", "b", "c|a"]),
    st.integers(0, 400).map(lambda days: datetime(2020, 1, 1) + timedelta(days)),
]
COLUMNS = st.one_of(
    st.lists(cells, min_size=COUNT, max_size=COUNT)
    for kind in CELLS
    for cells in (kind, st.one_of(kind, kind, st.none()))
)


def data(frame, name):
    WRITERS[name](frame, name)
    return GraphDataModule(TablesDataset(RING, name, verbose=False))


def features_by_id(graph):
    return dense(graph.features)[graph.in_order_of_ids(torch.arange(COUNT))]


@pytest.mark.parametrize("trained_on", WRITERS)
@given(
    columns=st.lists(COLUMNS, min_size=1, max_size=4),
    predicted_on=st.sampled_from(list(WRITERS)),
    order=st.permutations(range(COUNT)),
)
def test_inference_gets_the_features_of_training(trained_on, columns, predicted_on, order):
    frame = pd.DataFrame({"id": IDS, "size": range(COUNT), "label": ["a", "b"] * (COUNT // 2)})
    frame = frame.assign(**{f"c{index}": cells for index, cells in enumerate(columns)})
    training = data(frame, trained_on).prepare_for("node")
    later = data(frame.iloc[list(order), ::-1].drop(columns="label"), predicted_on)
    inference = later.prepare_for("node", training.spec, labelled=False)
    expected = features_by_id(training.graph)
    torch.testing.assert_close(features_by_id(inference.graph), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("spellings", [("0.0", "1.0"), ("False", "True"), ("0.00", "1e0")])
def test_flags_are_read_in_any_spelling(spellings):
    def flags(no, yes):
        labels = ["a", "a", "b"] * (COUNT // 3)
        return pd.DataFrame({"id": IDS, "flag": [no, yes] * (COUNT // 2), "label": labels})

    training = data(flags("0", "1"), "nodes.csv").prepare_for("node")
    inference = data(flags(*spellings), "nodes.csv").prepare_for("node", training.spec, False)
    assert torch.equal(features_by_id(inference.graph), features_by_id(training.graph))


def test_an_edge_finds_its_node_under_an_equivalent_spelling():
    decomposed = unicodedata.normalize("NFD", "José")
    graph = load(f"source,target\n7.0,{decomposed}\n", "id,size\n7,1\nJosé,2\n")
    assert pairs(graph) == [("7", "José"), ("José", "7")]
    with pytest.raises(InputError, match="compared as text"):
        load("source,target\n007,8\n", "id,size\n7,1\n8,2\n")
