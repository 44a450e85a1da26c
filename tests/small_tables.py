"""Small tables that the tests of the reader write for themselves."""

import numpy as np
import pytest

import hdlss_jax as hd

X = np.random.default_rng(0).normal(3, 900, (6, 40)).round(4)
COUNTS = np.random.default_rng(1).poisson(8, (6, 40))
SAMPLES, GENES = [f"S{j}" for j in range(6)], [f"g{i}" for i in range(40)]
IDS = [str(7000 + i * 37 % 101) for i in range(40)]


def cells(x):
    return [[repr(value) for value in row] for row in x.tolist()]


def wide(x=X):
    return [["name", *GENES]] + [[name, *row] for name, row in zip(SAMPLES, cells(x), strict=True)]


def tall(x=X, corner="gene", names=GENES):
    return [[corner, *SAMPLES]] + [[name, *row] for name, row in zip(names, cells(x.T), strict=True)]


def text(rows, separator=",", cell=str):
    return "".join(separator.join(map(cell, row)) + "\n" for row in rows)


def with_column(rows, place, name, values):
    return [[*row[:place], value, *row[place:]] for row, value in zip(rows, [name, *values], strict=True)]


@pytest.fixture(name="read")
def write_and_read(tmp_path):
    def read(content, name="data.txt", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return hd.read_matrix(path, **options)

    return read
