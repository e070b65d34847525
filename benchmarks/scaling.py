"""Time and peak memory away from the default sizes. Each case runs in a process of its own.

Name some cases to run only those.
"""

import resource
import subprocess
import sys
import warnings

from harness import timed

# name: (language, strings, longest, how the model is made)
CASES = {
    "dyck1": ("dyck1", 10_000, 50, {}),
    "200 strings": ("dyck1", 200, 50, {}),
    "100,000 strings": ("dyck1", 100_000, 50, {}),
    "length 200": ("dyck1", 10_000, 200, {}),
    "shuffle3": ("shuffle3", 10_000, 50, {}),
    "shuffle8": ("shuffle8", 10_000, 50, {}),
    "anbncn": ("anbncn", 10_000, 50, {}),
    "boolean3": ("boolean3", 10_000, 50, {}),
    "rotary, BOS": ("dyck1", 10_000, 50, {"positions": "rotary", "bos": True}),
    "4 layers, width 256": ("dyck1", 10_000, 50, {"layers": 4, "width": 256}),
    "Tracr": ("dyck1", 10_000, 50, None),
}


def measure(name):
    import counterlens as cl

    warnings.simplefilter("ignore", cl.ShortfallWarning)  # the table shows the recognition
    language_name, count, max_len, options = CASES[name]
    language = cl.language(language_name)
    with_imports = cl.train(cl.language("dyck1"), steps=1)
    cl.intervene(with_imports, cl.language("dyck1"), cl.language("dyck1").sample(20))
    sample_s, strings = timed(lambda: language.sample_up_to(count, max_len=max_len))
    if options is None:
        make_s, model = timed(lambda: cl.compile_tracr(language, max_len=max_len, task="next"))
    else:
        corpus = language.sample(count, max_len=max_len, seed=1) if max_len > 50 else None
        make_s, model = timed(lambda: cl.train(language, strings=corpus, **options))
    probe_s, result = timed(lambda: cl.probe(model, language, strings))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    intervene_s, _ = timed(lambda: cl.intervene(model, language, strings))
    judged = result.models.recognition.fillna(result.models.recognition_seen).item()
    times = " | ".join(f"{s:.2f} s" for s in (sample_s, make_s, probe_s, intervene_s))
    print(f"| {name} | {times} | {peak:.1f} GB | {judged:.3f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        measure(sys.argv[2])
    else:
        print("| Case | Sample | Train or compile | Probe | Intervene | Probe peak | Recognition |")
        print("| --- " * 7 + "|", flush=True)
        for case in sys.argv[1:] or CASES:
            subprocess.run([sys.executable, __file__, "--one", case], check=True)
