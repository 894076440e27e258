import keyword
import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explorer.errors import InputError
from explorer.paths import HEADER_SUFFIXES, write_file

_STARTER = Path(__file__).with_name("starter")


def new(
    name: Annotated[str, Argument(metavar="NAME", help="The problem's name, with a folder if you like.")],
    source: Annotated[
        Path | None,
        Option(
            "--from", metavar="FILE", help="A .cu file, a T1 file, a KernelBench reference or a GPU MODE task's folder."
        ),
    ] = None,
    kernel: Annotated[str | None, Option(metavar="NAME", help="The .cu file's kernel or launcher.")] = None,
) -> None:
    """Write NAME.py and NAME.cu: a small working problem to make your own. Existing CUDA gets only NAME.py."""
    from explorer.catalog import built_in
    from explorer.model.problem import NAME

    stem = Path(name.removesuffix(".py"))
    if not NAME.fullmatch(stem.name) or keyword.iskeyword(stem.name):
        raise InputError(f"{stem.name!r} cannot name a problem: use letters, digits, _ and -, and no Python keyword")
    # A copy.py or a torch.py would be imported in the place of that module.
    if built_in(stem.name) or stem.name in ("explorer", "torch", "numpy", *sys.stdlib_module_names):
        raise InputError(f"the name {stem.name} is taken: try my_{stem.name}")
    source = source and source.expanduser()
    is_draft = source is not None and (
        kernel is not None or source.suffix.lower() in (".json", ".cu", *HEADER_SUFFIXES)
    )
    if kernel is not None and (source is None or source.suffix.lower() == ".json"):
        raise InputError("--kernel names a function of the CUDA file that --from gives")
    files = [stem.with_suffix(suffix) for suffix in ((".py",) if is_draft else (".py", ".cu"))]
    if existing := [str(path) for path in files if path.exists()]:
        raise InputError(f"{' and '.join(existing)} would be overwritten: choose another name")
    word = shlex.quote(str(stem))
    steps = f"explorer check {word}, then explorer sweep {word}"
    if source is None:
        texts = [(_STARTER / f"starter{path.suffix}.txt").read_text().replace("$NAME", stem.name) for path in files]
    elif not is_draft:
        from explorer.formats.tasks.starter import starter_files

        texts, steps = list(starter_files(stem.name, source)), f"write the kernel in {stem}.cu, then {steps}"
    elif source.suffix.lower() == ".json":
        from explorer.formats.drafts.t1 import t1_draft

        texts, steps = [t1_draft(source).text(stem.name, stem.parent)], f"explorer sweep {word}"
    else:
        from explorer.formats.drafts.signature import signature_draft

        texts = [signature_draft(source, kernel).text(stem.name, stem.parent)]
        steps = f"correct the shapes and the launch in {stem}.py, then {steps}"
    for path, text in zip(files, texts, strict=True):
        write_file(path, text.encode())
    print(f"wrote {' and '.join(map(str, files))}\nnext: {steps}")
