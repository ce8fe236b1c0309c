"""Put a MAF where a network had an activation."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from torch import fx, nn

from ..core.errors import UsageError
from .activation import MAF
from .branches import BRANCHES, DEFAULT_SUBSET, LEAKY_SLOPE, subset
from .rewrite import M, rewrite

SITES = "maf_sites"
PLACEMENTS = ("paper", "all")
_KINDS = {name.replace("_", ""): name for name in (*BRANCHES, "relu6", "silu", "gelu", "elu", "hardswish")}


class _Site(NamedTuple):
    """`source` is the module or function whose output the activation takes."""

    node: fx.Node
    kind: str
    source: str
    in_place: bool


def patch(
    network: M, activations: str | Iterable[str] = DEFAULT_SUBSET, placement: str = "paper", init: str = "identity"
) -> M:
    """A copy of `network` with MAFs, which it holds in `maf_sites`. Its other weights keep their names.

    `placement` is "paper" (see `_placed`) or "all". With `init` "identity", a site whose subset holds the
    activation that it replaces starts as that activation; otherwise it starts as a uniform blend.
    """
    names = subset(activations)
    if placement not in PLACEMENTS or init not in ("identity", "uniform"):
        raise UsageError("The placement is paper or all, and the start is identity or uniform.")
    if hasattr(network, SITES):
        raise UsageError("This network is patched already. Patch the original.")
    network = copy.deepcopy(network)
    if not names:
        return network
    modules = nn.ModuleDict()
    network.add_module(SITES, modules.train(network.training))
    like = next(network.parameters(), None)

    def edit(graph: fx.Graph) -> None:
        found = [site for node in graph.nodes if (site := _site(network, node))]
        if not found:
            raise UsageError(f"{type(network).__name__} has no activation to replace. Pass --activations none.")
        placed = _placed(found, names) if placement == "paper" else [(site, names) for site in found]
        for site, blend in placed:
            key = site.node.name
            if key not in modules:
                modules[key] = MAF(blend, site.kind if init == "identity" else None).train(modules.training)
                if like is not None:
                    modules[key].to(like.device, like.dtype)
            _replace(graph, site, f"{SITES}.{key}")

    return rewrite(network, edit)


def sites(network: nn.Module) -> dict[str, MAF]:
    """Each MAF by the name of its site, in the order of the forward pass."""
    return {name.rpartition(".")[2]: module for name, module in network.named_modules() if isinstance(module, MAF)}


def _operation(node: fx.Node) -> str:
    return getattr(node.target, "__name__", str(node.target))


def _site(network: nn.Module, node: fx.Node) -> _Site | None:
    if node.op not in ("call_module", "call_function", "call_method") or not node.all_input_nodes:
        return None
    module = network.get_submodule(str(node.target)) if node.op == "call_module" else None
    name = _operation(node) if module is None else type(module).__name__
    kind = _KINDS.get(name.lower().replace("_", ""))
    if kind is None or (kind == "sigmoid" and any(_operation(user) in ("mul", "output") for user in node.users)):
        return None  # A sigmoid that gates or ends a network is no activation layer.
    options = dict(node.kwargs) if module is None else vars(module)
    if kind == "leaky_relu" and options.get("negative_slope", LEAKY_SLOPE) != LEAKY_SLOPE:
        kind = "leaky_relu of another slope"
    return _Site(node, kind, _operation(node.all_input_nodes[0]), name.endswith("_") or bool(options.get("inplace")))


def _placed(found: list[_Site], names: tuple[str, ...]) -> list[tuple[_Site, tuple[str, ...]]]:
    """The paper's sites, told from the graph so that networks built like its families get the same."""
    modules: dict[str, dict[str, _Site]] = defaultdict(dict)
    for site in found:
        if site.source.startswith("inception"):
            module, branch = site.source.split(".")[:2]
            modules[module][branch] = site  # The last of a branch stays.
    if modules:
        blends = _branch_blends(names)
        return [pair for ends in modules.values() for pair in zip(ends.values(), itertools.cycle(blends))]
    if chosen := [site for site in found if "transition" in site.source]:
        chosen += [site for site in found[-1:] if site not in chosen]
    chosen = chosen or [site for site in found if site.source in ("add", "iadd", "add_")]
    if not chosen:  # A network of SiLU or Hardswish would forget its pretraining if every one were replaced.
        chosen = found if all(site.kind in BRANCHES for site in found) else found[-1:]
    return [(site, names) for site in chosen]


def _branch_blends(names: tuple[str, ...]) -> list[tuple[str, ...]]:
    """A different activation for each inception branch. ReLU joins each, so that it can start as the original."""
    kept = ("relu",) if "relu" in names else ()
    others = [name for name in names if name != "relu"]
    sizes = [*range(1, len(others) + 1), *([0] if kept else [])]
    return [kept + blend for size in sizes for blend in itertools.combinations(others, size)]


def _replace(graph: fx.Graph, site: _Site, target: str) -> None:
    old, source = site.node, site.node.all_input_nodes[0]
    with graph.inserting_after(old):
        new = graph.call_module(target, (source,))
    if site.in_place:  # Whatever read the input afterwards saw it activated.
        source.replace_all_uses_with(new, lambda user: user > new)
    old.replace_all_uses_with(new)
    graph.erase_node(old)
