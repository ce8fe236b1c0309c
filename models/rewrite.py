"""Edit a network's forward pass through `torch.fx`, and keep its class, its attributes and its train and eval modes."""

from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from torch import fx, nn

from ..core.errors import MafError, first_line
from .activation import MAF

M = TypeVar("M", bound=nn.Module)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, MAF) or super().is_leaf_module(m, module_qualified_name)


def trace(network: nn.Module) -> fx.Graph:
    try:
        return _Tracer().trace(network)
    except Exception as error:  # Tracing runs the network's own code, which may raise anything.
        raise MafError(
            f"{type(network).__name__} cannot be traced with torch.fx: {first_line(error)}. "
            "Choose another model, or keep its own activations with --activations none."
        ) from error


def rewrite(network: M, edit: Callable[[fx.Graph], None]) -> M:
    """Change `network` in place. A trace fixes `self.training`, so `edit` gets one graph for each mode."""
    modes = {module: module.training for module in network.modules()}
    graphs = {training: trace(network.train(training)) for training in (True, False)}
    for module, training in modes.items():
        module.training = training
    forwards = {}
    for training, graph in graphs.items():
        edit(graph)
        forwards[training] = type(fx.GraphModule(network, graph)).forward

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return forwards[self.training](self, *args, **kwargs)  # type: ignore[arg-type]

    forward.__wrapped__ = forwards[False]  # type: ignore[attr-defined]  # A later trace reads the arguments from it.
    network.__class__ = type(type(network).__name__, (type(network),), {"forward": forward})  # type: ignore[assignment]
    return network


def fold_batch_norm(network: nn.Module) -> None:
    """Fold each BatchNorm into the convolution before it, for inference. A network that cannot be traced keeps them."""
    try:
        calls = [node for node in trace(network.eval()).nodes if node.op == "call_module"]
    except MafError:
        return
    uses = Counter(node.target for node in calls)
    for node in calls:
        source = node.args[0] if node.args else None
        if isinstance(source, fx.Node) and len(source.users) == 1 == uses[source.target] == uses[node.target]:
            conv, norm = network.get_submodule(str(source.target)), network.get_submodule(node.target)
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                network.set_submodule(str(source.target), nn.utils.fuse_conv_bn_eval(conv, norm))
                network.set_submodule(node.target, nn.Identity())
