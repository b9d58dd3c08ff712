"""Text tables as people have them: the same rows as the clean twin, or a message that names the cause."""

import csv
import io
import random
import re
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from evermeans import InputError
from evermeans.streams.readers import byte_strings, records
from evermeans.streams.readers.csv import CsvReader
from evermeans.streams.readers.numbers import NumberReader

from support.tables import Trickle, read

XY = ["x", "y"], [[1.5, 2], [3, 4000.25]]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,2\n3,4000.25",
        "x;y\r\n1,5;2\r\n3;4.000,25\r\n",
        "x\ty\r1.5\t2\r3\t4,000.25\r",
        "x|y\n+1.5|2.\n3e0|4'000.25\n",
        "x;y\n1,5;2\n3;4\u202f000,25\n",
        '"x","y"\n"1,5","2"\n"3","4000,25"\n',
        "  x     y\n  1.5   2\n  3 \t 4000.25  \n",
        "# x y\n1.5 2\n3 4000.25\n",
        "# x,y\n1.5,2\n3,4000.25\n",
        "x y\n1,5 2,0\n3,0 4000,25\n",
        '"x" "y"\n"1" 1.5 2\n"2" 3 4000.25\n',
        "x,y\r\r\n1.5,2\r\r\n3,4000.25\r\r\n",
        ' x , y , note\n 1.5 , 2 , "a, b"\n 3 , 4000.25\u00a0, c\n',
        "\ufeffx,y\n1.5,2\n3,4000.25\n\x1a",
        "x,y\n1.5,2\n3,4000.25\n".encode("utf-16"),
        "x,y\n1.5,2\n3,4000.25\n".encode("utf-16-be"),
        "x,y\n1.5,2\n3,4000.25\n".encode("utf-32-le"),
        "x,y\n1.5,2\n3,4000.25\n".encode("utf-32-be"),
        "x,y,café\n1.5,2,é\n3,4000.25,ü\n".encode("cp1252"),
        "Sales report\nMade on,2024-01-05\n\nx,y\n1.5,2\n3,4000.25\n",
        "Sales report,,\n,,\nx,y,z\n1.5,2,a\n3,4000.25,b\n",
        "sep=;\nx;y\n1.5;2\n3;4000.25\n",
        "\n\nx,y\n\n1.5,2\n,\n  \n3,4000.25\n,\n",
        "x,y,,\n1.5,2,,\n3,4000.25\n",
        "x,y\n1.5,2,\n3,4000.25,\n",
        "\ufeffTitle\nx,y\n1.5,2\n\ufeffTitle\nx,y\n3,4000.25\n",
        'x,note,y\n1.5,"a\n""b"",\r\nc",2\n3,5" nail,4000.25\n',
        ",id,user_id,orderId,x,y\n0,1,1,1,1.5,2\n1,2,2,2,3,4000.25\n",
    ],
)
def test_each_kind_of_file_reads_like_its_clean_twin(text):
    assert read(text) == XY


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,2\n3,4\n", {}, (["column_1", "column_2"], [[1, 2], [3, 4]])),
        ("0\n2\n10\n", {}, (["column_1"], [[0], [2], [10]])),
        ("# made by hand\n,2\n3,4\n", {}, (["column_1", "column_2"], [[None, 2], [3, 4]])),
        ("0,1\n0.5,2.5\n", {}, (["0", "1"], [[0.5, 2.5]])),
        (",0,1\n0,7,3\n1,2,9\n", {}, (["0", "1"], [[7, 3], [2, 9]])),
        ("name,2019,2020\na,7,3\nb,2,9\n", {}, (["2019", "2020"], [[7, 3], [2, 9]])),
        ("#1,5,6\n#2,7,8\n", {}, (["column_2", "column_3"], [[5, 6], [7, 8]])),
        ("1,5 2,5\n3,5 4,25\n", {}, (["column_1", "column_2"], [[1.5, 2.5], [3.5, 4.25]])),
        ("x\n1,5\n2,5\n", {"decimal": ","}, (["x"], [[1.5], [2.5]])),
        ('x\n1\n""\n\n5\n', {}, (["x"], [[1], [None], [5]])),
        ("land,1990,2000\nA,1.5,2.5\nland,1990,2000\nB,3.5,\n", {}, (["1990", "2000"], [[1.5, 2.5], [3.5, None]])),
        ("7,9\n1,2\n", {"header": True}, (["7", "9"], [[1, 2]])),
        ("0,1\n5,7\n", {"header": False}, (["column_1", "column_2"], [[0, 1], [5, 7]])),
        ("a,b\n1,1\nx,y\n5,7\n", {"skip_rows": 2}, (["x", "y"], [[5, 7]])),
        ("x:y\n1:2\n", {"delimiter": ":"}, (["x", "y"], [[1, 2]])),
        ("x;y\n1,234;5\n", {"decimal": "."}, (["x", "y"], [[1234, 5]])),
        ("x;y\n1,234;5\n", {"decimal": ","}, (["x", "y"], [[1.234, 5]])),
        ("x,y\n1.234,5\n", {}, (["x", "y"], [[1.234, 5]])),
        ("x,y\n\u22121,2\n", {}, (["x", "y"], [[-1, 2]])),
        ("Body mass\n1,5\n2,25\n", {"delimiter": ";"}, (["Body mass"], [[1.5], [2.25]])),
        ("x,x,\n1,2,3\n", {}, (["x", "x_2", "unnamed_3"], [[1, 2, 3]])),
        ("größe,T °C\n1,2\n".encode("cp1252"), {}, (["größe", "T °C"], [[1, 2]])),
        ("вес,x\n1,2\n".encode("cp1251"), {"encoding": "cp1251"}, (["вес", "x"], [[1, 2]])),
        ("x,y\n1,NA\n2, ? \n3,#N/A\n4,5\n", {}, (["x", "y"], [[1, None], [2, None], [3, None], [4, 5]])),
        (
            "x;y\n1,5;-200\n2;-200,0\n3;k.A.\n4;5\n",
            {"na": ["-200", "k.A."]},
            (["x", "y"], [[1.5, None], [2, None], [3, None], [4, 5]]),
        ),
    ],
)
def test_headers_options_and_missing_values(text, options, expected):
    assert read(text, **options) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n3,12.5O\n5,6\n", 'line 3, column "y": expected a finite number, found "12.5O"'),
        ('x,y,z\n1,2,"a\nb"\n\n3,oops,c\n5,6,d\n', 'line 5, column "y"'),
        ("x,y\r\n1,2\r\n3,1e999\r\n", 'line 3, column "y": expected a finite number, found inf'),
        ("x,y\n1,2\n3,4\n5,-inf\n", 'line 4, column "y": expected a finite number'),
        ("x,y\n1,2\n3\n5,6\n", "line 3: expected 2 fields, found 1"),
        ("x,y\n1,2\n3,4,5\n5,6\n", "line 3: expected 2 fields, found 3"),
        ('x,y\n1,2\n3,"4\n5,6\n', "line 3: a quote .* is not closed"),
        ('x,y\n1,a\n3,"b\n5,"c"\n', "line 3: a quote .* is not closed"),
        ("x;y\n1,234;5\n", 'line 2, column "x": "1,234" could have .* --decimal'),
        ("x;y\n1.234;5\n", "--decimal"),
        ('x,y\n1.5,2.5\n"1,5",2\n', 'line 3, column "x"'),
        ("0,1\n5,7\n", "line 1: .* --header or --no-header"),
        ("x\n1,5\n2,5\n", "line 1: .* --delimiter"),
        ("1,2,3,4,5\n2,4,3,1,5\n5,5,4,2,1\n", "--header or --no-header"),
        ("sample,400,410,425\na,0.1,0.2,0.3\nb,0.2,0.3,0.5\n", "--header or --no-header"),
        ("n,x,y\n\nAnn,tbd,7\nBob,1,2\nCy,3,4\n", 'line 3, column "x"'),
        ('n,x,y\na,1,2\n",3,5\n",4,4\nc,7,7\n', "line 3: a quote .* joins 2 lines"),
        ("n,x,y\na,1,2\nb,3,4\nTotal,4,6\n", "line 4: .* totals"),
        ("[1,2,3]\n[4,5,6]\n", "JSON Lines"),
        ("a,b\nc,d\n", "no numeric column"),
        ("x,y\n1,2\n\x1b[2J,3\n4,5\n", r'found "\\x1b\[2J"'),
        (b"\0\1\2\3" * 9, "not text"),
        ("x,y\n1,2\n3,4\0\n", "line 3: .* NUL"),
        (b"PK\3\4 and so on", "Excel"),
        ('[{"x": 1}]', "JSON Lines"),
    ],
)
def test_what_is_wrong_or_unclear_is_named_with_its_place(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(("late", "expected"), [("2,5", 2.5), ("2.5", 2.5), ("1.000,5", 1000.5)])
def test_the_decimal_mark_may_first_show_long_after_the_start(late, expected):
    assert read("x;y\n" + "1;2\n" * 400_000 + f"{late};2\n")[1][-1] == [expected, 2]


def test_a_column_that_starts_empty_is_not_lost_in_silence():
    with pytest.raises(InputError, match=r'line 2002, column "y": .* --columns .* --ignore'):
        read("x,y\n" + "1,\n" * 2000 + "1,7\n")


@pytest.mark.parametrize(
    ("start", "endless", "message"),
    [
        (b"", b"1", "line 1: .* 16 MiB"),
        (b'x,y\n1,2\n3,"', b"4,5\n", "line 3: .* 16 MiB"),
        (b"", b"1,", "16 MiB"),
        (b"", b"1," * 100_001 + b"\n", "limit is 100,000"),
    ],
    ids=["line", "quote", "fields", "columns"],
)
def test_input_without_end_is_refused_before_it_eats_the_memory(start, endless, message):
    class Endless(io.RawIOBase):
        given = 0

        def read(self, size):
            block = endless * (size // len(endless)) if self.given else start + endless
            self.given += len(block)
            return block

    source = Endless()
    with pytest.raises(InputError, match=message):
        read(source)
    assert source.given < 100e6


def written_table(rng):
    """Random rows, and their bytes in a random dialect."""
    delimiter, decimal = rng.choice([",", ";", "\t", "|", " "]), rng.choice(".,")
    decimal = "." if delimiter == " " else decimal
    group = rng.choice(["", "", "'", {".": ",", ",": "."}[decimal]]) if delimiter != " " else ""
    width, has_header, pad = (rng.randint(2, 5), rng.random() < 0.8, " " * (rng.random() < 0.2 and delimiter != " "))
    places = [rng.choice([0, 1, 2, 3, 6]) for _ in range(width)]
    if group == "." and delimiter != ";" and not any(places):
        places[0] = 1  # or the file would be, byte for byte, a clean one with three decimals
    rows = [[round(rng.gauss(0, 10 ** rng.randint(0, 5)), p) for p in places] for _ in range(rng.randint(3, 40))]
    for row in rows[1:-1]:
        row[-1] = None if rng.random() < 0.1 else row[-1]
    notes = rng.choice([None, ["a", "b c"], ["x, y", "é"], ['say "hi"', "l1\nl2", "it's"], ["a;b", "c|d", "e"]])

    def cell(value, p):
        return (
            rng.choice(["NA", "?", "null"])
            if value is None
            else f"{value:,.{p}f}".translate({ord(","): group, ord("."): decimal})
        )

    lines = [
        [pad + cell(*pair) + pad for pair in zip(row, places, strict=True)] + ([rng.choice(notes)] if notes else [])
        for row in rows
    ]
    if has_header:
        header = [f"{pad}c{position}" for position in range(len(lines[0]))]
        lines.insert(rng.randrange(1, len(lines)), rng.choice([header, [], []]))
        lines = [*rng.choice([[], [["Report"], []]]), header, *lines]
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL])
    for line in lines:
        csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\r\n").writerow(line)
    text = text.getvalue().replace("\r\n", rng.choice(["\n", "\r\n", "\r"]))
    return rows, text[: len(text) - rng.randint(0, 1)].encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))


