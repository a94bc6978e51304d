"""Inputs from .npz, .pb and CSV files."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tenon
from graphs import floats, ints, make_model, normal

TABLE = floats([[1.5, -2, 1234.25], [0.125, 5, 6]])
COLUMNS = {"unit_price": floats([[2.5], [np.nan]]), "count": ints([[3], [1200]])}
COLUMNS["city"] = np.array([['Oslo, "N"'], ["Köln"]], object)


pytestmark = pytest.mark.usefixtures("in_own_folder")


def read(file, like):
    onnx.save(make_model(f"y = Identity({next(iter(like))})", like, shapes="batch"), "model.onnx")
    return tenon.read_inputs("model.onnx", file)


def read_csv(text, like=None, encoding="utf-8"):
    Path("data.csv").write_bytes(text.encode(encoding))
    return read("data.csv", like or {"x": TABLE})


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save):
    arrays = {"a": normal(300, 7), "b": ints([1, 2])}
    save("data.npz", **arrays, labels=ints([0]))
    assert_same(read("data.npz", arrays), arrays)
    with pytest.raises(tenon.errors.InvalidArgument, match='it has "a", "b", "labels"'):
        read("data.npz", {"x": TABLE})
    save("data.npz", TABLE)
    assert_same(read("data.npz", {"x": TABLE}), {"x": TABLE})
    whole = Path("data.npz").read_bytes()
    for size in range(0, len(whole) - 2, 7):
        Path("cut.npz").write_bytes(whole[:size])
        with pytest.raises(tenon.errors.InvalidProtobuf, match="cut short"):
            read("cut.npz", {"x": TABLE})


def test_pb():
    arrays = {"a": normal(2), "b": normal(3000)}
    onnx.save_tensor(numpy_helper.from_array(arrays["b"], "b"), "input_0.pb")
    assert_same(read("input_0.pb", arrays), {"b": arrays["b"]})
    Path("input_0.pb").write_bytes(Path("input_0.pb").read_bytes()[:100])
    with pytest.raises(tenon.errors.InvalidProtobuf, match="not an ONNX TensorProto"):
        read("input_0.pb", arrays)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,1234.25\n0.125,5,6",
        "a,b,c\r\n1.5,-2,1234.25\r\n0.125,5,6\r\n",
        "a,b,c\r1.5,-2,1234.25\r0.125,5,6\r",
        "\ufeff1.5, -2, 1234.25\n0.125, +5, 6e0\n",
        "a;b;c\n1,5;\u22122;1.234,25\n0,125;5;6\n",
        "1,5;-2;1\u00a0234,25\n0,125;5;6\n",
        "sep=;\na;b;c\n1.5;-2;1234.25\n0.125;5;6\n",
        "a\tb\tc\n1,5\t-2\t1234,25\n0,125\t5\t6\n",
        "a|b|c\n1.5|-2|1234.25\n0.125|5|6\n",
        "# a b c\n 1.5   -2  1234.25\n0.125 5 6 \n",
        '"a, first","b\nsecond","c"\n"1.5","-2","1,234.25"\n"0.125","5","6"\n',
        "Prices, 2024\n\nExported today,,\na,b,c\n\n1.5,-2,1234.25\n,,\n0.125,5,6\n,,\n\n",
        "Prices\n1.5,-2,1234.25\n0.125,5,6\n",
        ",a,b,c\n0,1.5,-2,1234.25\n1,0.125,5,6\n",
        "a,b,c,\n1.5,-2,1234.25,\n0.125,5,6,\n",
    ],
)
def test_csv_as_people_save_it(text):
    assert_same(read_csv(text), {"x": TABLE})


def test_csv_in_utf16():
    assert_same(read_csv("é\tb\tc\n1.5\t-2\t1234.25\n0.125\t5\t6", None, "utf-16"), {"x": TABLE})


def test_csv_of_one_column():
    column = {"x": floats([1.5, 2.25])}
    assert_same(read_csv("height\n1,5\n2,25\n", column), column)
    assert_same(read_csv("id,x\n7,1.5\n8,2.25\n", column), column)


def test_csv_columns_go_to_inputs_by_name():
    text = 'Stock\nCity,id,Unit price,count\n"Oslo, ""N""",a,2.5,3\nKöln,b,N/A,"1,200"\n'
    assert_same(read_csv(text, COLUMNS), COLUMNS)


@pytest.mark.parametrize(
    ("text", "like", "message"),
    [
        ("a,b,c\n", None, "no rows of data"),
        ("", None, "no rows of data"),
        ("1,2,3,4\n", None, 'it has 4 columns, and input "x" is float32.batch,3., which takes 3'),
        ("1,2,3\n4,5\n6,7,8\n", None, "line 2 has 2 cells"),
        ("1,2,x3\n4,5,6\n", None, '"x3" in column 3 of line 1 is not a number'),
        ("a,b,c\n1,2,3\nsum,,\n", None, '"sum" in column 1 of line 3 is not a number'),
        ("a,b\n1,2\n3,4\n", {"x": floats([1])}, "it has 2 columns"),
        ("0,1,2\n4,5,6\n", None, "line 1 only counts from 0"),
        (
            "1,234;5;6\n",
            None,
            '"1,234" in column 1 of line 1 may have a decimal mark or a thousands',
        ),
        ("1,5;2.5;3\n", None, "mixes decimal points and decimal commas"),
        ('1,2,3\n4,"5,6\n', None, "quote that opens on line 2"),
        ("unit_price,count\n1,2\n", COLUMNS, 'has none for "city"'),
        ("unit_price,count,city\n1,2.5,a\n", COLUMNS, "is not a value of int64"),
        ("unit_price,count,city,count\n1,2,a,3\n", COLUMNS, 'two columns named "count"'),
        ("unit_price,count,city\n1,2,Köln\n", COLUMNS, "line 2 is not UTF-8"),
    ],
)
def test_csv_that_is_unclear_names_the_cause(text, like, message):
    with pytest.raises(Exception, match=f'cannot read "data.csv": .*{message}'):
        read_csv(text, like, "latin-1")
