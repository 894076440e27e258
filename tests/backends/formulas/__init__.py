"""A whole backend, for the tests: a variant's source is a `.formula` file that holds one torch expression."""

import marshal
from dataclasses import dataclass

from explorer.build.cache import cache_key
from explorer.build.interface import Build, Program
from explorer.model.trial import Status, TrialFailure
from explorer.model.user_code import failing_the_trial
from explorer.model.variant import Variant


def make_variant(source, plan, folder, **keywords):
    return FormulaVariant(path=folder / source, **keywords) if str(source).endswith(".formula") else None


class FormulaVariant(Variant):
    def lower(self, case, params, sanitized=False):
        self.plan(case, params)
        return FormulaBuild(self.path.read_text().format(**params))

    def compiler(self, hardware):
        return "python"

    def dependencies(self):
        return [self.path.read_text()]


@dataclass(frozen=True)
class FormulaBuild(Build):
    text: str

    runs_host_code = True

    @property
    def key(self):
        return cache_key(self.text)

    def compile(self, pooled=False):
        try:
            return marshal.dumps(compile(self.text, "formula", "eval"))
        except SyntaxError as error:
            raise TrialFailure(Status.COMPILE_ERROR, str(error)) from None

    def load(self, artifact, problem, case):
        return FormulaProgram(marshal.loads(artifact))


class FormulaProgram(Program):
    def __init__(self, code):
        self.code = code

    def run(self, arguments, stream=0):
        with failing_the_trial("the formula"):
            return eval(self.code, dict(arguments))