def test_any_table_in_any_dialect_cut_at_any_byte_gives_its_rows_or_is_refused_as_ambiguous():
    refusals = []
    for seed in range(600):
        rng = random.Random(seed)
        rows, data = written_table(rng)
        # Small pieces put cuts everywhere for the parser, as well as for the pipe.
        with patch.object(records, "PIECE_BYTES", rng.choice([61, 300, 2**22])):
            try:
                found = read(Trickle(data, [rng.randint(1, 50) for _ in range(9)]))[1]
            except InputError as error:
                refusals.append((seed, str(error)))
                continue
        assert found == rows, (seed, data)
    assert [refusal for refusal in refusals if "could have a decimal mark" not in refusal[1]] == []
    assert len(refusals) < 0.03 * 600


def test_the_quick_path_and_the_careful_one_agree():
    def outcome(data):
        try:
            return read(data)
        except InputError as error:
            return error.line, error.column

    cells = [
        "1",
        "-2.5",
        "1e3",
        " 4 ",
        ".5",
        "5.",
        "+1",
        "",
        "NA",
        "nan",
        "inf",
        "0x10",
        "1e",
        "1_0",
        '"7"',
        "1,2",
        "--1",
        "1d3",
        "nan(1)",
        "NAn",
        "\t3",
    ]
    for seed in range(150):
        rng = random.Random(seed)
        data = "x,y\n" + "1.5,2\n" * 9 + "".join(f"{rng.choice(cells)},{rng.choice(cells[:9])}\n" for _ in range(2))
        with patch.object(CsvReader, "_read_clean", return_value=None):
            careful = outcome(data)
        assert outcome(data) == careful, data


