import random
import tracemalloc

import numpy as np
import pytest

from cnncli import InputError
from cnncli.io.arrays.matrix import parse_matrix_file, parse_numbers

EXPECTED_MATRIX = [[1, -2, 0.5], [4, 5, 6]]


@pytest.mark.parametrize(
    "text",
    [
        "1 -2 0.5\n4 5 6",
        "\ufeff1,-2,.5\r\n4, 5, 6\r\n",
        "1\t-2\t5e-1\t\r4\t+5\t6\t\r",
        "1\t-2\t0,5\n4\t5\t6",
        "1;-2;0,5\n4;5;6",
        "sep=;\n;;;\n;1;-2;0,5;\n;4;5;6;\n;;;",
        '"1","-2","0,5"\n"4","5","6"',
        "1 \u22122 1/2; 4\u00a05 6",
        "1 -2 0.5;\n4 5 6;\n",
        "# made by hand\n\n1 -2 0.5  # first\n\n% second\n4 5 6 // last\n",
        "My kernel (2x3), version 2\n1 -2 0.5\n4 5 6",
        "Table 1\na,b,c\n1,-2,0.5\n4,5,6",
        "Exercise 3; part 2\n1 -2 0.5\n4 5 6",
        "### Kernel\n########\n1 -2 0.5 ## first\n4 5 6",
        "```text\n1 -2 0.5\n4 5 6\n```",
        "[[1, -2, 0.5], [4, 5, 6]]",
        "[\n  [\n    1,\n    -2,\n    0.5\n  ],\n  [4, 5,\n 6],\n]",
        "[[ 1.  -2.\n   0.5]\n [ 4.   5.   6. ]]",
        "A title\nk = np.array([[1, -2, 0.5],\n   [4, 5, 6]], dtype=np.float32)",
        "tensor([[ 1.0000, -2.0000,  0.5000],\n  [ 4.0000,  5.0000,  6.0000]], grad_fn=<AddBackward0>)",
        "{{1, -2, 0.5}, {4, 5, 6}};",
        "[1 -2 0.5]\n[4 5 6]",
        "A = [1 -2 0.5; 4 5 6];",
        "A = [1, -2, 0.5\n     4, 5, 6]",
        "1/2 * [2 -4 1; 8 10 12]",
        "[2 -4 1; 8 10 12] / 2",
        ">> A\n\nA =\n\n    1.0000   -2.0000    0.5000\n    4.0000    5.0000    6.0000\n",
        "ans =\n\n   1.0e+03 *\n\n  Columns 1 through 2\n\n  0.001 -0.002\n 0.004 0.005\n"
        "\n  Column 3\n\n 0.0005\n 0.006",
    ],
)
def test_all_notations_parse_to_the_same_matrix(text):
    np.testing.assert_allclose(parse_matrix_file(text.encode()), EXPECTED_MATRIX, rtol=1e-15)


