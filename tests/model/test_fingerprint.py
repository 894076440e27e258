from pathlib import Path

from user_files import doubling

from explorer.catalog import find_problem
from explorer.model.fingerprint import variant_digests
from explorer.model.syntax import syntax_of


def test_a_function_is_described_by_its_syntax_and_not_by_one_pythons_bytecode():
    problem = find_problem(doubling())
    assert syntax_of(problem.reference.__code__)[0] == (
        "[arguments(args=[arg(arg='x')]),BinOp(left=Constant(value=2),op=Mult(),right=Name(id='x'))]"
    )


def test_an_edit_after_loading_is_not_taken_for_what_was_loaded():
    loaded = find_problem(doubling())
    Path("twice.py").write_text(Path("twice.py").read_text().replace("2 * x", "22 * x"))
    assert variant_digests(loaded) != variant_digests(find_problem("twice"))


def test_a_value_or_a_helper_that_the_definition_uses_counts():
    python = Path(f"{doubling()}.py").read_text().replace("2 * x", "helper.scale(x) * SIGN")
    digests = set()
    for sign, factor in [(1, 2), (-1, 2), (1, 33)]:
        Path("helper.py").write_text(f"def scale(x):\n    return {factor} * x\n")
        Path("twice.py").write_text(f"import helper\nSIGN = {sign}\n{python}")
        digests.add(variant_digests(find_problem("twice"))["simple"])
    assert len(digests) == 3
