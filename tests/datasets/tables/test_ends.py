"""Which columns are the ends, whether equal ids are one node, and the direction."""

import numpy as np
import pytest
from table_files import load, pairs

from lightning_gnn import GraphWarning, InputError


def test_the_types_in_each_row_keep_equal_ids_apart():
    rows = "".join(f"{i},{i % 3 + 1},user,item\n" for i in (1, 2, 3))
    graph = load(f"source,target,source_type,target_type\n{rows}")
    assert (graph.num_nodes, graph.schema.node_types) == (6, ("item", "user"))
    mixed = load(f"from,to,from_type,to_type\n{rows}1,2,user,user\n")
    assert (mixed.num_nodes, mixed.schema.relations) == (6, ("user to item", "user to user"))


def test_two_numberings_without_a_header_are_named():
    random = np.random.default_rng(0)
    ratings = zip(random.integers(1, 40, 500), random.integers(1, 70, 500), strict=True)
    text = "".join(f"{user}\t{item}\t4\t88125094{user % 10}\n" for user, item in ratings)
    columns = {"source": 0, "target": 1, "weight": 2, "time": 3}
    with pytest.warns(GraphWarning, match="share some numbers.*source_type"):
        load(text, **columns)
    assert load(text, **columns, source_type="user", target_type="item").num_nodes == 39 + 69


def test_the_ends_that_the_user_names_are_taken():
    rows = "".join(f"{i},{(i + 1) % 9},{100 + i},{i}.5,0.{i},web\n" for i in range(9))
    text = f"payer,payee,order_id,amount,fee,channel\n{rows}"
    assert load(text, source="payer", target="payee").num_nodes == 9


def test_a_start_and_an_end_in_time_are_no_nodes():
    calls = [("ann", "bob"), ("bob", "cy"), ("cy", "ann")]
    rows = [f"{a},{b},{1700000000 + i},{1700000100 + i}\n" for i, (a, b) in enumerate(calls)]
    assert pairs(load("caller,callee,start,end\n" + "".join(rows), directed=True)) == calls


@pytest.mark.parametrize(
    ("preamble", "directed"),
    [
        ("%%MatrixMarket matrix coordinate pattern general\n3 3 2\n", True),
        ("%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n", False),
        ("# Directed graph (each unordered pair of nodes is saved once): a.txt\n", True),
        ("# Undirected graph: a.txt\n", False),
        ("% asym unweighted\n", True),
        ("% sym unweighted\n", False),
    ],
)
def test_a_file_that_states_its_direction_is_read_so_unless_an_option_does(preamble, directed):
    text = f"{preamble}2 1\n3 2\n"
    assert load(text).num_edges == (2 if directed else 4)
    assert load(text, directed=not directed).num_edges == (4 if directed else 2)


def test_an_id_in_two_spellings_is_named():
    with pytest.warns(GraphWarning, match=r"ids 7 and 7\.0"):
        load("source,target\n7,8\n8,7.0\n")


def test_an_unclear_pair_of_ends_is_refused():
    with pytest.raises(InputError, match="Set source and target"):
        load("alpha,beta,gamma\na,b,c\nb,c,a\n", header=True)


def test_a_matrix_s_values_are_weights_and_its_shape_gives_the_types():
    banner = "%%MatrixMarket matrix coordinate real general\n%\n"
    square = load(f"{banner}3 3 2\n1 2 0.5\n2 3 4\n")
    assert (square.num_nodes, square.edge_attrs["edge_weight"].tolist()) == (3, [0.5, 4])
    oblong = load(f"{banner}2 3 2\n1 2 0.5\n2 3 4\n")
    assert (oblong.num_nodes, oblong.schema.node_types) == (4, ("column", "row"))


def test_times_of_day_are_no_nodes():
    text = "caller,callee,start,end\nann,bob,09:00:00,09:05:00\nbob,cy,10:00:00,10:01:00\n"
    assert pairs(load(text, directed=True)) == [("ann", "bob"), ("bob", "cy")]
