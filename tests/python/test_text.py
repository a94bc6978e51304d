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
