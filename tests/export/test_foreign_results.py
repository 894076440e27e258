from pathlib import Path

import pytest
from export.fakes import export, swept
from user_files import doubling, run

from explorer.results.index import remember, user_index_path
from explorer.results.standing import read_standings

RAN = Path("ran")


@pytest.fixture(autouse=True)
def results_that_name_a_file(private_folders):
    path = Path(f"{doubling()}.py")
    path.write_text(f"open('ran', 'w').close()\n{path.read_text()}")
    swept("twice", (1000,))
    RAN.unlink()
    user_index_path().unlink()  # as if the folder had come from someone else


@pytest.mark.parametrize("format_name", ["header", "kernelbench", "gpumode", "recording"])
def test_a_file_that_only_the_results_name_is_not_run(format_name):
    code, _, err = run("export", "--format", format_name, "-o", "out")
    assert not RAN.exists()
    assert code == 2 and "twice.py" in err and "give its path" in err


def test_a_file_that_the_user_names_is_run():
    assert "twice" in export("twice.py", "--format", "header")[0] and RAN.exists()


def test_a_file_that_the_user_has_swept_is_run():
    remember(*read_standings(Path("sweeps/results")))
    assert "twice" in export("--format", "header")[0] and RAN.exists()
