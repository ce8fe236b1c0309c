"""A validation split that keeps together what belongs together: copies, groups and neighbours on the ground."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from ..core.console import log, some
from ..core.errors import MafError
from ..imagery.labels import Example
from .settings import Settings
from .survey import Look

_BLOCKS_ACROSS = 12


def split(examples: Sequence[Example], looks: dict[str, Look], settings: Settings) -> list[Example]:
    """Every example with a split. The data's own stand, unless --split-by asks for another; test is never touched."""
    tests = [example for example in examples if example.split == "test"]
    pool = [example for example in examples if example.split != "test"]
    if settings.split_by == "auto" and any(example.split == "val" for example in pool):
        return pool + tests
    if not pool:
        raise MafError("The data has only a test split. Add train/, or remove the splits.")
    ties: list[Sequence[Hashable]] = [[looks[example.path].digest for example in pool]]
    if settings.split_by == "group" and not any(example.group for example in pool):
        raise MafError("--split-by group needs a CSV with a group column.")
    if settings.split_by != "random":
        ties.append([example.group or place for place, example in enumerate(pool)])
    near = None
    if settings.split_by == "spatial":
        positions = _positions(pool)
        extent = float(np.median([looks[each.path].side * (looks[each.path].pixel_size or 0) for each in pool]))
        ties.append(_blocks(positions, extent, settings.block_size))
        near = positions, extent

    held = _hold_out([example.label for example in pool], _units(ties), settings)
    if not held.any():
        raise MafError("Too few images or groups to hold any out for validation. Give each class at least two.")
    overlapping = np.zeros(len(pool), bool)
    if near and near[1]:
        overlapping = ~held & (KDTree(near[0][held]).query(near[0], p=np.inf)[0] < 0.95 * near[1])
        if overlapping.any():
            log.info(f"Left out {overlapping.sum():,} training tiles that overlap validation tiles.")
    sides = (replace(example, split="val" if out else "train") for example, out in zip(pool, held, strict=True))
    return [example for example, drop in zip(sides, overlapping, strict=True) if not drop] + tests


def classes_of(examples: Sequence[Example]) -> tuple[str, ...]:
    classes = sorted({example.label for example in examples if example.split == "train"})
    for name in ("val", "test"):
        if unknown := sorted({example.label for example in examples if example.split == name} - set(classes)):
            raise MafError(f"{some(unknown)} is in {name} and has no image in train. Add some, or correct the name.")
    if len(classes) < 2:
        raise MafError(f"Training needs two classes or more, and the data has only {some(classes) or 'none'}.")
    return tuple(classes)


def _positions(pool: Sequence[Example]) -> np.ndarray:
    if all(example.position for example in pool):
        return np.array([example.position for example in pool])
    from ..imagery.ground import tile_position

    return np.array([example.position or tile_position(example.path) for example in pool])


def _components(count: int, pairs: np.ndarray) -> np.ndarray:
    return connected_components(coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count)), False)[1]


def _blocks(positions: np.ndarray, extent: float, block: float | None) -> list[Hashable]:
    """Square blocks, except that a small cluster of tiles, such as one field, is never cut by a block's edge."""
    block = block or max(float(np.ptp(positions, axis=0).max()) / _BLOCKS_ACROSS, 4 * extent, 1e-9)
    spacing = extent or 2 * float(np.median(np.atleast_2d(KDTree(positions).query(positions, 2)[0])[:, 1]))
    cell = max(block / 8, min(spacing, block))
    cells, cell_of = np.unique(positions // cell, axis=0, return_inverse=True)
    clusters = _components(len(cells), KDTree(cells).query_pairs(1, p=np.inf, output_type="ndarray"))[cell_of]
    order = np.argsort(clusters, kind="stable")
    anchors = positions.copy()
    for members in np.split(order, np.flatnonzero(np.diff(clusters[order])) + 1):
        if np.ptp(positions[members], axis=0).max() <= 2 * block:
            anchors[members] = positions[members].mean(axis=0)
    log.info(f"Splitting by blocks of {block / 1000:.3g} km.")
    return [tuple(key) for key in (anchors // block).tolist()]


def _units(ties: Sequence[Sequence[Hashable]]) -> np.ndarray:
    """One number for all the examples that any of `ties` joins."""
    pairs = []
    for keys in ties:
        first: dict[Hashable, int] = {}
        pairs += [(place, first.setdefault(key, place)) for place, key in enumerate(keys)]
    return _components(len(ties[0]), np.array(pairs))


def _hold_out(labels: Sequence[str], units: np.ndarray, settings: Settings) -> np.ndarray:
    """Take whole units, in a seeded order, while that brings each class nearer to its share."""
    members = [Counter() for _ in range(units.max() + 1)]
    for unit, label in zip(units, labels, strict=True):
        members[unit][label] += 1
    totals, held, chosen = Counter(labels), Counter(), np.zeros(len(members), bool)
    wanted = {label: max(count * settings.val_fraction, 1) for label, count in totals.items()}
    order = np.random.default_rng(settings.seed).permutation(len(members))
    for last_chance in (False, True):
        for unit in order[~chosen[order]]:
            counts = members[unit].items()
            nearer = sum(count * (2 * (wanted[label] - held[label]) - count) for label, count in counts) > 0
            needed = last_chance and any(not held[label] for label, _ in counts)
            if (nearer or needed) and all(held[label] + count < totals[label] for label, count in counts):
                chosen[unit] = True
                held.update(members[unit])
    return chosen[units]
