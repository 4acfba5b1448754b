"""Coverage-guided fuzzing of the Python parsers with atheris: `make fuzz-parsers`.

python -m tests.fuzz.coverage_guided.python_parsers TARGET [libFuzzer flags]
"""

import sys

import atheris

from tests.fuzz.coverage_guided.checks import CHECKS, seeds

if __name__ == "__main__":
    check = CHECKS[sys.argv.pop(1)]
    # The wire module is rendered at import, so atheris's import hook would not see it.
    for name, module in list(sys.modules.items()):
        if name.startswith("tbus.") and not name.startswith(("tbus.spec", "tbus.fuzz")):
            for each in list(vars(module).values()):
                for function in vars(each).values() if isinstance(each, type) else [each]:
                    if hasattr(function, "__code__") and function.__module__ == name:
                        atheris.instrument_func(function)
    corpus = seeds(check.__name__)
    atheris.Setup([*sys.argv, f"-artifact_prefix={corpus}-", str(corpus)], check)
    atheris.Fuzz()
