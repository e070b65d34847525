from itertools import pairwise

import torch


def fit_mlp(fit, targets, validation, widths, seed):
    generator = torch.Generator().manual_seed(seed)
    w = fit.whitening
    widths = [w.rank, *widths[1:]]
    with torch.enable_grad():
        layers = [
            (
                (torch.randn(o, i, generator=generator) / max(i, 1) ** 0.5).requires_grad_(),
                torch.zeros(o, requires_grad=True),
            )
            for i, o in pairwise(widths)
        ]
        optimiser = torch.optim.Adam([p for layer in layers for p in layer], fused=True)
        for step in range(300):
            optimiser.param_groups[0]["lr"] = 2e-2 * min((step + 1) / 30, 1 - step / 300)
            rows = torch.randint(len(fit), (512,), generator=generator)
            values = (fit.inputs[rows] - w.mean) @ w.matrix
            for index, layer in enumerate(layers):
                values = torch.nn.functional.linear(values.relu() if index else values, *layer)
            optimiser.zero_grad()
            if targets.is_floating_point():
                torch.nn.functional.mse_loss(values[:, 0], targets[rows]).backward()
            else:
                torch.nn.functional.cross_entropy(values, targets[rows]).backward()
            optimiser.step()
    return [(layers[0][0] @ w.matrix.T, layers[0][1]), *layers[1:]]
