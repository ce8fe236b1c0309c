"""A run in PyTorch: as an ONNX graph, and as the reference that the graph is held to."""

import warnings

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from ..core.card import Card
from ..core.errors import MafError, first_line
from ..core.tasks import Outputs
from ..models.activation import MAF
from ..models.branches import LEAKY_SLOPE, plain
from ..models.host import errors_only
from ..models.network import Network, with_sites
from ..models.patching import sites
from ..models.rewrite import fold_batch_norm
from ..runtime import lowering
from ..runtime.backends.contract import INPUT
from ..runtime.graphs import OPSET


class _Placeholder(nn.Module):
    """One node for a site, so that the exporter leaves its lowering to us."""

    def __init__(self, name: str, _: MAF) -> None:
        super().__init__()
        self.name = name

    def forward(self, x: Tensor) -> Tensor:
        return torch.onnx.ops.symbolic("maf::Site", (x,), {"site": self.name}, dtype=x.dtype, shape=x.shape, version=1)


def to_onnx(network: Network, card: Card) -> onnx.ModelProto:
    """FP32, with a dynamic batch and every site in its exact form. A per-pixel model takes any size too."""
    fold_batch_norm(network := with_sites(network, lambda _, site: site))
    marked = with_sites(network, _Placeholder)
    example = torch.from_numpy(np.zeros((2, *card.inputs.shape), card.inputs.dtype))
    try:
        with warnings.catch_warnings(action="ignore"), errors_only("torch.onnx"):
            program = torch.onnx.export(
                marked,
                (example,),
                input_names=[INPUT],
                output_names=list(card.output_shapes),
                dynamic_shapes=({0: "batch"} | ({1: "rows", 2: "columns"} if card.is_per_pixel else {}),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise MafError(
            f"{card.architecture.model} cannot be exported to ONNX: {cause}. Serve the run folder."
        ) from error
    assert program
    model, modules, found = program.model_proto, sites(network), []
    for part in (*model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        del part.metadata_props[:]  # Stack traces, with the paths of this machine.
    for output in model.graph.output if card.is_per_pixel else ():
        for size, name in zip(output.type.tensor_type.shape.dim[-2:], ("rows", "columns"), strict=True):
            size.dim_param = f"{name} - {2 * card.margin}"
    for node in model.graph.node:
        if node.domain == "maf":
            name = node.attribute[0].s.decode()
            blend = modules[name].activations, tuple(modules[name].weights.tolist())
            found.append(lowering.Site(name, node.input[0], node.output[0], *blend, LEAKY_SLOPE))
    lowering.record_sites(model, found)
    return lowering.lower(model, dict.fromkeys(modules, lowering.exact))


class _Plain(nn.Module):
    def __init__(self, name: str, site: MAF, outputs: dict[str, np.ndarray] | None) -> None:
        super().__init__()
        self.name, self.weights, self.activations, self.outputs = name, site.weights, site.activations, outputs

    def forward(self, x: Tensor) -> Tensor:
        y = plain(x, self.weights, self.activations)
        if self.outputs is not None:
            self.outputs[self.name] = y.numpy().copy()
        return y


@torch.no_grad()
def by_plain_formula(network: Network, pixels: np.ndarray, at_sites: dict[str, np.ndarray] | None = None) -> Outputs:
    """Each site's output is put in `at_sites`."""
    plain_network = with_sites(network, lambda name, site: _Plain(name, site, at_sites))
    return Outputs(*(each.numpy() for each in plain_network(torch.tensor(pixels))))
