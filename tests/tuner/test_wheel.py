import os
import subprocess
import sys
import zipfile
from pathlib import Path

from user_files import ROOT


def test_the_wheel_alone_runs_the_headline_command_and_a_new_kernel():
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(Path("dist").glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert sorted(path.name.split("-")[0] for path in Path("site").iterdir()) == ["explorer", "explorer"]

    def explorer(words):
        import_path = os.pathsep.join([str(Path("site").resolve()), os.environ.get("PYTHONPATH", "")])
        command = [sys.executable, "-P", "-m", "explorer", *words.split()]
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": import_path}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "/site/explorer/shipped/variants/" in explorer("list min_dim1")
    assert "x torch.amin" in explorer("sweep min_dim1 --shape 128,4096,4095 --device replay")
    explorer("new mine")
    assert "1 of 1 right" in explorer("check mine --device cpu --shape 100 --configs 1")
