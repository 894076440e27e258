import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from export.fakes import run, swept

from explorer import Config, InputError
from explorer.catalog import find_problem
from explorer.results.recording import Recording

SHAPE = (4, 1024, 128)
CONFIGS = [Config("registers", {"block_size": size}) for size in (256, 128, 512)]


def test_a_recording_holds_one_case_with_its_latest_trials_and_its_source():
    swept("fps", SHAPE, *CONFIGS, run_id="old")
    swept("fps", SHAPE, *CONFIGS[1:], run_id="new")
    swept("fps", (4, 2048, 128), CONFIGS[0])
    with pytest.raises(InputError, match="holds one case"):
        run("export", "fps", "--format", "recording", "-o", "fps.parquet")
    run("export", "fps", "--format", "recording", "--shape", "4x1024x128", "-o", "fps.parquet")
    recording = Recording.read(Path("fps.parquet"))
    assert [row.run_id for row in recording.trials.values()] == ["old", "new", "new"]
    assert list(recording.finalists) == CONFIGS[1:]
    sources = json.loads(pq.read_schema("fps.parquet").metadata[b"sources"])
    assert sources == {"registers": find_problem("fps").variants["registers"].source.text}
