"""Files as people save them."""

import bz2
import csv
import gzip
import io
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_files import load, pairs, values, write

from lightning_gnn import GraphWarning, InputError
from lightning_gnn._tabular import features, table, text
from lightning_gnn._tabular.cells import with_nulls
from lightning_gnn.datasets import TablesDataset

PLAIN = "source,target,weight\né,007,1.5\n007,NA,2\nNA,7,1000.25\n"
BARE = "10 2\n2 3\n3 44\n"
FORMS = {
    "plain": PLAIN,
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "bom": "\ufeff" + PLAIN,
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 without a mark": PLAIN.encode("utf-16-le"),
    "windows": PLAIN.encode("cp1252"),
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
    "bzip2": bz2.compress(PLAIN.encode()),
    "zstd": pa.compress(PLAIN.encode(), "zstd", asbytes=True),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "aligned": PLAIN.replace(",", "   "),
    "european": PLAIN.replace(",", ";").replace(".", ",").replace("1000", "1.000"),
    "thousands": PLAIN.replace("1000.25", '"1,000.25"'),
    "told": "sep=;\n" + PLAIN.replace(",", ";"),
    "spaces": PLAIN.replace(",", " , "),
    "quoted after spaces": PLAIN.replace(",", ', "')
    .replace(', "', '", "')
    .replace("\n", '"\n"')[:-1]
    .join(['"', ""]),
    "gephi": PLAIN.replace("source,target,weight", "Source,Target,Weight"),
    "comments": "# made, today\n% by\n" + PLAIN.replace("\nNA", "\n# a, b\n#note\nNA"),
    "header as comment": "# Directed graph\n# FromNodeId,ToNodeId,weight\n"
    + PLAIN.partition("\n")[2],
    "titles": "My graph,,\nExported,today\n\n" + PLAIN,
    "blank rows": PLAIN.replace("\nNA", "\n\n  \n,,\nNA") + ",,\n\n",
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "totals": PLAIN + "Total,,1003.75\n",
    "fence": f"```csv\n{PLAIN}```\n",
    "gremlin": PLAIN.replace("source,target,weight", "~from,~to,weight:Double"),
    "neo4j": PLAIN.replace("source,target,weight", ":START_ID,:END_ID,weight:float"),
    "reversed": "\n".join(",".join(row.split(",")[::-1]) for row in PLAIN.split()),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("forgiving", [False, True])
def test_every_form_gives_the_same_edges(form, forgiving, monkeypatch):
    if forgiving:
        monkeypatch.setattr(text, "_parse_with_pyarrow", lambda *_: None)
    graph = load(FORMS[form], directed=True)
    assert pairs(graph) == [("é", "007"), ("007", "NA"), ("NA", "7")]
    assert graph.edge_attrs["edge_weight"][graph.e_id.argsort()].tolist() == [1.5, 2, 1000.25]


@pytest.mark.parametrize(
    "content",
    [
        BARE,
        BARE.replace(" ", ","),
        BARE.replace(" ", "\t").replace("\n", "\t\n"),
        BARE.replace("2 3", " 2\t 3"),
        "% sym\n% 3 4 4\n" + BARE,
        "A report\n\n" + BARE.replace(" ", "\t"),
        "Values,\nleft_1,left_2\n" + BARE.replace(" ", ","),
    ],
)
def test_the_first_edge_of_a_file_without_familiar_names_is_kept(content):
    assert pairs(load(content, directed=True)) == [("10", "2"), ("2", "3"), ("3", "44")]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "rows", [[("£", "£"), ("£", "1"), ("£", "1")], [("x_y", "ÅÄÖ"), ("µm", "½")]]
)
def test_symbols_do_not_change_the_encoding(rows, encoding):
    content = "from,to\n" + "".join(f"{source},{target}\n" for source, target in rows)
    assert pairs(load(content.encode(encoding), directed=True)) == rows


def test_compression_is_known_by_content_and_not_by_name():
    unpacked = TablesDataset(write("edges.csv.gz", PLAIN)).load()
    assert unpacked.fingerprint == load(gzip.compress(PLAIN.encode())).fingerprint


def test_a_first_row_of_words():
    assert len(pairs(load("ann,bob\nbob,cy\n", directed=True))) == 2
    assert len(pairs(load("u1,u2\nu3,u4\n", directed=True))) == 2
    assert len(pairs(load("ann,bob\ncy,di\n", "id\nann\nbob\ncy\ndi\n", directed=True))) == 2
    assert len(pairs(load("boss,worker\ncy,di\n", "id\ncy\ndi\n", directed=True))) == 1
    with pytest.raises(InputError, match="Set header"):
        load("ann,bob\ncy,di\n")
    assert len(pairs(load("ann,bob\ncy,di\n", directed=True, header=False))) == 2


ids = (
    st.text(
        st.characters(exclude_categories=["Cs", "Cc", "Z"]) | st.sampled_from(' ,;"|'),
        min_size=1,
        max_size=6,
    )
    .map(str.strip)
    .filter(bool)
)


@given(st.lists(st.tuples(ids, ids), min_size=1, max_size=8), st.sampled_from(",;\t"))
@pytest.mark.filterwarnings("ignore::lightning_gnn.GraphWarning")
def test_ids_come_back_as_they_were_typed(rows, separator):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([("source", "target"), *rows])
    assert pairs(load(file.getvalue(), directed=True, comments=False)) == rows


def test_ids_that_look_like_comments():
    assert pairs(load("from,to\n#ai,#ml\nx,#ai\n", directed=True)) == [("#ai", "#ml"), ("x", "#ai")]
    with pytest.raises(InputError, match="line 3 could be a comment"):
        load("from,to\n1,2\n#2,3\n3,1\n")
    assert len(pairs(load("from,to\n1,2\n#2,3\n3,1\n", directed=True, comments=True))) == 2


