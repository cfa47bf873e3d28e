"""Keys, times, features and rules, against pandas."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from shop import RULE, START, database, label_table, shop

from lightning_gnn import GraphWarning, InputError, Seeds
from lightning_gnn.datasets import DatabaseDataset
from lightning_gnn.graph.schema import starts
from lightning_gnn.samplers import TemporalSampler

DAY = pd.Timedelta(days=1)


def keys_of(tables, **options):
    frames = {name: pd.DataFrame(columns) for name, columns in tables.items()}
    return list(DatabaseDataset(frames, verbose=False, **options).load().schema.relations[::2])


def seconds(dates):
    return ((dates - pd.Timestamp(0)) // pd.Timedelta(seconds=1)).to_numpy()


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        (
            {"categories": {"id": [1, 2]}, "p": {"category_id": [1, None, 2]}},
            ["p.category_id -> categories"],
        ),
        (
            {"Users": {"UserID": ["a", "b"]}, "m": {"ToUserID": ["a"], "userid": ["b"]}},
            ["m.ToUserID -> Users", "m.userid -> Users"],
        ),
        (
            {"parts": {"sku": ["x", "y"]}, "stock": {"n": [1, 2], "sku": ["x", "x"]}},
            ["stock.sku -> parts"],
        ),
        ({"staff": {"id": [1, 2], "manager_id": [None, 1]}}, ["staff.manager_id -> staff"]),
        (
            {"users": {"user_id": [1, 2]}, "profiles": {"user_id": [2, 1]}},
            ["profiles.user_id -> users"],
        ),
        ({"a": {"id": [1, 2]}, "b": {"id": [1, 2], "status_id": [1, 1]}}, []),
    ],
)
@pytest.mark.filterwarnings("ignore:No key joins")
def test_keys_by_their_names(tables, expected):
    assert keys_of(tables) == expected


@pytest.mark.filterwarnings("ignore:No key joins")
def test_values_check_a_name_and_the_option_overrules_it():
    tables = {
        "users": {"id": [1, 2], "mail": ["a", "b"]},
        "posts": {"user_id": [7, 8, 1], "by": ["a", "a", "b"]},
    }
    with pytest.warns(GraphWarning, match="only 33% of its values"):
        assert keys_of(tables) == []
    keys = {"posts.user_id": None, "posts.by": "users.mail"}
    assert keys_of(tables, keys=keys) == ["posts.by -> users"]
    with pytest.raises(InputError, match="Did you mean 'users'"):
        keys_of(tables, keys={"posts.by": "usrs"})


def test_dangling_and_repeated_keys_are_counted_and_refused():
    tables = shop()
    tables["orders"].loc[[4, 9], "customer_id"] = 7
    with pytest.raises(
        InputError, match=r"row 5: 'customer_id' is 7 \(and 1 more\).*allow_dangling"
    ):
        database(tables).load()
    allowed = database(tables, allow_dangling=True)
    assert allowed.load().num_edges == database().load().num_edges - 4
    assert any("2 dangling" in note for note in allowed.notes)
    tables["customers"].loc[5, "id"] = 100
    with pytest.raises(InputError, match="row 6: 'id' is 100, as in an earlier row"):
        database(tables).load()


def test_a_row_takes_the_time_of_what_it_refers_to():
    tables = shop()
    graph = database(tables).load()
    times, types = graph.node_attrs["node_time"], graph.node_attrs["node_type"]
    placed = seconds(tables["orders"].placed)
    assert graph.schema.node_types == ("customers", "items", "orders")
    assert times[types == 2].tolist() == placed.tolist()
    assert times[types == 1].tolist() == placed[tables["items"].order_id].tolist()
    assert times[types == 0].max() < placed.min()


def test_a_row_counts_only_strictly_before_and_a_date_is_its_age():
    tables = shop()
    graph, order = database(tables).load(), tables["orders"].iloc[40]
    time, node = seconds(pd.Series([order.placed]))[0], order.customer_id - 100
    earlier = tables["orders"].query("customer_id == @order.customer_id and placed < @order.placed")
    sampler = TemporalSampler([-1], per_relation=True)
    for cutoff, count in ((time, len(earlier)), (time + 1, len(earlier) + 1)):
        batch = sampler.sample(graph, Seeds([node], [cutoff]))
        assert batch.num_edges == count == batch.block.degree()[0]
    column, start = next(
        (c, start) for c, start in starts(graph.schema.columns) if c.name == "born"
    )
    age = time + 1 - seconds(tables["customers"].born)[node]
    assert batch.x[0, start] == pytest.approx(math.asinh(100 * age / column.scale) / 3, rel=1e-5)


def test_nothing_from_validation_on_reaches_scaling_or_vocabularies():
    tables, split = shop(), {"split_times": ["2020-10-01", "2020-12-01"]}
    expected = database(tables, **split).load().schema.columns
    orders = tables["orders"]
    total = next(column for column in expected if column.name == "total")
    assert total.mean == pytest.approx(orders.total[orders.placed < "2020-10-01"].mean())
    orders.loc[orders.placed >= "2020-10-01", ["total", "status"]] = 1e4, "new"
    assert database(tables, **split).load().schema.columns == expected


def test_a_forgotten_time_is_named():
    tables = shop()
    tables["reviews"] = tables["orders"][["customer_id"]].assign(written=tables["orders"].placed)
    with pytest.warns(GraphWarning, match="add {reviews: written} to times"):
        database(tables).load()
    with pytest.raises(InputError, match="no table has times"):
        database(times=None, labels=label_table(database().load())).load()


def test_times_that_are_years():
    tables = shop(days=3000)
    tables["orders"]["placed"] = tables["orders"].placed.dt.year
    graph = database(tables, rule={"table": "orders", "window": 1, "aggregate": "count"}).load()
    assert graph.label_rows["time"].unique().tolist() == list(range(2021, 2028))
    assert graph.label_rows["y"].sum() == (tables["orders"].placed > 2021).sum()
    with pytest.raises(InputError, match="a number, as the times are"):
        database(tables).load()
    with pytest.raises(InputError, match="plain numbers, but .* are dates"):
        database(tables, times={"orders": "placed", "customers": "born"}).load()


@pytest.mark.parametrize(
    "entries",
    [
        {},
        {"aggregate": "count", "filter": ["status == paid", "total > 30"]},
        {"aggregate": "sum", "column": "amount", "table": "items", "active": "2w"},
        {"aggregate": "mean", "column": "total", "closed": "left"},
    ],
)
def test_a_rule_gives_the_labels_of_a_loop_in_pandas(entries):
    tables, rule = shop(), RULE | entries
    found = label_table(database(tables, rule=rule).load())
    events = tables["orders"].merge(tables["items"]) if "table" in entries else tables["orders"]
    expected = {}
    for cutoff in found.time.unique():
        inside = events[
            events.placed.between(cutoff, cutoff + 30 * DAY, rule.get("closed", "right"))
        ]
        inside = inside.query("status == 'paid' and total > 30") if "filter" in rule else inside
        recent = events[events.placed.between(cutoff - 14 * DAY, cutoff, "left")]
        for customer in recent.customer_id if "active" in rule else tables["customers"].id:
            values = inside[rule.get("column", "total")][inside.customer_id == customer]
            label = values.agg(rule["aggregate"]) if "aggregate" in rule else min(1, len(values))
            expected |= {} if np.isnan(label) else {(customer, cutoff): pytest.approx(label)}
    assert found.set_index(["id", "time"]).label.to_dict() == expected
    first, last = (found.groupby("split").time.agg(end) for end in ("min", "max"))
    assert last.train + 30 * DAY <= first.val and last.val + 30 * DAY <= first.test
    assert first.train > START and last.test + 30 * DAY <= events.placed.max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rule": RULE | {"windw": 1}}, "Did you mean 'window'"),
        ({"rule": RULE | {"window": "1 month"}}, "hours, days or weeks"),
        ({"rule": RULE | {"window": "200d"}}, "No whole window fits into training"),
        ({"rule": RULE | {"filter": "status == payed"}}, "Did you mean 'paid'"),
        ({"rule": RULE | {"filter": "total > 1 or total < 0"}}, "cannot work"),
        ({"rule": RULE | {"aggregate": "sum"}}, "has a column just if"),
        ({"rule": RULE, "label": "city"}, "both give the labels"),
        ({"entity": "customer"}, "Did you mean 'customers'"),
        ({"times": {"orders": "plced"}}, "Did you mean 'placed'"),
        ({"ignore": ["orders.totl"]}, "which is no column"),
        ({"split_times": ["2020-10-01", "soon"]}, "is no date"),
        ({"text_model": "any"}, "text_model has no effect"),
        (
            {"labels": pd.DataFrame({"id": [1], "date": [START], "label": [1]})},
            "no key of customers",
        ),
        (
            {"labels": pd.DataFrame({"id": [100] * 2, "date": [START] * 2, "label": [0, 1]})},
            "at this time already",
        ),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(InputError, match=message):
        database(**options).load()


def test_label_rows_from_a_file_equal_those_of_the_rule():
    graph = database().load()
    label_table(graph).to_csv("labels.csv", index=False)
    rows = database(labels="labels.csv").load().label_rows
    assert all(torch.equal(rows[name], values) for name, values in graph.label_rows.items())


@pytest.mark.filterwarnings("ignore:No key joins")
def test_memory_does_not_grow_with_the_number_of_tables():
    random = np.random.default_rng(0)
    tables = {f"t{i}": pd.DataFrame(random.random((50, 4)), columns=list("abcd")) for i in range(9)}
    assert len(DatabaseDataset(tables, verbose=False).load().features.values) == 9 * 50 * 5


def test_a_rule_rebuilds_the_positions_of_formula_one(data_root):
    folder = data_root("relational/f1")
    rule = {"table": "results", "aggregate": "mean", "column": "positionOrder", "window": "60d"}
    options = {"times": {"races": ["date", "time"]}, "split_times": ["2005-01-01", "2010-01-01"]}
    graph = DatabaseDataset(folder, entity="drivers", rule=rule, verbose=False, **options).load()
    expected = pd.read_csv(folder / "tasks/driver-position.csv", parse_dates=["date"])
    found = label_table(graph)
    found = found[found.time <= expected.date.max()].sort_values(["time", "id"])
    expected = expected.sort_values(["date", "driverId"])
    assert (len(graph.schema.relations), len(found)) == (26, len(expected))
    assert found.id.tolist() == expected.driverId.tolist()
    assert found.split.tolist() == expected.split.tolist()
    assert np.allclose(found.label, expected.label)


def test_a_key_that_dates_an_entity_after_its_own_rows_is_named():
    tables = shop()
    last = tables["orders"].groupby("customer_id").order_id.max()
    tables["customers"]["last_order_id"] = tables["customers"].id.map(last)
    with pytest.warns(GraphWarning, match="customers take their time through .*last_order_id"):
        database(tables, keys={"customers.last_order_id": "orders"}).load()


def test_a_stray_date_and_dates_as_numbers_are_named():
    tables = shop()
    orders = tables["orders"]
    with pytest.raises(InputError, match="date_format"):
        as_numbers = orders.assign(placed=orders.placed.dt.strftime("%Y%m%d").astype(int))
        database(tables | {"orders": as_numbers}, rule={"table": "orders", "window": 30}).load()
    assert database(tables | {"orders": as_numbers}, date_format="%Y%m%d").load().label_rows
    orders.loc[0, "placed"] = pd.Timestamp("2099-01-01")
    with pytest.warns(GraphWarning, match="hold no row of orders, whose last is at 2099"):
        database(tables).load()


def test_the_labels_and_empty_tables_are_no_tables_of_the_graph():
    tables, labels = shop(), label_table(database().load())
    graph = database(
        tables | {"churn": labels, "returns": tables["items"][:0]}, labels=labels
    ).load()
    assert graph.schema.node_types == ("customers", "items", "orders")


@pytest.mark.parametrize(
    "spellings", [("total > 10", "total > 1e1"), ("status <> paid", "is_paid == False")]
)
def test_two_spellings_of_a_filter(spellings):
    tables = shop()
    tables["orders"]["is_paid"] = tables["orders"].status == "paid"
    rules = ({"table": "orders", "window": "30d", "filter": text} for text in spellings)
    assert torch.equal(*(database(tables, rule=rule).load().label_rows["y"] for rule in rules))
