"""`queue from table` reads what spreadsheets save, or says why it cannot."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minipool.errors import MinipoolError
from minipool.languages.submit.queueing import parse_queue
from minipool.languages.submit.tables import read_table
from tests.submit.helpers import build

SAMPLES = {"sample": ["a", "b"], "note": ["first run", ""], "size": ["3", "4"]}


def fields(tmp_path, text, statement="from table t.csv"):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return parse_queue(statement, iter(()), str(tmp_path)).fields


@pytest.mark.parametrize(
    "text",
    [
        "sample,note,size\na,first run,3\nb,,4\n",
        '\ufeff"sample","note","size"\r\n"a","first run","3"\r\n"b","","4"',
        "sample;note;size\ra;first run;3\rb;;4\r",
        "sep=;\nsample;note;size\na;first run;3\nb;;4\n",
        "sample\tnote\tsize\na\tfirst run\t3\nb\t\t4\n",
        'sample  note  size\na  "first run"  3\nb  ""  4\n',
        'sample, note, size \n a , "first run", 3\nb,  ,4\n',
        "\n,,\nsample,note,size\n,,\na,first run,3\n\n , ,\nb,,4\n,,\n",
        ",sample,note,size,,\n,a,first run,3,,\n,b,,4\n",
    ],
)
def test_every_way_to_save_it_gives_the_same_jobs(tmp_path, text):
    assert fields(tmp_path, text) == SAMPLES


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a,b\n"1,5","say ""hi"""\n', {"a": ["1,5"], "b": ['say "hi"']}),
        ("a;b\n1,5;x,y\n", {"a": ["1,5"], "b": ["x,y"]}),
        ('a,b\n"two\nlines",2\n3\n', {"a": ["two\nlines", "3"], "b": ["2", ""]}),
        ('arguments\n-x 1,2\n"a,b"\n', {"arguments": ["-x 1,2", "a,b"]}),
        ("a,b\n", {"a": [], "b": []}),
        (",,\n", {}),
    ],
)
def test_values_stay_whole(tmp_path, text, expected):
    assert fields(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Samples\nname,size\na,1\n", "if it is a title"),
        ("Soil samples\n\nname;size (mm)\na;1\n", "if it is a title"),
        ("Samples,\nname,size\na,1\n", "column 2 has values but no name"),
        ("Samples, 2026\nname,size\na,1\n", "'2026' cannot be the name.*title"),
        ("sample name,size\na,1\n", "'sample name' cannot be the name"),
        ("name,size\na,1\nb,1,5\n", "line 3 has 3 values, but line 1 names 2 columns"),
        ("name,size\na;1\n", "line 2 has 1 value"),
        ('name,size\n"a,1\nb,2\n', "line 2 is not valid CSV"),
        ("name,size\na,1\nname,size\nb,2\n", "line 3 repeats"),
        ("name,Name\na,1\n", "named twice"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(MinipoolError, match=cause):
        fields(tmp_path, text)


def test_a_slice_counts_rows_and_empty_cells_draw_no_warning(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,\n,\n2 2,\n3,\n")
    cluster = build("output = $(a)$(b)\nqueue from table [1:] t.csv", cwd=tmp_path)
    assert (cluster.columns, cluster.warnings) == ({"Out": ["2 2", "3"]}, [])


@settings(max_examples=100, derandomize=True)
@given(
    st.lists(st.tuples(*[st.text('x1 ,;\t"|').map(lambda text: f"<{text}>")] * 2)),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_saves_comes_back(rows, separator, quoting):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, quoting=quoting).writerows([("a", "b"), *rows])
    names, columns = read_table(file.getvalue().splitlines())
    assert (names, list(zip(*columns, strict=True))) == (["a", "b"], rows)