def column(*cells, separator=",", **options):
    rows = "".join(f'n{i}{separator}"{cell}"\n' for i, cell in enumerate(cells))
    return values(load("from,to\nn0,n1\n", f"id{separator}v\n{rows}", **options), "v")


def day(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e3", "n/a", "", "-2"], [1000, None, None, -2]),
        (["(3.5)", "2-", "\N{MINUS SIGN}1", "1 234.5"], [-3.5, -2, -1, 1234.5]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["5 kg", "7.5 kg"], [5, 7.5]),
        (["TRUE", "no", ""], [1, 0, None]),
        (["1700000000001", "1700000000002"], [1700000000001, 1700000000002]),
        (["2024-01-31", "2024-02-01T12:00:00+02:00"], [day(2024, 1, 31), day(2024, 2, 1, 10)]),
        (["31/01/2024", "01/02/2024"], [day(2024, 1, 31), day(2024, 2, 1)]),
        (["1/31/2024 9:30", "2/1/2024"], [day(2024, 1, 31, 9, 30), day(2024, 2, 1)]),
        (["NA", "DE", "NA", ""], [["NA"], ["DE"], ["NA"], []]),
        (["00501", "10001", "10001"], [["00501"], ["10001"], ["10001"]]),
        (["b|a", "a | a", ""], [["a", "b"], ["a"], []]),
        (["e\u0301", "é", "e"], [["é"], ["é"], ["e"]]),
    ],
)
def test_cells(cells, expected):
    found = column(*cells)
    assert found == (
        expected
        if isinstance(expected[0], list)
        else [
            v if v is None else pytest.approx(v, abs=1e-3 if abs(v) < 1e6 else 0.1)
            for v in expected
        ]
    )


def test_cells_that_can_be_read_in_two_ways():
    with pytest.raises(InputError, match="line 2: 'v' is '1,234'.*Set decimal"):
        column("1,234", "5,678")
    assert column("1.234", "5", decimal=",") == pytest.approx([1234, 5])
    with pytest.raises(InputError, match="Set date_format"):
        column("01/02/2024", "03/04/2024")
    found = column("01/02/2024", "03/04/2024", date_format="%d/%m/%Y")
    assert found == [day(2024, 2, 1), day(2024, 4, 3)]
    assert column("NA", "DE", "DE", na=["NA"]) == [[], ["DE"], ["DE"]]
    assert column("-9", "1", "3", na={"v": [-9]}) == [None, 1, 3]
    assert column("5", "6", kinds={"v": "category"}) == [["5"], ["6"]]


def test_times_keep_all_their_digits():
    for cells, expected in [
        (["1700000000000000001", "5"], [1700000000000000001, 5]),
        (["1289241911.72836", "5"], [1289241911.72836, 5]),
        (["2024-01-31", "2038-02-01 00:00:01"], [int(day(2024, 1, 31)), int(day(2038, 2, 1)) + 1]),
    ]:
        graph = load("from,to,time\na,b,{}\nb,c,{}\n".format(*cells), directed=True)
        times = graph.edge_attrs["edge_time"]
        assert (times.tolist(), times.element_size()) == (expected, 8)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("from,to\n", "has no rows"),
        ("from,to\n\n1,2\n3\n4,5\n", "line 4 has 1 cell"),
        ("1,2\n3,4,5\n6,7\n", "line 2 has 3 cell"),
        ("from,to\n1,2\n\n# c\n,3\n", "line 5: 'from' is empty"),
        ('from,to,note\n1,2,"5 inch\n2,3,x\n3,4,y\n', "line 2: a quotation mark"),
        ("from,to,weight\n1,2,3\n2,3,#DIV/0!\n3,4,1\n", "line 3: 'weight' is '#DIV/0!'"),
        ("from,to,weight\n1,2,inf\n", "infinite"),
        ("from,to\n-,-\n1,2\n", "units"),
        ("1 2 5\n2 3 6\n", "3 columns and no header"),
        ("userId,movieId\n1,1\n2,1\n", "source_type and target_type"),
        ("cat,dog,owl\n1,2,3\n", "Set source and target"),
        (b"PK\x03\x04", "workbook"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:30], "cut off"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:10] + b"\xff" * 30, "damaged"),
        (b"a,b\n\x81,c\n", "not Windows-1252"),
    ],
)
def test_refusals_name_the_place_and_the_remedy(content, message):
    with pytest.raises(InputError, match=f"(?=.*edges.csv).*{message}"):
        load(content)


def test_doubtful_spellings_are_pointed_out():
    with pytest.warns(GraphWarning, match="2 and 2.0"):
        load("from,to\n1,2.0\n2,3.0\n")
    with pytest.warns(GraphWarning, match="'Knows' and 'knows'"):
        load("from,to,relation\n1,2,knows\n2,3,Knows\n")


def test_limits(monkeypatch):
    with pytest.raises(InputError, match="limit of 50,000"):
        load(",".join(["1"] * (table.MAX_COLUMNS + 1)))
    for rows in (0, 500):
        with pytest.raises(InputError, match=f"line {rows + 2}: a cell is longer"):
            load("from,to\n" + "1,2\n" * rows + "1," + "x" * (table.MAX_CELL + 1))
    monkeypatch.setattr(features, "MAX_CATEGORIES", 2)
    with pytest.raises(InputError, match="limit of 2"):
        column("a", "b", "c", "a")


def test_empty_cells_in_a_sliced_column_leave_the_others_whole():
    column = pa.chunked_array([pa.array(["aa", "bb", "", "cc", "dd"])[1:]])
    assert with_nulls(column, pc.equal(column, "")).to_pylist() == ["bb", None, "cc", "dd"]
