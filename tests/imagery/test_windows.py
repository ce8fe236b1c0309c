import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from maf.imagery.windows import Axis, WindowGrid

AXES = st.integers(1, 40).flatmap(
    lambda tile: st.builds(Axis, st.integers(1, 300), st.just(tile), st.integers(1, tile))
)
quick = settings(max_examples=200, derandomize=True, deadline=None)


@quick
@given(AXES)
def test_windows_cover_every_pixel_and_stay_inside(axis):
    covered = np.zeros(max(axis.length, axis.tile), int)
    for start in axis.starts:
        assert 0 <= start <= len(covered) - axis.tile
        covered[start : start + axis.tile] += 1
    assert covered.all() and len(set(axis.starts)) == len(axis.starts)


@quick
@given(AXES)
def test_each_cell_is_wholly_voted_on_by_the_share_that_windows_cover(axis):
    windows, shares = axis.shares
    assert (shares.sum(axis=1) > 0.999).all()
    for cell in range(axis.cells):
        pixels = set(range(axis.edges[cell], axis.edges[cell + 1]))
        votes = {window: share for window, share in zip(windows[cell], shares[cell], strict=True) if share}
        for window, start in enumerate(axis.starts):
            if window in votes or start % axis.stride == 0:
                expected = len(pixels & set(range(start, start + axis.tile))) / len(pixels)
                assert abs(votes.get(window, 0) - expected) < 1e-6


@quick
@given(AXES, AXES, st.tuples(st.integers(1, 200), st.integers(1, 400)))
def test_blocks_hold_each_window_and_cell_once(rows, columns, block):
    windows, cells = np.zeros((len(rows.starts), len(columns.starts))), np.zeros((rows.cells, columns.cells))
    for down, across in WindowGrid(rows, columns).blocks(block, 26):
        windows[np.ix_(down, across)] += 1
        cells[np.ix_(rows.owned(down), columns.owned(across))] += 1
        owned, extent = rows.owned(down), rows.extent(down)
        assert extent.start <= rows.edges[owned.start] and rows.edges[owned.stop] <= extent.stop
    assert (windows == 1).all() and (cells == 1).all()
