from pathlib import Path

import pytest
from report.synthetic import store, sweep
from user_files import run


@pytest.mark.parametrize("words", [["export"], ["export", "--format", "t4"], ["report"]])
def test_text_never_replaces_a_database_or_another_binary_file(words):
    store(Path("sweeps/results"), sweep(12))
    assert not run("export", "--format", "optuna", "-o", "x.db")[0]
    Path("weights.pt").write_bytes(b"PK\3\4\0\0")
    for path in Path("x.db"), Path("weights.pt"), next(Path("sweeps/results").glob("*.parquet")):
        before = path.read_bytes()
        code, _, error = run(*words, "-o", path)
        assert code == 2 and "would be lost" in error and path.read_bytes() == before
    assert not run("export", "--format", "optuna", "-o", "x.db")[0]
