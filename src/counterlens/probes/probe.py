"""A fitted probe: activations in, label values out."""

from collections.abc import Mapping, Sequence

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor, nn

from counterlens.exceptions import InputError
from counterlens.probes.whitening import chunk_rows, require_finite

HIDDEN_WIDTH = 128

Layer = tuple[Float[Tensor, "output input"], Float[Tensor, " output"]]


class Probe(nn.Module):
    """Linear layers with ReLU between them, applied to centred activations.

    A classifier answers the value in `classes` with the highest output. A regressor has no
    `classes`, and answers its one output.
    """

    mean: Float[Tensor, " feature"]
    classes: Int[Tensor, " label"] | None

    def __init__(
        self,
        mean: Float[Tensor, " feature"],
        layers: Sequence[Layer],
        classes: Int[Tensor, " label"] | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("mean", mean.clone())
        self.register_buffer("classes", classes)
        self.weights = nn.ParameterList(_frozen(weight) for weight, _ in layers)
        self.biases = nn.ParameterList(_frozen(bias) for _, bias in layers)

    def forward(self, activations: Float[Tensor, "... feature"]) -> Shaped[Tensor, "..."]:
        return self.answers(self.centred(activations))

    def outputs(self, activations: Float[Tensor, "... feature"]) -> Float[Tensor, "... output"]:
        """The last layer: a classifier's logits. Gradients flow through it to the activations."""
        return self._last_layer(self.centred(activations))

    def centred(self, activations: Float[Tensor, "... feature"]) -> Float[Tensor, "... feature"]:
        if activations.shape[-1:] != self.mean.shape:
            raise InputError(
                f"this probe reads {len(self.mean)} features, and was given activations of shape "
                f"{tuple(activations.shape)}; flatten any head dimension into the last"
            )
        values = activations.float()
        return values - self.mean.to(values)

    def answers(self, centred: Float[Tensor, "... feature"]) -> Shaped[Tensor, "..."]:
        outputs = self._last_layer(centred)
        if self.classes is None:
            return outputs[..., 0]
        return self.classes.to(outputs.device).take(outputs.max(-1).indices)

    def _last_layer(self, values: Tensor) -> Tensor:
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = values.relu_() if index else values
            values = nn.functional.linear(values, weight.to(values), bias.to(values))
        return values

    def tensors(self) -> dict[str, Tensor]:
        """Everything that `from_tensors` needs, as copies that safetensors can store."""
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.state_dict().items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Probe":
        count = max(1, sum(name.startswith("weights.") for name in tensors))
        try:
            layers = [(tensors[f"weights.{i}"], tensors[f"biases.{i}"]) for i in range(count)]
            return cls(tensors["mean"], layers, tensors.get("classes"))
        except KeyError as missing:
            raise InputError(f"a saved probe lacks its tensor {missing}") from None


def _frozen(tensor: Tensor) -> nn.Parameter:
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
    return nn.Parameter(copy, requires_grad=False)


def predict(
    probes: Sequence[Probe], inputs: Float[Tensor, "row feature"]
) -> Shaped[Tensor, "row column"]:
    """Each probe's answers, without ever holding a hidden layer for all rows."""
    require_finite(inputs, "activations")
    size = 4 * chunk_rows(max(inputs.shape[1], HIDDEN_WIDTH), inputs.device)
    # Centring is most of a linear probe's work, and probes fitted together share their mean.
    shared = [torch.equal(probe.mean.cpu(), probes[0].mean.cpu()) for probe in probes]
    answers = []
    for chunk in inputs.split(size):
        centred = probes[0].centred(chunk)
        columns = [
            probe.answers(centred) if same else probe(chunk)
            for probe, same in zip(probes, shared, strict=True)
        ]
        answers.append(torch.stack(columns, 1))
    return torch.cat(answers)
