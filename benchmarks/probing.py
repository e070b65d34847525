"""All of `cl.probe` on the default Shuffle-2 model, against a careful scikit-learn script."""

import warnings

import numpy as np
import pandas as pd
import torch
from harness import Row, timed
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

import counterlens as cl
from counterlens.analysis.split import split_strings

HOOKS = [f"blocks.0.hook_resid_{stage}" for stage in ("pre", "mid", "post")]
SMALL_SAMPLES, TWINS_SCORED = (40, 160), 300


def careful_classifier():
    whitening = PCA(n_components=1 - 1e-7, whiten=True, svd_solver="covariance_eigh")
    return make_pipeline(whitening, LogisticRegression(C=1e4, solver="newton-cholesky", tol=1e-3))


@torch.no_grad()
def collect(model, corpus):
    """Each hook's rows, string by string, from batches of like length."""
    tokens = torch.from_numpy(corpus.padded(corpus.symbols, 0)).long()
    found = {hook: np.empty((len(corpus.symbols), model.cfg.d_model)) for hook in HOOKS}
    for strings in np.array_split(np.argsort(corpus.lengths), -(-len(corpus) // 128)):
        real = np.arange(corpus.lengths[strings].max()) < corpus.lengths[strings, None]
        _, cache = model.run_with_cache(
            tokens[strings, : real.shape[1]], names_filter=HOOKS, stop_at_layer=1
        )
        for hook in HOOKS:
            found[hook][corpus.rows_of(strings)] = cache[hook].numpy()[real]
    return found


def accuracy(inputs, labels, fit, test):
    return careful_classifier().fit(inputs[fit], labels[fit]).score(inputs[test], labels[test])


def careful_script(model, language, strings, twins):
    """The scores of each hook and counter. `twins` says how many twins each of them gets."""
    corpus = language.encode(strings)
    (fold,) = split_strings(corpus, 0, seed=0)
    depths = language.trace(corpus).counters
    fit, test = corpus.rows_of(fold.fit), corpus.rows_of(fold.test)
    found, scores = collect(model, corpus), {}
    token_position = np.column_stack([np.eye(4)[corpus.symbols], corpus.positions])
    for counter, depth in enumerate(depths.T):
        accuracy(token_position, depth, fit, test)
        cells = pd.DataFrame(
            {"token": corpus.symbols, "position": corpus.positions, "depth": depth}
        )
        cells.iloc[fit].value_counts().reset_index().drop_duplicates(["token", "position"])
        control = np.random.default_rng(0).permutation(depth)[corpus.prefix_ids]
        forms = np.column_stack([depth, depth / (corpus.positions + 1), depth > 0])
        for hook, inputs in found.items():
            scores[hook, counter] = accuracy(inputs, depth, fit, test)
            accuracy(inputs, control, fit, test)
            LinearRegression().fit(inputs[fit], forms[fit]).score(inputs[test], forms[test])

    chosen = np.concatenate([fold.fit[: max(SMALL_SAMPLES)], fold.test[:TWINS_SCORED]])
    few, few_depths = corpus.select(chosen), depths[corpus.rows_of(chosen)]
    scored = few.rows_of(np.arange(max(SMALL_SAMPLES), len(few)))
    for index in range(-1, twins.max()):
        rows = collect(model if index < 0 else model.counterlens.twin(index), few)
        for hook, counter in twins.index[twins > index]:
            for size in SMALL_SAMPLES:
                accuracy(rows[hook], few_depths[:, counter], few.rows_of(np.arange(size)), scored)
    return scores


def measure() -> list[Row]:
    language = cl.language("shuffle2")
    model, strings = cl.train(language, seed=0), language.sample(10_000, seed=0)
    ours_s, result = timed(lambda: cl.probe(model, language, strings), repeats=5)
    ours = result.scores.set_index(["hook", "counter"])
    with warnings.catch_warnings(action="ignore"):
        theirs_s, theirs = timed(lambda: careful_script(model, language, strings, ours["twins"]))
    note = (
        "The script fits each probe, its control and the token-and-position probe on every row, "
        "and as many twins as ours drew on 40 and 160 strings. Ours also gives intervals, "
        "recognition, tables of failures, and three twins at the probe's own size. Accuracy is the "
        "mean over hooks and counters."
    )
    work, against = "Probing Shuffle-2, with baselines and twins", "a careful scikit-learn script"
    accuracies = ours["score"].mean(), np.mean(list(theirs.values()))
    return [Row(work, against, ours_s, theirs_s, *accuracies, 100, 300, note)]
