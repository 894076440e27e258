import keyword
import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explorer.errors import InputError
from explorer.paths import write_file

_STARTER = Path(__file__).with_name("starter")


def new(
    name: Annotated[str, Argument(metavar="NAME", help="The problem's name, with a folder if you like.")],
    source: Annotated[
        Path | None, Option("--from", metavar="FILE", help="A KernelBench reference, or a GPU MODE task's folder.")
    ] = None,
) -> None:
    """Write NAME.py and NAME.cu: a small working problem to make your own."""
    from explorer.catalog import built_in
    from explorer.model.problem import NAME

    stem = Path(name.removesuffix(".py"))
    if not NAME.fullmatch(stem.name) or keyword.iskeyword(stem.name):
        raise InputError(f"{stem.name!r} cannot name a problem: use letters, digits, _ and -, and no Python keyword")
    # A copy.py or a torch.py would be imported in the place of that module.
    if built_in(stem.name) or stem.name in ("explorer", "torch", "numpy", *sys.stdlib_module_names):
        raise InputError(f"the name {stem.name} is taken: try my_{stem.name}")
    files = {stem.with_suffix(suffix): _STARTER / f"starter{suffix}.txt" for suffix in (".py", ".cu")}
    if existing := [str(path) for path in files if path.exists()]:
        raise InputError(f"{' and '.join(existing)} would be overwritten: choose another name")
    if source:
        from explorer.formats.tasks.starter import starter_files

        texts = list(starter_files(stem.name, source))
    else:
        texts = [template.read_text().replace("$NAME", stem.name) for template in files.values()]
    for path, text in zip(files, texts, strict=True):
        write_file(path, text.encode())
    first = f"write the kernel in {stem}.cu, then " if source else ""
    word = shlex.quote(str(stem))
    print(f"wrote {' and '.join(map(str, files))}\nnext: {first}explorer check {word}, then explorer sweep {word}")
