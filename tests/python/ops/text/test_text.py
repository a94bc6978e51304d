"""The operators on strings, and TfIdfVectorizer."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from graphs import floats, ints
from lone_node import LoneNode, strings
from tenon import errors


def text_node(operator, outputs=1, **attributes):
    return LoneNode(operator, outputs, domain="", opset=20, **attributes)


@pytest.mark.parametrize(
    ("left", "right"), [((2, 1, 3), (4, 1)), ((), (2,)), ((0, 2), (1,)), ((), ())]
)
def test_concat_broadcasts(left, right):
    x, y = (
        np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(str) for shape in (left, right)
    )
    found = text_node("StringConcat")(strings(x), strings(y))
    assert_array_equal(found, strings(np.char.add(x, y)), strict=True)


@pytest.mark.parametrize("delimiter", [None, "", " ", "--", "é"])
@pytest.mark.parametrize("maxsplit", [None, 0, 1, 2])
def test_split_is_like_pythons(delimiter, maxsplit):
    texts = ["", " ", " a  b\tc\n", "a---b--", "é\u3000è\u00a0àé", "one"]
    limit = -1 if maxsplit is None else maxsplit
    pieces = [
        (text if delimiter else text.strip()).split(delimiter or None, limit) for text in texts
    ]
    width = max(map(len, pieces))
    node = text_node("StringSplit", 2, delimiter=delimiter, maxsplit=maxsplit)
    found, counts = node(strings(texts).reshape(2, 3))
    padded = strings([row + [""] * (width - len(row)) for row in pieces])
    assert_array_equal(found, padded.reshape(2, 3, width), strict=True)
    assert_array_equal(counts, ints(list(map(len, pieces))).reshape(2, 3), strict=True)


def test_split_of_a_scalar_and_of_nothing():
    node = text_node("StringSplit", 2)
    assert [output.tolist() for output in node(strings("a b"))] == [["a", "b"], 2]
    assert [output.shape for output in node(strings([]))] == [(0, 0), (0,)]


@pytest.mark.parametrize(
    ("attributes", "words", "expected"),
    [
        ({"case_change_action": "LOWER"}, ["ÉCOLE", "ПРИВЕТ", "Ⱥ中"], ["école", "привет", "ⱥ中"]),
        ({"case_change_action": "UPPER"}, [["grüßen", "", "a\0b"]], [["GRÜßEN", "", "A\0B"]]),
        ({"case_change_action": "UPPER", "locale": "tr_TR.UTF-8"}, ["i\u0131"], ["\u0130I"]),
        ({"case_change_action": "LOWER", "locale": "az"}, ["\u0130I"], ["i\u0131"]),
        ({"case_change_action": "LOWER", "locale": "xx_YY"}, ["I"], ["i"]),
        ({"stopwords": ["été", "λόγος"]}, ["ÉTÉ", "Hiver", "ΛΌΓΟΣ"], ["Hiver"]),
        ({"stopwords": ["a"], "is_case_sensitive": 1}, ["A", "a", "a b"], ["A", "a b"]),
        ({"stopwords": ["a"]}, [["a", "A"]], [[""]]),
        ({}, [], []),
    ],
)
def test_normalizer(attributes, words, expected):
    assert text_node("StringNormalizer", **attributes)(strings(words)).tolist() == expected


@pytest.mark.parametrize(
    ("pattern", "texts", "expected"),
    [
        ("a|ab", [["ab", "abc", ""]], [[True, False, False]]),
        (r"\p{Greek}.", ["λé", "lé"], [True, False]),
        ("a.b", ["a\0b", "a\nb"], [True, False]),
        ("", "", True),
        ("(a*)*b", ["a" * 100_000], [False]),
    ],
)
def test_regular_expressions(pattern, texts, expected):
    assert text_node("RegexFullMatch", pattern=pattern)(strings(texts)).tolist() == expected


def vectorizer(**changes):
    """Its pool has every n-gram of up to three of the tokens 0, 1 and 2."""
    grams = [gram for length in (1, 2, 3) for gram in itertools.product(range(3), repeat=length)]
    return text_node(
        "TfIdfVectorizer",
        mode="TF",
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=0,
        ngram_counts=[0, 3, 21],
        ngram_indexes=list(range(len(grams))),
        pool_int64s=[token for gram in grams for token in gram],
    ).but(**changes)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("lengths", [(1, 1), (1, 3), (2, 2), (3, 3)])
@pytest.mark.parametrize("skip", [0, 2, 50])
def test_tfidf_against_ort(mode, lengths, skip):
    node = vectorizer(
        mode=mode,
        min_gram_length=lengths[0],
        max_gram_length=lengths[1],
        max_skip_count=skip,
        weights=np.arange(39) / 8,
    )
    tokens = np.random.default_rng(0).integers(4, size=(3, 20))
    node.check_against_ort(tokens)
    node.check_against_ort(tokens[0].astype(np.int32))
    words = list(map(str, node.attributes["pool_int64s"]))
    node.but(pool_int64s=None, pool_strings=words).check_against_ort(strings(tokens.astype(str)))


def test_tfidf_weights_follow_the_pool_not_the_output():
    node = vectorizer(
        mode="TFIDF",
        pool_int64s=[5, 6],
        ngram_counts=[0],
        ngram_indexes=[2, 0],
        weights=[1.5, 10.0],
    )
    assert node(ints([5, 6, 5])).tolist() == [10, 0, 3]


@pytest.mark.parametrize(
    ("shape", "expected"), [((0,), (39,)), ((2, 0), (2, 39)), ((0, 4), (0, 39))]
)
def test_tfidf_of_nothing(shape, expected):
    found = vectorizer(max_skip_count=2**63 - 1)(np.zeros(shape, np.int64))
    assert_array_equal(found, np.zeros(expected, np.float32), strict=True)


@pytest.mark.parametrize(
    ("node", "x", "message"),
    [
        (text_node("RegexFullMatch", pattern="(a"), strings(["a"]), "missing \\)"),
        (text_node("RegexFullMatch", pattern=r"(a)\1"), strings(["a"]), "is not valid"),
        (text_node("RegexFullMatch", pattern="a"), floats([1]), "takes strings"),
        (text_node("StringSplit", 2), ints([1]), "takes strings"),
        (text_node("StringNormalizer", case_change_action="TITLE"), strings(["a"]), "none of NONE"),
        (text_node("StringNormalizer", stopwords=[b"\xff"]), strings(["a"]), "not UTF-8"),
        (vectorizer(), strings(["a"]), "among keys of int64"),
        (vectorizer(min_gram_length=0), ints([1]), "from 0 to 3"),
        (vectorizer(max_skip_count=-1), ints([1]), "max_skip_count"),
        (vectorizer(ngram_counts=[0, 3, 500]), ints([1]), "must rise"),
        (vectorizer(ngram_counts=[0, 3, 20]), ints([1]), "whole 2-grams"),
        (vectorizer(ngram_indexes=[0]), ints([1]), "ngram_indexes"),
        (vectorizer(ngram_indexes=[-1] * 39), ints([1]), "cannot hold -1"),
        (vectorizer(mode="IDF", weights=[1.0]), ints([1]), "weights"),
        (vectorizer(pool_int64s=[1] * 102), ints([1]), "are the same"),
    ],
)
def test_wrong_models(node, x, message, capfd):
    with pytest.raises(errors.InvalidGraph, match=message):
        node(x)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("node", "inputs", "message"),
    [
        (text_node("StringConcat"), [strings(["a", "b"]), strings(["a"] * 3)], "broadcast"),
        (text_node("StringNormalizer"), [strings([["a"], ["b"]])], "1,words"),
        (vectorizer(), [ints([[[1]]])], "rows,tokens"),
    ],
)
def test_wrong_inputs(node, inputs, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        node(*inputs)


def tokenizer(**attributes):
    plain = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
    return LoneNode("Tokenizer", domain="com.microsoft", opset=1, **plain | attributes)


TEXTS = ["aab ab", "", " a_1,  b-c;;déf\n", "é éé 漢字", "abcabd's 42", " "]


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize("shortest", [1, 2, 3])
@pytest.mark.parametrize(
    "way",
    [
        *({"tokenexp": run} for run in ["[a-zA-Z0-9_]+", r"\w+", r"\d+", "[-'a-c]+"]),
        *({"tokenexp": other} for other in ["[^ ]+", "[aé]+", "a|ab", "ab|bca", "^a", "b*", "z"]),
        {"tokenexp": r"\b\w\w+\b"},
        *({"separators": each} for each in [[" "], [" ", "[,;]"], ["bc", "ab"], ["b|bc"], ["é"]]),
        {"separators": [" "], "tokenexp": "a"},
    ],
    ids=str,
)
def test_tokenizer_against_ort(way, shortest, mark):
    tokenizer(**way, mincharnum=shortest, mark=mark).check_against_ort(strings(TEXTS))


@pytest.mark.parametrize("way", [{"tokenexp": "."}, {"separators": [""]}], ids=str)
def test_characters_as_tokens(way):
    tokenizer(**way, mark=1).check_against_ort(strings(TEXTS).reshape(2, 3))
    assert tokenizer(**way)(strings(["é\n漢", "x"])).tolist() == [
        ["é", "\n", "漢"],
        ["x", "#", "#"],
    ]


def test_a_separator_of_no_length_cuts_nothing():
    assert tokenizer(separators=["x*"])(strings(["abxxc"])).tolist() == [["ab", "c"]]


@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 2)])
def test_tokens_of_no_texts(shape):
    assert tokenizer(tokenexp="a", mark=1)(np.empty(shape, object)).shape == (*shape, 0)


@pytest.mark.parametrize("expression", [r"\w+", r"\S+"])
def test_threads_share_many_texts(expression):
    words = [[f"w{row}"] * (row % 4) for row in range(3000)]
    found = tokenizer(tokenexp=expression)(strings([" ".join(row) for row in words]), threads=3)
    assert found.tolist() == [row + ["#"] * (3 - len(row)) for row in words]


@pytest.mark.parametrize(
    ("attributes", "texts", "message"),
    [
        ({}, ["a"], 'needs the attribute "separators" or "tokenexp"'),
        ({"tokenexp": "(?u)a"}, ["a"], "is not valid"),
        ({"separators": [" ", "("]}, ["a"], "is not valid"),
        ({"tokenexp": "a", "mincharnum": 0}, ["a"], "cannot be 0"),
        ({"tokenexp": ".", "mincharnum": 2}, ["a"], "each character is a token"),
        ({"tokenexp": "a", "pad_value": None}, ["a"], "pad_value"),
        ({"tokenexp": "a"}, "a", r"takes \[texts\]"),
        ({"tokenexp": "a"}, [b"a\xff"], "is not UTF-8"),
    ],
)
def test_wrong_tokenizers(attributes, texts, message):
    with pytest.raises((errors.InvalidGraph, errors.InvalidArgument), match=message):
        tokenizer(**attributes)(strings(texts))


def test_case_of_all_of_ascii():
    text = "".join(map(chr, range(128)))
    for action, expected in [("LOWER", text.lower()), ("UPPER", text.upper())]:
        node = text_node("StringNormalizer", case_change_action=action)
        assert node(strings([text, text + "漢"])).tolist() == [expected, expected + "漢"]
