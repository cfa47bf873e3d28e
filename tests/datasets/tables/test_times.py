"""Times that are compared are on one scale, and a split that follows time is one by time."""

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import QUIET, STOCK

from lightning_gnn import Graph, GraphDataModule, GraphModule, GraphWarning, InputError, check, run
from lightning_gnn.datasets import TablesDataset
from lightning_gnn.encoders import TGAT, GraphSAGE
from lightning_gnn.tasks import LinkTask, NodeTask

START, DAY = 1_700_006_400, 86_400  # a midnight


def people(count=90):
    """One a day, each at 09:00."""
    random = np.random.default_rng(0)
    times = START + DAY * np.arange(count) + 9 * 3600
    columns = {"size": random.normal(size=count), "label": np.arange(count) % 2, "time": times}
    return pd.DataFrame({"id": [f"n{i}" for i in range(count)], **columns})


def events(count=600, nodes=90, days=90):
    random = np.random.default_rng(1)
    source = random.integers(nodes, size=count)
    target = (source + random.integers(1, 6, count)) % nodes
    times = np.sort(START + random.integers(days * DAY, size=count))
    ends = {"source": [f"n{i}" for i in source], "target": [f"n{i}" for i in target]}
    return pd.DataFrame({**ends, "time": times})


def with_stages(nodes):
    return nodes.assign(split=np.repeat(["train", "val", "test"], len(nodes) // 3))


def tables(edges, nodes=None, task=None, **options):
    return GraphDataModule(TablesDataset(edges, nodes, verbose=False, **options), task)


def trained(data, encoder):
    model = GraphModule(encoder, baselines=False)
    run(model, data, "run", max_epochs=1, seed=0, **QUIET)
    return model


def assert_sees_only_the_past(data):
    data.pair(GraphSAGE(hidden=4).build(data.spec))
    batches = list(data.test_dataloader())
    assert sum(batch.num_edges for batch in batches)
    for batch in batches:
        assert (batch.edge_time < batch.cutoff[batch.edge_index[1]]).all()


@pytest.mark.parametrize("factor", [10**3, 10**6, 10**9])
@pytest.mark.parametrize("finer", ["nodes", "edges"])
def test_nodes_and_edges_in_two_units_are_refused(factor, finer):
    frames = {"edges": events(), "nodes": people()}
    frames[finer]["time"] *= factor
    data = tables(**frames, task=NodeTask(split="time"), time="time")
    with pytest.warns(GraphWarning, match="time_unit"), pytest.raises(InputError, match="seconds"):
        data.prepare_for()


def test_tensors_in_two_units_are_refused_too():
    node_times, edge_times = 1000 * people()["time"].values, events()["time"].values
    edges = torch.randint(90, (2, 600))
    attributes = {"node_attrs": {"node_time": node_times}, "edge_attrs": {"edge_time": edge_times}}
    graph = Graph(edges, torch.randn(90, 2), torch.arange(90) % 2, **attributes)
    with pytest.raises(InputError, match=r"in seconds.*in milliseconds"):
        GraphDataModule(graph, NodeTask(split="time")).prepare_for()


def test_a_stated_unit_and_dates_give_the_graph_of_plain_seconds():
    plain = tables(events(), people(), time="time").source
    in_milliseconds = people().assign(time=lambda frame: frame["time"] * 1000)
    as_dates = events().assign(time=lambda frame: pd.to_datetime(frame["time"], unit="s"))
    mixed = tables(as_dates, in_milliseconds, time="time", time_unit={"nodes": "ms"}).source
    assert mixed.fingerprint == plain.fingerprint


def test_two_edge_files_in_two_units_are_named():
    events()[:300].to_csv("early.csv", index=False)
    events()[300:].assign(time=lambda frame: frame["time"] * 1000).to_csv("late.csv", index=False)
    with pytest.warns(GraphWarning, match=r"early\.csv are in seconds.*late\.csv are in milli"):
        tables(["early.csv", "late.csv"]).dataset.load()
    stated = tables(["early.csv", "late.csv"], time_unit={"late.csv": "ms"}).source
    assert stated.edge_attrs["edge_time"].unique().tolist() == sorted(set(events()["time"]))


def test_a_model_of_events_refuses_another_unit_and_edges_without_times():
    model = trained(tables(events(), task="link"), TGAT(hidden=8, layers=1))
    in_milliseconds = events().assign(time=lambda frame: frame["time"] * 1000)
    with pytest.raises(InputError, match=r"training are in seconds.*milliseconds"):
        L.Trainer(**STOCK).predict(model, tables(in_milliseconds))
    with pytest.raises(InputError, match="has no times"):
        L.Trainer(**STOCK).predict(model, tables(events().drop(columns="time")))


def test_edges_dated_by_their_day_are_named_or_hidden():
    by_day = events().assign(time=lambda frame: pd.to_datetime(frame["time"], unit="s").dt.date)
    options = {"task": NodeTask(split="time"), "time": "time"}
    with pytest.warns(GraphWarning, match=r"only the day.*time_resolution"):
        tables(by_day, people(), **options).prepare_for()
    data = tables(by_day, people(), time_resolution="day", **options)
    assert not (data.source.node_attrs["node_time"] % DAY).any()
    assert_sees_only_the_past(data)


@pytest.mark.parametrize("options", [{"time": "time"}, {}])
def test_a_given_split_that_follows_time_is_a_split_by_time(options):
    data = tables(events(), with_stages(people()), **options)
    assert_sees_only_the_past(data)
    assert data.sampler.plugin_name() == "temporal"
    findings = check(GraphModule(GraphSAGE(hidden=4)), data, verbose=False)
    assert findings["future_edges"].status == "pass"


def test_a_given_split_stays_static_if_it_ignores_time_or_the_task_says_so():
    shuffled = with_stages(people().sample(frac=1, random_state=0))
    assert tables(events(), shuffled, time="time").sampler.plugin_name() == "full"
    static = tables(events(), with_stages(people()), NodeTask(as_of_time=False), time="time")
    assert static.sampler.plugin_name() == "full"


def test_a_given_split_with_one_row_out_of_place_is_named():
    nodes = with_stages(people())
    nodes.loc[89, "split"] = "train"
    with pytest.warns(GraphWarning, match="nearly follows time"):
        tables(events(), nodes, time="time").prepare_for()


@pytest.mark.parametrize(("days", "status"), [(30, "warn"), (-30, "pass")])
def test_check_names_a_date_that_is_later_than_its_row(days, status):
    nodes = people()
    nodes["closed"] = pd.to_datetime(nodes["time"] + days * DAY, unit="s").astype(str)
    data = tables(events(), nodes, NodeTask(split="time"), time="time")
    finding = check(GraphModule(GraphSAGE(hidden=4)), data, verbose=False)["future_features"]
    assert finding.status == status and "'closed'" in finding.evidence


@pytest.mark.filterwarnings("ignore::lightning_gnn.errors.GraphWarning")
def test_the_order_of_rows_within_a_day_changes_no_score():
    edges = events(400, nodes=20, days=4).assign(time=lambda frame: frame["time"] // DAY * DAY)
    task = LinkTask(fractions=[0.4, 0.3, 0.3])
    model = trained(tables(edges, task=task), TGAT(hidden=8, layers=1))
    first, *others = (
        L.Trainer(**STOCK).test(model, tables(rows), verbose=False)[0]
        for rows in (edges, edges.sample(frac=1, random_state=0), edges[::-1])
    )
    assert all(scores == pytest.approx(first, abs=1e-5) for scores in others)


def test_a_split_by_time_names_the_column_that_could_be_the_time():
    with pytest.raises(InputError, match='time="time"'):
        tables(events(), people(), NodeTask(split="time")).prepare_for()


def test_a_split_may_follow_a_time_column_of_any_name():
    assert_sees_only_the_past(
        tables(events(), with_stages(people()).rename(columns={"time": "created_at"}))
    )


def test_a_later_test_after_mixed_stages_is_named():
    nodes = people().assign(split=["train", "train", "val"] * 20 + ["test"] * 30)
    with pytest.warns(GraphWarning, match="training and validation overlap"):
        tables(events(), nodes, time="time").prepare_for()


def test_a_model_of_timed_nodes_refuses_edges_without_times():
    model = trained(tables(events(), with_stages(people()), time="time"), GraphSAGE(hidden=4))
    with pytest.raises(InputError, match="has no times"):
        L.Trainer(**STOCK).predict(
            model, tables(events().drop(columns="time"), people(), time="time")
        )
