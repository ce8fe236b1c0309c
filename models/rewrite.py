"""Edit a network's forward pass through `torch.fx`, and keep its class, its attributes and its train and eval modes."""

import copy
import linecache
from collections import Counter
from collections.abc import Callable
from importlib import import_module
from types import ModuleType, NoneType
from typing import Any, NamedTuple, TypeVar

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
    for graph in graphs.values():
        edit(graph)
    forwards = {training: _Forward.of(graph) for training, graph in graphs.items()}
    network.__class__ = _with_forwards(getattr(network, "original_class", type(network)), forwards)
    return network


class _Forward(NamedTuple):
    """The source of a forward pass, and the modules (by name) and other objects that it uses. It can be pickled."""

    source: str
    modules: dict[str, str]
    objects: dict[str, Any]

    @classmethod
    def of(cls, graph: fx.Graph) -> "_Forward":
        code = graph.python_code("self")
        modules = {name: each.__name__ for name, each in code.globals.items() if isinstance(each, ModuleType)}
        objects = {name: each for name, each in code.globals.items() if name not in modules and each is not NoneType}
        return cls(code.src, modules, objects)

    def compiled(self) -> Callable[..., Any]:
        names = {name: import_module(module) for name, module in self.modules.items()}
        names |= self.objects | {"NoneType": NoneType}
        file_name = f"<rewritten forward {hash(self.source):x}>"
        linecache.cache[file_name] = len(self.source), None, self.source.splitlines(keepends=True), file_name
        exec(compile(self.source, file_name, "exec"), names)  # As `torch.fx` does with the source that it makes.
        return names["forward"]  # type: ignore[return-value]


def _with_forwards(original: type[M], forwards: dict[bool, _Forward]) -> type[M]:
    """A subclass with these forward passes. pickle could not find it by name, so it is told how to make it again."""
    functions = {training: each.compiled() for training, each in forwards.items()}

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return functions[self.training](self, *args, **kwargs)

    def reduce(self: nn.Module, _protocol: int) -> tuple[Any, ...]:
        return _empty_network, (original, forwards), self.__getstate__()

    def deep_copy(self: nn.Module, memo: dict[int, Any]) -> nn.Module:
        memo[id(self)] = twin = type(self).__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    forward.__wrapped__ = functions[False]  # type: ignore[attr-defined]  # A later trace reads the arguments from it.
    members = {"forward": forward, "original_class": original, "__reduce_ex__": reduce, "__deepcopy__": deep_copy}
    return type(original.__name__, (original,), members)  # type: ignore[return-value]


def _empty_network(original: type[M], forwards: dict[bool, _Forward]) -> M:
    """Pickles of patched networks call this by name, so it keeps its name and its place."""
    subclass = _with_forwards(original, forwards)
    return subclass.__new__(subclass)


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
