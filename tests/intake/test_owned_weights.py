import re
from pathlib import Path
from unittest.mock import patch

import torch
from export.fakes import export, swept
from user_files import doubling, run

from explorer.catalog import find_problem

REFERENCE = """
import torch
import torch.nn as nn
class Model(nn.Module):
    def __init__(self, width, gain):
        super(Model, self).__init__()
        self.layers = nn.Sequential(nn.Linear(width, width))
        self.register_buffer("shift", torch.randn(width) * gain)
        pass
    def forward(self, x):
        return self.layers(x) + self.shift
width = 16
def get_inputs():
    return [torch.rand(4, width)]
def get_init_inputs():
    return [width, 0.5]
"""


def names_of(text):
    """The file's names, with a `_run` that only hands back what it is given."""
    names = {"__name__": "exported"}
    with patch("torch.utils.cpp_extension.load_inline"), patch("torch.cuda.get_device_capability", lambda: (9, 0)):
        exec(text, names)
    names["_run"] = lambda *arguments: arguments
    return names


def test_an_export_draws_the_references_weights_and_takes_only_its_inputs():
    Path("reference.py").write_text(REFERENCE)
    assert run("new", "layer", "--from", "reference.py")[0] == 0
    swept("layer", (16,))
    text, _ = export("layer", "--format", "kernelbench")
    assert not re.search(r"\bpass\b|self\.layers\(x\)", text)
    torch.manual_seed(42)
    weights = list(names_of(REFERENCE)["Model"](16, 0.5).state_dict().values())
    model_class = names_of(text)["ModelNew"]
    torch.manual_seed(42)
    x, *passed = model_class(16, 0.5)("x")
    assert x == "x" and len(passed) == 3 and all(map(torch.equal, passed, weights))


def test_keepdim_keeps_the_axis_as_kernelbenchs_sum_does():
    arguments = find_problem("sum_dim1").model_arguments
    assert "keepdim" not in find_problem("mean_dim1").model_arguments
    source = Path(f"{doubling()}.py")
    source.write_text(source.read_text().replace("inputs=tiny", f"model_arguments={arguments}"))
    swept("twice", (1000,))
    names = names_of(export("twice", "--format", "kernelbench")[0])
    names["_run"] = lambda x: x.sum(1)
    assert names["ModelNew"](1)(torch.zeros(4, 64, 8)).shape == (4, 1, 8)
