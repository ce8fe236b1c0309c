"""From the FP32 graph to an FP16 or INT8 one that passes the gate, or to an error."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import onnx

from ..core.card import Card
from ..core.console import first_few, log
from ..core.errors import MafError
from ..core.tasks import task_of
from ..runtime.lowering import lower, sites_of
from . import approximation, gate, preparing, quantising, retreat, rounding
from .half import to_half
from .samples import Sample

_SENSITIVITY_MACS = 15 * 10**10


def as_fp16(model: onnx.ModelProto, card: Card, sample: Sample, threads: int) -> tuple[onnx.ModelProto, Card]:
    fp32 = gate.run(gate.on_cpu(model, card, threads), sample.pixels).outputs
    emulation = gate.simulated(to_half(model, emulate=True), card, threads)
    try:
        verdict = gate.judge(task_of(card), gate.run(emulation, sample.pixels).outputs, fp32, sample.targets)
    except MafError as error:
        raise MafError(
            "FP16 failed the gate: values overflow in this network. Export with --precision fp32."
        ) from error
    if not verdict.passed:
        raise MafError(f"FP16 failed the gate: {verdict} Export with --precision fp32.")
    return to_half(model), replace(card, precision="fp16", checks={"gate": verdict.record()})


def as_int8(
    model: onnx.ModelProto, card: Card, target: str, calibration: Sample, sample: Sample, threads: int
) -> tuple[onnx.ModelProto, Card]:
    """Try everything at once; while the gate fails, return more of the most sensitive parts to float."""
    profile, exact_backend = quantising.PROFILES[target], gate.on_cpu(model, card, threads)
    if not quantising.layers_of(model):
        raise MafError(f"{card.architecture.model} has no layer that gains from INT8. Export with --precision fp32.")
    model, nodes = _prepared(model, card, profile)
    layers = [node.output[0] for node in nodes]
    log.info(f"Calibrating on {len(calibration.pixels):,} images.")
    expected = gate.run(exact_backend, calibration.pixels).outputs.probabilities
    _check_calibration(calibration, expected, card)
    # A GPU runs the exact form in one kernel, at no more cost, and in a per-pixel model it is a small part.
    sites = sites_of(model) if target == "cpu" and not card.is_per_pixel else []
    tensors = list(quantising.tensors_of(model, layers, profile).values())
    site_ends = [name for site in sites for name in (site.input, site.output)]
    seen = quantising.observe(model, tensors + site_ends, calibration.pixels, threads)
    grids = {name: quantising.grid_for(seen[name], profile) for name in tensors}
    grids[preparing.WHOLE_PIXELS] = np.float32(1), profile.zero_point(0)
    chosen = rounding.round_layers(model, nodes, calibration.pixels, profile.largest_weight, threads)
    forms = {
        site.output: (site, form)
        for site in sites
        if (form := approximation.cheaper(site, seen[site.input], seen[site.output]))
    }

    def graph(parts: Collection[str]) -> onnx.ModelProto:
        """With these layers quantised and these sites in their cheaper forms. Both go by their outputs."""
        lowered = lower(model, {site.name: cheap.form for name, (site, cheap) in forms.items() if name in parts})
        return quantising.quantise(lowered, {name for name in layers if name in parts}, grids, profile, chosen)

    # A TensorRT graph has 8-bit weights, which a CPU's integer kernels may saturate on: it is run in float.
    def backend(parts: Collection[str]) -> gate.Backend:
        return (gate.on_cpu if target == "cpu" else gate.simulated)(graph(parts), card, threads)

    def harm_of(parts: Collection[str]) -> float:
        count = max(32, _SENSITIVITY_MACS // max(card.macs, 1))
        got = gate.run(backend(parts), calibration.pixels[:count]).outputs.probabilities
        return float(np.square(np.log(got + 1e-4) - np.log(expected[:count] + 1e-4)).mean())

    fp32, fp32_rate = gate.run(exact_backend, sample.pixels)
    everything = [node.output[0] for node in model.graph.node if node.output[0] in forms or node.output[0] in layers]
    parts, steps = set(everything), retreat.steps_back(model, everything, calibration.pixels[0], harm_of)
    while True:
        outputs, rate = gate.run(running := backend(parts), sample.pixels)
        if (verdict := gate.judge(task_of(card), outputs, fp32, sample.targets)).passed:
            break
        returned, share = next(steps, (None, 1))
        if returned is None:
            raise MafError(f"INT8 failed the gate, even with much of the network in float: {verdict} Use fp16 or fp32.")
        log.info(f"{verdict} Returning the most sensitive parts to float, which hold {share:.0%} of the work.")
        parts = set(everything) - set(returned)
    if parts.isdisjoint(layers):
        raise MafError("INT8 failed the gate with any layer quantised. Export with --precision fp32.")

    named = defaultdict(list)
    for site, cheap in (pair for name, pair in forms.items() if name in parts):
        named[cheap.description].append(site.name)
    bits = profile.largest_weight.bit_length() + 1
    quantised = f"{len(parts.intersection(layers))} of {len(layers)} layers in INT8, with {bits}-bit weights"
    approximations = (quantised, *(f"MAF as {form}: {', '.join(names)}" for form, names in named.items()))
    record = verdict.record() | {"calibration_images": len(calibration.pixels)}
    if target == "cpu":
        record |= {
            "runtime": running.info.runtime,
            "images_a_second": round(rate, 1),
            "fp32_images_a_second": round(fp32_rate, 1),
        }
    return graph(parts), replace(
        card, precision="int8", target=target, approximations=approximations, checks={"gate": record}
    )


def _prepared(
    model: onnx.ModelProto, card: Card, profile: quantising.Profile
) -> tuple[onnx.ModelProto, list[onnx.NodeProto]]:
    """With the layers to quantise.

    Where linear layers do the work, convolutions only read the residual path, whose few huge channels suit no grid.
    """
    model, products = preparing.with_flat_products(model)
    if not products and card.inputs.dtype == "uint8" and not card.is_per_pixel:
        model = preparing.with_whole_pixels(model, profile.least)
    return model, [node for node in quantising.layers_of(model) if not products or node.output[0] in products]


def _check_calibration(calibration: Sample, probabilities: np.ndarray, card: Card) -> None:
    """Ranges taken from blank images would pass a gate of blank images, and fail on everything else."""
    usual = np.array([band.high - band.low for band in card.inputs.bands])
    if np.mean(calibration.pixels[:, ::4, ::4].std(axis=(0, 1, 2)) < usual / 40) > 0.5:
        raise MafError(
            "INT8 failed the gate: the calibration images are nearly blank. Give --data like the training data."
        )
    task = task_of(card)
    counts = task.counts(
        task.decode(probabilities).answers.ravel() if calibration.targets is None else calibration.targets
    )
    if lacking := [name for name, count in zip(card.classes, counts, strict=True) if not count]:
        if calibration.targets is not None:
            raise MafError(
                f"INT8 is calibrated on every class, and the data has no {first_few(lacking)}. Give --data with all."
            )
        log.warning(f"No calibration image looks like {first_few(lacking)}, so INT8 is not checked for that.")
