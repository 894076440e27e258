"""Compares explorer with the contests' own code. Each part exits 1 on a miss.

    python -m benchmarks.contest_verdicts references KERNELBENCH          # 40 references, each against itself
    python -m benchmarks.contest_verdicts solutions KERNELBENCH FILE...   # our verdicts beside the harness's
    python -m benchmarks.contest_verdicts exports KERNELBENCH             # the harness's verdicts on our exports
    python -m benchmarks.contest_verdicts tasks REFERENCE_KERNELS         # `new --from` on every GPU MODE task

The folders are checkouts of ScalingIntelligence/KernelBench and gpu-mode/reference-kernels. A solution is named as
KernelBench's scripts name it, as in level_1_problem_19_sample_0_kernel.py. `--jobs` sets how many run at once.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from explorer import ExplorerError, judge

# The harness imports its clients for language models, which an evaluation never calls.
HARNESS = """
import importlib.util, pathlib, sys, unittest.mock
root, reference, solution = map(pathlib.Path, sys.argv[1:])
sys.path.insert(0, str(root / "src"))
unused = ("dotenv", "openai", "litellm", "requests", "tqdm")
sys.modules.update({name: unittest.mock.MagicMock() for name in unused if not importlib.util.find_spec(name)})
from kernelbench.eval import eval_kernel_against_ref
result = eval_kernel_against_ref(reference.read_text(), solution.read_text(), build_dir=f"build_{solution.stem}")
print("right" if result and result.correctness else f"refused: {str(result and result.metadata)[-300:]!r}")
"""
REDUCTIONS = {47: "sum", 48: "mean", 49: "max", 51: "argmax", 52: "argmin", 53: "min"}
# Each is what `new --from` leaves to be written, for a depthwise convolution and for a Linear.
KERNELS = {
    (1, 82): """
  const long long columns = width - kernel_size + 1, rows = height - kernel_size + 1, plane = index / (rows * columns);
  const scalar_t* corner = x + (plane * height + index / columns % rows) * width + index % columns;
  const scalar_t* filter = conv2d_weight + plane % in_channels * kernel_size * kernel_size;
  float sum = 0;
  for (int row = 0; row < kernel_size; ++row)
    for (int column = 0; column < kernel_size; ++column)
      sum += corner[row * width + column] * filter[row * kernel_size + column];
  out[index] = sum;
""",
    (2, 12): """
  const long long row = index % batch_size, column = index / batch_size;
  float sum = gemm_bias[column];
  for (int k = 0; k < in_features; ++k) sum += x[row * in_features + k] * gemm_weight[column * in_features + k];
  out[row * out_features + column] = sum * (sum > 0 ? 2.f : 0.2f);
""",
}
ONE_AT_A_TIME = threading.Lock()
# A task that is refused for one of these causes does not count.
OUT_OF_SCOPE = "several GPUs|No module named|fnuz"


def run(*words: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, *map(str, words)], cwd=work, capture_output=True, text=True)


def explorer(*words: Any) -> subprocess.CompletedProcess[str]:
    return run("-m", "explorer", *words)


def our_verdict(solution: Path, reference: Path) -> dict[str, Any]:
    with ONE_AT_A_TIME:  # The judgements then share one worker.
        try:
            return judge(solution, reference).as_dict()
        except ExplorerError as error:
            return {"right": None, "status": "no verdict", "cause": str(error)}


def harness_verdict(solution: Path, reference: Path) -> str:
    done = run("-c", HARNESS, given.checkout, reference, solution)
    return f"refused: {done.stderr[-300:]!r}" if done.returncode else done.stdout.splitlines()[-1]


def problem(level: int | str, number: int | str) -> Path:
    return next(given.checkout.glob(f"KernelBench/level{level}/{number}_*.py"))


def against_itself(reference: Path) -> tuple[bool, str]:
    solution = work / f"{reference.parent.name}_{reference.name}"
    solution.write_text(reference.read_text() + "\nModelNew = Model\n")
    ours = our_verdict(solution, reference)
    return bool(ours["right"]) or "dropout" in ours["cause"], f"{solution.name}: {ours['status']} {ours['cause']}"


def beside_the_harness(solution: Path) -> tuple[bool, str]:
    reference = problem(*re.findall(r"level_(\d+)_problem_(\d+)", solution.name)[0])
    with ThreadPoolExecutor() as threads:
        running = threads.submit(harness_verdict, solution, reference)
        ours, theirs = our_verdict(solution, reference), running.result()
    is_sound = ours["right"] is False or (ours["right"] and theirs == "right")
    kind = "equal" if ours["right"] == (theirs == "right") else "stricter" if is_sound else "differs"
    return bool(is_sound), f"{solution.name}: {kind}; ours is {ours['status']} {ours['cause'][:300]!r}; theirs {theirs}"


def exported(key: tuple[int, int]) -> tuple[bool, str]:
    name, reference = f"problem_{key[0]}_{key[1]}", problem(*key)
    if key in KERNELS:
        explorer("new", name, "--from", reference)
        source = work / f"{name}.cu"
        source.write_text(re.sub("  // Write .*", KERNELS[key], source.read_text()))
        swept = explorer("sweep", name, "--trials", 1, "--no-report")
    else:
        name = f"{REDUCTIONS[key[1]]}_dim1"
        swept = explorer("sweep", name, "--shape", "128,4096,4095", "--trials", 2, "--no-report")
    solution = work / f"{name}_solution.py"
    written = explorer("export", name, "--format", "kernelbench", "-o", solution)
    verdict = swept.stderr + written.stderr if written.returncode else harness_verdict(solution, reference)
    return verdict == "right", f"{reference.name}: {verdict}"


def started(task: Path) -> tuple[bool, str]:
    done = explorer("new", re.sub(r"\W", "_", f"{task.parent.name}_{task.name}"), "--from", task)
    outcome = done.stderr.strip() if done.returncode else "taken"
    return not done.returncode or bool(re.search(OUT_OF_SCOPE, outcome)), f"{task.parent.name}/{task.name}: {outcome}"


def all_pass(check: Callable[[Any], tuple[bool, str]], subjects: Iterable[Any]) -> bool:
    def shown(subject: Any) -> bool:
        passed, text = check(subject)
        print("ok  " if passed else "MISS", text, flush=True)
        return passed

    with ThreadPoolExecutor(given.jobs) as threads:
        results = list(threads.map(shown, subjects))
    print(f"{sum(results)} of {len(results)}")
    return all(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["references", "solutions", "exports", "tasks"])
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("files", nargs="*", type=lambda text: Path(text).resolve())
    parser.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    references = sorted(given.checkout.glob("KernelBench/level[12]/*.py"))
    parts: dict[str, Any] = {
        "references": (against_itself, random.Random(0).sample(references, min(len(references), 40))),
        "solutions": (beside_the_harness, given.files),
        "exports": (exported, [*KERNELS, *((1, number) for number in REDUCTIONS)]),
        "tasks": (started, [each.parent for each in sorted(given.checkout.rglob("task.yml"))]),
    }
    if not parts[given.part][1]:
        parser.error(f"there are no {given.part} to try")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        sys.exit(not all_pass(*parts[given.part]))
