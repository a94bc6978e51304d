"""Inputs from .npz, .pb and CSV files."""

import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tenon
from command import COMMAND, tenon_command
from graphs import floats, ints, make_model, normal
from zoo.large_models import run_measured

NAN = np.nan
PAIR = {"x": floats([[1, 2]])}
SINGLE = {"x": floats([[1]])}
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
        "Prices, 2024\n\nExported today,,\na,b,c\n\n1.5,-2,1234.25\n\n0.125,5,6\n,,\n \n\n",
        "Prices,in,euros\n,,\na,b,c\n1.5,-2,1234.25\n0.125,5,6\n",
        "a,b,c\r\r\n1.5,-2,1234.25\r\r\n0.125,5,6\r\r\n",
        "Na,K,Ca\n1.5,-2,1234.25\n0.125,5,6\n",
        ",a,b,c\nx,1.5,-2,1234.25\ny,0.125,5,6\n",
        "Prices\n1.5,-2,1234.25\n0.125,5,6\n",
        ",a,b,c\n0,1.5,-2,1234.25\n1,0.125,5,6\n",
        "a,b,c,\n1.5,-2,1234.25,\n0.125,5,6,\n",
    ],
)
def test_csv_as_people_save_it(text):
    assert_same(read_csv(text), {"x": TABLE})


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_csv_in_utf16(encoding):
    text = "\ufeffé\t𝛽\tc\n1.5\t-2\t1234.25\n0.125\t5\t6"
    assert_same(read_csv(text, None, encoding), {"x": TABLE})


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a,b\n1,1\n,\n3,3\n", [[1, 1], [NAN, NAN], [3, 3]]),
        ("a\tb\n\t\n3\t3\n", [[NAN, NAN], [3, 3]]),
        ("1;1\n;\n;\n3;3\n", [[1, 1], [NAN, NAN], [NAN, NAN], [3, 3]]),
        (",a,b\nx,,\ny,NA,NA\nz,3,3\nw,,\n", [[NAN, NAN], [NAN, NAN], [3, 3], [NAN, NAN]]),
        ("a,b\n#N/A,#N/A\n3,3\n", [[NAN, NAN], [3, 3]]),
        ('a\n1\n""\n3\n""\n\n', [[1], [NAN], [3], [NAN]]),
        ("0\n1\n2\n", [[0], [1], [2]]),
        ("0,1\n", [[0, 1]]),
    ],
)
def test_csv_keeps_every_row(text, rows):
    table = {"x": floats(rows)}
    assert_same(read_csv(text, table), table)


@pytest.mark.parametrize("mark", ".,")
def test_csv_finds_its_decimal_mark_far_below(mark):
    text = "a;b\n" + f"1{mark}250;2\n" * 5000 + f"0{mark}5;2\n"
    table = {"x": floats([[1.25, 2]] * 5000 + [[0.5, 2]])}
    assert_same(read_csv(text, table), table)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_csv_holds_integers_to_their_range(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    table = {"x": np.array([[least, most]], dtype)}
    assert_same(read_csv(f"a,b\n{least}.0,{most}\n", table), table)
    for beyond in (2 * least - 1, 2 * most + 2):
        with pytest.raises(tenon.errors.InvalidArgument, match="line 2 is not a value of"):
            read_csv(f"a,b\n{beyond},1\n", table)


def test_a_large_csv_takes_about_twice_its_numbers():
    block = normal(1000, 50)
    np.savetxt("block.csv", block, "%.8g", ",")
    Path("data.csv").write_bytes(Path("block.csv").read_bytes() * 150)
    onnx.save(make_model("y = ReduceMax(x)", {"x": block}, shapes="batch"), "model.onnx")
    start = time.thread_time()
    found = tenon.read_inputs("model.onnx", "data.csv")["x"]
    assert time.thread_time() - start < 1
    np.testing.assert_allclose(found[-1000:], block, 2e-7)
    command = [*COMMAND, "run", "model.onnx", "-i"]
    idle, busy = (run_measured([*command, file])[1] for file in ("block.csv", "data.csv"))
    assert busy - idle < 2.2 * 150 * block.nbytes
    limited = ["run", "model.onnx", "-i", "data.csv", "--memory-limit"]
    tenon_command(*limited, "100MiB")
    assert "limit" in tenon_command(*limited, "16MiB", status=1)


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
        ("0,1\n0.5,0.25\n", PAIR, "line 1 only counts from 0"),
        (",0,1\n0,0.5,0.25\n", PAIR, "line 1 only counts from 0"),
        ("0\n0.5\n", SINGLE, "line 1 only counts from 0"),
        ("a,b,c\n#N/A,#DIV/0!,#REF!\n4,5,6\n", None, '"#DIV/0!" in column 2 of line 2'),
        ("#REF!,#REF!,#NAME?\n4,5,6\n", None, '"#REF!" in column 1 of line 1'),
        ("a,b,c\nlost,lost,lost\n4,5,6\n", None, '"lost" in column 1 of line 2'),
        ("a,b,c\nlost,,\n4,5,6\n", None, '"lost" in column 1 of line 2'),
        ("1,2,lost\nu,v,w\n4,5,6\n", None, "line 1 may be data or a title"),
        ("a\n1\nx\n2\n", SINGLE, "line 2 may be data or a title"),
        (",a,b\nx,1,2\ny,4,5\nTotal,5,7\n", PAIR, 'line 4 is labelled "Total"'),
        (",a,b\nx,1,2\nSubtotal:,1,2\ny,4,5\n", PAIR, 'line 3 is labelled "Subtotal:"'),
        (",a,b\nx,1,2\ny,4,5\nAll,5,7\n", PAIR, 'line 4 is labelled "All"'),
        ("city,unit_price,count\na,1,2\nGrand Total,1,2\n", COLUMNS, "line 3 is labelled"),
        ("a,b\n1,2\n,\n,\n", PAIR, "line 3 ends the table with empty cells"),
        (",\n1,2\n", PAIR, "line 1 starts the table with empty cells"),
        ("a\n1\n\n3\n", SINGLE, "line 3 is blank"),
        ("a,b\n1,2\na,b\n3,4\n", PAIR, "line 3 repeats the header"),
        ('count,unit_price,city\n1,2,"a\n3,4,"b\n', COLUMNS, "quote that opens on line 2"),
        ('"a\nb",c\n1,2\n3,x\n', PAIR, '"x" in column 2 of line 4'),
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
