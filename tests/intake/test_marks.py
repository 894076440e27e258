import random
from pathlib import Path

import pytest

from explorer import InputError
from explorer.backends.pyfile.marks import MarkedFile


def marked(text):
    return MarkedFile(Path("file.py"), text.encode())


@pytest.mark.parametrize(
    ("line", "params", "last"),
    [
        ("int block_size = 512;  // tune: 128, 512, 1024", {"block_size": [512, 128, 1024]}, "block_size = 1024;"),
        ("int blocks = sm_90 * 2; //tune: 1 4", {"blocks": [2, 1, 4]}, "sm_90 * 4;"),
        ("#define TILE 0x10u /* tune: 8, 32 */", {"TILE": [16, 8, 32]}, "TILE 32u /*"),
        ("# Tune these: all\nint a = 1; // TUNE: [2, 4]", {"a": [1, 2, 4]}, "a = 4;"),
        ("#pragma unroll 4 // tune: 1, 2", {"unroll": [4, 1, 2]}, "unroll 2 //"),
        ("constexpr bool wide = true; // tune: true, false", {"wide": [True, False]}, "wide = false;"),
        ("const float4 keep = 0.5f; // tune: 0.25, 1", {"keep": [0.5, 0.25, 1.0]}, "keep = 1.0f;"),
        ("WIDE: bool = False  # tune: True  # why not", {"WIDE": [False, True]}, "= True  #"),
        ("int grid = 2 * n / 256; // tune: 256, 64", {"grid": [256, 64]}, "2 * n / 64;"),
        (r'    "int t = 64; // tune: 32\n"', {"t": [64, 32]}, "t = 32;"),
        ("dim3 block(16, 8, 1); // tune: 8, 16", {"block_0": [16, 8], "block_1": [8, 16]}, "block(8, 16, 1);"),
        ("dim3 block(16, 16); // tune tile: 16, 32", {"tile": [16, 32]}, "block(32, 32);"),
        ("f<<<n, 64>>>(x); // tune: 32", {"line_1": [64, 32]}, "<<<n, 32>>>"),
        ("a = 1 # tune: 2\na = 1 # tune: 3", {"a": [1, 2], "a_line_2": [1, 3]}, "a = 2 # tune: 2\na = 3"),
        ("a = 1 # tune t: 2\nb = 1 # tune t: 2", {"t": [1, 2]}, "a = 2 # tune t: 2\nb = 2"),
        ("// int old = 1; // tune: 5\nint a = 1; // tune: 2", {"a": [1, 2]}, "old = 1;"),
    ],
)
def test_marks(line, params, last):
    file = marked(line)
    assert file.params == params
    assert last in file.with_values({name: values[-1] for name, values in params.items()}).decode()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("\n// tune: 1, 2", "file.py:2: no number"),
        ("int a = 1; // tune:", "lists no value"),
        ("int a = 1; // tune: 1, many", "'many' is not"),
        ("int a = 1; // tune: 1.5", "1.5 cannot stand"),
        ("dim3 block(16, 16); // tune: 8, 32", "unclear which"),
        ("a = 1 # tune t: 2\nb = 4 # tune t: 2", "t is 4 here and 1 above"),
    ],
)
def test_bad_marks(line, message):
    with pytest.raises(InputError, match=message):
        marked(line)


def test_nothing_but_the_constants_changes():
    rng = random.Random(0)
    for _ in range(50):
        ending, start = rng.choice(["\n", "\r\n"]), rng.choice(["", "\ufeff"])

        def text(a, b, ending=ending, start=start):
            return start + ending.join([f"A = {a}  # tune: 1, 22, 333", "# µ … 7", f"int b = {b}; // tune: 1, 22", ""])

        a, b = rng.choice([1, 22, 333]), rng.choice([1, 22])
        assert marked(text(22, 1)).with_values({"A": a, "b": b}) == text(a, b).encode()
        assert marked(text(a, b)).skeleton() == marked(text(22, 1, "\n", "")).skeleton()
