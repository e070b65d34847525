"""Does distilgpt2 keep the depth of brackets in real JSON and real Python?

    python studies/real_text.py results/text

The documents come from files that are on the machine already: the JSON that installed packages
ship, and the functions of Python's standard library.
"""

import ast
import json
import random
import sys
import sysconfig
import textwrap
from contextlib import suppress
from pathlib import Path

import counterlens as cl

DOCUMENTS = 520
CHARACTERS = range(120, 400)
MOST_FROM_A_FILE = 40  # so that no one file's style decides


def json_documents():
    """Objects and lists that nest, cut out of larger files and written on one line."""

    def parts(value):
        written = json.dumps(value)
        if len(written) in CHARACTERS and written.count("{") + written.count("[") > 2:
            yield written
        elif len(written) > CHARACTERS.stop and isinstance(value, dict | list):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from parts(inner)

    files = Path(sysconfig.get_path("purelib")).rglob("*.json")
    return _sample(files, lambda source: parts(json.loads(source)))


def python_documents():
    def functions(source):
        lines = source.splitlines()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef):
                written = textwrap.dedent("\n".join(lines[node.lineno - 1 : node.end_lineno]))
                if len(written) in CHARACTERS and written.count("(") > 3:
                    yield written

    return _sample(Path(sysconfig.get_path("stdlib")).glob("*.py"), functions)


def _sample(files, cut_up):
    rng, found = random.Random(0), set()
    for file in sorted(files):
        with suppress(ValueError):  # not JSON after all, or not UTF-8
            documents = sorted(set(cut_up(file.read_text(encoding="utf-8"))))
            found.update(rng.sample(documents, min(len(documents), MOST_FROM_A_FILE)))
    return rng.sample(sorted(found), DOCUMENTS)


if __name__ == "__main__":
    for name, documents in (("json", json_documents()), ("python", python_documents())):
        result = cl.examine(
            "distilgpt2", cl.text(name=name), documents, out=Path(sys.argv[1]) / name
        )
        depth = result.scores.query("target == 'depth'")
        print(
            depth[
                [
                    "hook",
                    "score",
                    "token_position",
                    "untrained",
                    "untrained_sd",
                    "readable",
                    "learned",
                ]
            ].round(3)
        )
        print(result.verdicts.loc[0, :"reason"])
