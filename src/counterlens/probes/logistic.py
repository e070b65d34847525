import torch


def fit_logistic(fit, targets, classes):
    w = fit.whitening
    x = (fit.inputs[w.sample] - w.mean) @ w.matrix
    y = targets[w.sample]
    counts = y.bincount(minlength=classes) + 1e-3
    means = x.new_zeros(classes, w.rank).index_add_(0, y, x) / counts[:, None]
    within = (x - means[y]).T @ (x - means[y]) / len(x) + 1e-4 * torch.eye(w.rank)
    weight = torch.linalg.solve(within, means.T).T
    return weight @ w.matrix.T, counts.log() - (weight * means).sum(1) / 2
