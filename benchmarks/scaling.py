"""Time and peak memory of a whole examination, for other models and sizes than the default.

Each case runs in a process of its own. Name some cases to run only those.
"""

import resource
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from harness import timed

sys.path[:0] = [str(Path(__file__).parents[1] / folder) for folder in ("validation", "studies")]


def trained(name, strings=None, **options):
    import counterlens as cl

    return cl.train(name, **options), name, strings


def long_strings():
    import counterlens as cl

    strings = cl.language("dyck1").sample(20_000, max_len=500)
    return cl.train("dyck1", strings[:10_000], steps=220), "dyck1", strings[10_000:]


def compiled():
    import counterlens as cl

    return cl.compile_tracr("dyck1", task="next"), "dyck1", None


def foreign_model(kind):
    import foreign
    from cases import subject

    import counterlens as cl

    language = cl.language("dyck1")
    model = getattr(foreign, kind)(4, 32, 1)
    foreign.train_in_a_loop(model, language, language.sample(4000, seed=1), foreign.next_token, 300)
    return subject(model, language, prefix=(3,), suffix=(2,), readout="softmax"), language, None


def text():
    import real_text

    import counterlens as cl

    return cl.Subject("distilgpt2"), cl.text(), real_text.json_documents()


CASES = {
    "default": lambda: trained("dyck1"),
    "200 strings": lambda: trained("dyck1", 200),
    "100,000 strings": lambda: trained("dyck1", 100_000),
    "length 500": long_strings,
    "language model": lambda: trained("dyck1", task="lm"),
    "classifier": lambda: trained("dyck1", task="accept"),
    "Hugging Face GPT-2": lambda: foreign_model("gpt2"),
    "LSTM": lambda: foreign_model("Lstm"),
    "Tracr": compiled,
    "anbncn": lambda: trained("anbncn"),
    "dyck8": lambda: trained("dyck8"),
    "shuffle8": lambda: trained("shuffle8"),
    "shuffle64": lambda: trained("shuffle64", steps=300),
    "text": text,
}
EDITED_ONLY = ("shuffle8", "shuffle64")


def measure(name):
    import counterlens as cl

    warnings.simplefilter("ignore", cl.ShortfallWarning)
    model, language, strings = CASES[name]()
    edits = ""
    if name in EDITED_ONLY:
        seconds, _ = timed(lambda: cl.intervene(model, language, hooks="blocks.0.hook_resid_mid"))
        edits = f"{seconds:.1f} s, {peak():.1f} GB"
    with tempfile.TemporaryDirectory() as out:
        seconds, _ = timed(lambda: cl.examine(model, language, strings, out=out))
    print(f"| {name} | {seconds:.1f} s | {peak():.1f} GB | {edits} |", flush=True)


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        measure(sys.argv[2])
    else:
        print("| Case | `examine`, with its report | Peak memory | `intervene` at one hook |")
        print("| --- " * 4 + "|", flush=True)
        for case in sys.argv[1:] or CASES:
            subprocess.run([sys.executable, __file__, "--one", case], check=True)