def test_semicolons_end_rows_when_typed_or_on_one_line():
    assert parse_numbers("1,2;3,4", typed=True).tolist() == [[1, 2], [3, 4]]
    assert parse_matrix_file(b"1,2;3,4\n").tolist() == [[1, 2], [3, 4]]
    assert parse_matrix_file(b"sep=;\n1,2;3,4").tolist() == [[1.2, 3.4]]
    assert parse_matrix_file(b"1,2;3,4\n5;6\n").tolist() == [[1.2, 3.4], [5, 6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3\n\n4 5\n", "line 3: row 2 has 2 numbers, but the first has 3"),
        ("[[1, 2],\n [3]]", "line 2: row 2 has 1"),
        ("1 2 x\n4 5 6", "line 1: 'x' is not a number"),
        ("l 2 3\n4 5 6", "line 1: 'l' is not a number"),
        ("1 2\n3 4\nthe end", "line 3"),
        ("1,,3\n4,5,6", "line 1: a cell is empty"),
        ("1\t\t3\n4\t\t6", "line 1: a cell is empty"),
        ("1,2,3\n,,\n7,8,9", "line 2: its cells are empty"),
        ("1;2;3\n;;\n7;8;9", "line 2: its cells are empty"),
        ("1\t2\t3\n\t\t\n7\t8\t9", "line 2: its cells are empty"),
        ('1\n""\n7', "line 2: its cells are empty"),
        ("1,2,3\n###,5,6\n7,8,9", "line 2: '###'"),
        ("1,2,#####\n4,5,#####", "line 1: '#####'"),
        ("#N/A,#N/A\n4,5", "line 1: '#N/A'"),
        ("#N/A\n4", "line 1: '#N/A'"),
        ("a,b\nNA,NA\n4,5", "line 2: 'NA'"),
        ("#DIV/0!,#VALUE!\n4,5", "line 1: '#DIV/0!'"),
        ("[1, 2, 3]\n" * 10_000 + "end", "line 10001"),
        ("1,2,3\n4,#REF!,6", "line 2: '#REF!'"),
        ("1,5 2,5\n3,5 4,5", "line 1: .*decimal mark"),
        ("1,000\t2\n3\t4", "line 1: .*thousands"),
        ("1.000;2,5\n3;4", "line 1: .*thousands"),
        ("[[1 2 ... 8 9]\n [1 2 ... 8 9]]", "line 1: .*left out"),
        ("[[1, 2], [3, 4]", "not closed"),
        ("0,25;0,5;0,25", "line 1: .*decimal commas"),
        ("1 2/0", "divides by zero"),
        ("1 2**9", "not a number"),
        ("[[[1]], [[2]]]", "2-D"),
    ],
    ids=lambda value: value[:30],
)
def test_parse_error_names_the_line_and_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_matrix_file(text.encode())


@pytest.mark.parametrize("seed", range(40))
def test_numpy_and_torch_output_round_trips(seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    matrix = (rng.integers(-400, 400, rng.integers(1, 30, 2)) / 4).astype(rng.choice(["f4", "f8", "i2"]))
    for text in (str(matrix), repr(matrix), str(matrix.tolist()), str(torch.tensor(matrix))):
        np.testing.assert_array_equal(parse_matrix_file(text.encode()), matrix)


def test_random_text_parses_or_raises_input_error():
    rng, parsed_count = random.Random(0), 0
    tokens = [*'[[]](){};;,,  \n\n\t"#/*=.-ex', "1", "2", "3.5", "0", "nan", "array", "Column 1", "..."]
    for _ in range(20_000):
        text = "".join(rng.choices(tokens, k=rng.randint(1, 12)))
        try:
            matrix = parse_matrix_file(text.encode())
        except InputError:
            continue
        parsed_count += 1
        assert matrix.ndim == 2, text
        assert matrix.size, text
    assert parsed_count > 100


@pytest.mark.parametrize(
    ("head", "row"),
    [
        ("", "{}\n"),
        ("\ufeffHeight\r\n", "{}\r\n"),
        ("A title\n\na,b\n", '"{}",7\n'),
        ("a;b\n", "{};7\n"),
        ("# note\n", "  {}\t7\n"),
    ],
)
@pytest.mark.sampled(4)
@pytest.mark.slow
def test_a_long_table_takes_little_more_memory_than_its_array(head, row):
    values = np.arange(100_000) / 4
    cells = (str(value).replace(".", ",") if ";" in row else value for value in values)
    data = (head + "".join(map(row.format, cells)) + "\n").encode()
    tracemalloc.start()
    matrix = parse_matrix_file(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(matrix[:, 0], values)
    assert peak < 2 * matrix.nbytes + 2 * len(data)
    with pytest.raises(InputError, match=f"line {data.count(10) + 1}"):
        parse_matrix_file(data + row.format("1x").encode())


@pytest.mark.slow
def test_large_table_keeps_the_separator_check_and_the_matlab_factor():
    with pytest.raises(InputError, match=r"line 70001: .*thousands"):
        parse_matrix_file(b"1\t2\n" * 70_000 + b"1,234\t5\n")
    assert parse_matrix_file(b"1.0e+03 *\n" + b"0 0\n" * 70_000 + b"1 2\n")[-1].tolist() == [1000, 2000]
