"""Write the tables of arguments in reference.md from the code's signatures and docstrings.

python docs/generate.py
"""

import inspect
import re
from pathlib import Path

import docstring_parser

import counterlens as cl

PAGE = Path(__file__).with_name("reference.md")
MARKED = re.compile(r"(<!-- arguments of (\w+) -->\n).*?(<!-- end -->)", re.S)


def table(name):
    function = getattr(cl, name)
    documented = docstring_parser.parse(function.__doc__).params
    described = {each.arg_name: each.description for each in documented}
    lines = ["| Argument | Default | Meaning |", "| --- | --- | --- |"]
    for parameter in inspect.signature(function).parameters.values():
        has_default = parameter.default not in (parameter.empty, None)
        default = f"`{parameter.default!r}`".replace("'", '"') if has_default else ""
        meaning = re.sub(r'("[^"]*")', r"`\1`", " ".join(described[parameter.name].split()))
        lines.append(f"| `{parameter.name}` | {default} | {meaning} |")
    return "\n".join(lines) + "\n"


def generated(text):
    return MARKED.sub(lambda found: found[1] + table(found[2]) + found[3], text)


if __name__ == "__main__":
    PAGE.write_text(generated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