@settings(max_examples=500)
@given(st.text('ab ,"\r\n', max_size=80))
@example('a,"b""\n""",c\r\n"' + "a" * 40 + '"\r')
def test_records_and_fields_are_cut_as_the_csv_module_cuts_them(text):
    found, _, _ = records.split(text.encode() + b"\n", ord(","), 1)
    whole = byte_strings.joined(found.text).to_pybytes().decode()
    reader, expected, line = csv.reader(io.StringIO(whole, newline=""), skipinitialspace=True), [], 1
    for row in reader:
        expected.append((line, [cell.strip(" ") for cell in row] or [""]))
        line = reader.line_num + 1

    tidy, counts, _ = found.tidy(",", 90)
    cells = [column.to_pylist() for column in records.as_columns(tidy.cells(",", 90, range(90)), 90)]
    rows = [[column[row].decode().strip(" ") for column in cells[:count]] for row, count in enumerate(counts)]
    assert list(zip(found.lines.tolist(), rows, strict=True)) == expected


@settings(max_examples=300)
@given(
    st.lists(
        st.text("0012 .,'-+e", max_size=9)
        | st.from_regex(r"-?[1-9]\d?(,\d{3}){0,2}\.?\d?", fullmatch=True, alphabet="0123456789-,."),
        max_size=20,
    )
)
def test_numbers_are_read_as_a_regular_expression_reads_them(cells):
    pattern = r"[-+]?(([1-9]\d{0,2}([,' ]\d{3}|,\d{2})*[,' ]\d{3}|\d+)(\.\d*)?|\.\d+)(e[-+]?\d+)?"
    expected = [float(re.sub("[,' ]", "", cell)) if re.fullmatch(pattern, cell.strip()) else np.nan for cell in cells]

    found = NumberReader(()).read(byte_strings.from_bytes([cell.encode() for cell in cells]), ".").values()

    np.testing.assert_array_equal(found, expected)


def test_a_very_wide_table_takes_memory_in_step_with_its_size():
    rows = np.arange(6 * 20_000).reshape(6, -1) % 7 + 0.5
    text = "\n".join(",".join(map(str, row)) for row in [[f"c{at}" for at in range(20_000)], *rows.tolist()])
    pool = pa.default_memory_pool()
    before = pool.total_bytes_allocated()

    assert read(text)[1] == rows.tolist()
    assert pool.total_bytes_allocated() - before < 100 * len(text)
