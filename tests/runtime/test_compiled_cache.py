import gc
import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from maf.runtime.backends import compiled_cache
from maf.runtime.probes import probes
from maf.serve import Classifier


@pytest.fixture
def copy(model, tmp_path, monkeypatch):
    monkeypatch.setenv("MAF_CACHE", str(tmp_path / "cache"))
    return shutil.copy(model, tmp_path / "model.onnx")


def answers(model, **options):
    classifier = Classifier(model, backend="openvino", **options)
    backend = classifier.backend()
    gc.collect()
    return backend.run(probes(classifier.card.inputs)).probabilities


def test_second_start_compiles_nothing_and_gives_the_same_answers(copy, monkeypatch):
    first = answers(copy)
    monkeypatch.setattr("openvino.Core.compile_model", None)
    np.testing.assert_array_equal(answers(copy), first)


def test_model_that_is_replaced_is_compiled_again(copy):
    first, graph = answers(copy), onnx.load(copy)
    filters = next(each for each in graph.graph.initializer if len(each.dims) == 4)
    filters.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(filters), filters.name))
    onnx.save(graph, copy)
    assert np.abs(answers(copy) - first).max() > 0.01


@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_entry_that_is_cut_short_is_made_again(share, copy, tmp_path):
    first, (entry,) = answers(copy), (tmp_path / "cache/compiled").iterdir()
    entry.write_bytes(entry.read_bytes()[: int(share * entry.stat().st_size)])
    np.testing.assert_array_equal(answers(copy), first)


def test_cache_is_bounded_and_need_not_be_writable(copy, tmp_path, monkeypatch):
    monkeypatch.setattr(compiled_cache, "_MOST_KEPT", 2)
    first, *_ = (answers(copy, batch_size=size) for size in (1, 2, 3))
    assert len(list((tmp_path / "cache/compiled").iterdir())) == 2
    monkeypatch.setenv("MAF_CACHE", str(copy))
    np.testing.assert_array_equal(answers(copy, batch_size=1), first)
