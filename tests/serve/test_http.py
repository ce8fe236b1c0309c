"""maf-serve as a process on this machine's own address, called as its users call it."""

import gzip
import http.client
import io
import json
import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import requests
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from support import maf, process, rows, scores, write_tif

from maf.serve import Classifier


@contextmanager
def serving(*arguments, **environment):
    command = process("serve", *arguments, "--port", 0)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | environment) as server:
        try:
            address = next(found[1] for line in server.stderr if (found := re.search(r"http://(\S+)\. ", line)))
            yield SimpleNamespace(address=address, url=f"http://{address}", process=server)
        finally:
            server.terminate()
            said = server.stderr.read()
    assert server.returncode == 0 and "Traceback" not in said, said


@pytest.fixture(scope="module")
def server(model):
    with serving(model, "--max-body", 1, "--max-batch", 16) as running:
        yield running


def metric(server, name, **labels):
    families = text_string_to_metric_families(requests.get(f"{server.url}/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def tensor(pixels, **changes):
    given = {"name": "pixels", "shape": pixels.shape, "datatype": "UINT8", "data": pixels.tolist()}
    return {"inputs": [given | changes]}


def test_many_callers_get_the_commands_answers_and_a_bad_image_fails_alone(server, model, tiles):
    done = maf("infer", model, tiles / "val", "--probabilities")
    bodies = [open(row["path"], "rb").read() for row in rows(done)]  # noqa: SIM115
    before = metric(server, "maf_predictions_total")
    with ThreadPoolExecutor(16) as pool:
        sent = [each for body in bodies for each in (body, body[:40])]
        answers = list(pool.map(lambda body: requests.post(f"{server.url}/classify", body), sent))
    assert [each.json()["label"] for each in answers[::2]] == [row["label"] for row in rows(done)]
    got = [list(each.json()["probabilities"].values()) for each in answers[::2]]
    np.testing.assert_allclose(got, scores(done), atol=1e-5)
    assert all(each.status_code == 400 and "damaged" in each.json()["error"] for each in answers[1::2])
    assert metric(server, "maf_predictions_total") - before == len(bodies)
    assert metric(server, "maf_requests_total", route="/classify", status="400") >= len(bodies)


@pytest.mark.parametrize("binary", [True, False])
def test_nvidias_client_gets_the_backends_tensors(server, model, binary):
    triton = pytest.importorskip("tritonclient.http")
    classifier, pixels = Classifier(model), np.random.default_rng(0).integers(0, 255, (5, 32, 32, 3), np.uint8)
    expected, client = classifier.backend().run(pixels), triton.InferenceServerClient(server.address)
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("model", "1") and not client.is_model_ready("other")
    assert client.get_model_metadata("model")["inputs"] == [
        {"name": "pixels", "datatype": "UINT8", "shape": [-1, 32, 32, 3]}
    ]
    assert client.get_model_config("model")["max_batch_size"] == 16
    given = [triton.InferInput("pixels", pixels.shape, "UINT8").set_data_from_numpy(pixels, binary)]

    whole = client.infer("model", given, request_id="7", request_compression_algorithm="gzip")
    np.testing.assert_allclose(whole.as_numpy("unfamiliarity"), expected.unfamiliarity, rtol=1e-3)
    assert whole.get_response()["id"] == "7"
    one = client.infer("model", given, outputs=[triton.InferRequestedOutput("probabilities", binary)])
    np.testing.assert_allclose(one.as_numpy("probabilities"), expected.probabilities, atol=1e-5)
    top = client.infer("model", given, outputs=[triton.InferRequestedOutput("probabilities", class_count=2)])
    named = [each.decode().split(":")[2] for each in top.as_numpy("probabilities")[:, 0]]
    assert named == [classifier.classes[place] for place in expected.probabilities.argmax(1)]


def test_wrong_tensors_are_refused_with_the_cause(server):
    pixels = np.zeros((1, 32, 32, 3), int)
    for message, status, cause in (
        (tensor(pixels, name="input"), 400, "takes one input, pixels"),
        (tensor(pixels, datatype="FP32"), 400, "UINT8"),
        (tensor(pixels, shape=[1, 3, 32, 32]), 400, "[-1, 32, 32, 3]"),
        (tensor(pixels, data=[1, 2]), 400, "3,072 numbers"),
        (tensor(pixels + 256), 400, "0 to 255"),
        (tensor(pixels + 0.5), 400, "whole numbers"),
        (tensor(pixels, shape=[10**12, 32, 32, 3]), 413, "at most 16"),
        (tensor(pixels, parameters={"shared_memory_region": "a"}), 400, "shared_memory_region"),
        (tensor(pixels) | {"outputs": [{"name": "logits"}]}, 400, "probabilities and unfamiliarity"),
        ([], 400, "not understood"),
    ):
        answer = requests.post(f"{server.url}/v2/models/model/infer", json=message)
        assert answer.status_code == status and cause in answer.json()["error"], answer.text


def test_large_body_is_refused_however_it_comes(server):
    url, large = f"{server.url}/classify", bytes(2 << 20)
    connection = http.client.HTTPConnection(server.address)
    connection.request("POST", "/classify", headers={"Content-Length": str(1 << 40)})
    assert connection.getresponse().status == 413
    assert requests.post(url, iter([large])).status_code == 413
    assert requests.post(url, gzip.compress(large), headers={"Content-Encoding": "gzip"}).status_code == 413


def test_no_request_opens_a_file(server, tiles, tmp_path):
    path = write_tif(tmp_path / "a.tif", np.full((32, 32, 3), 90, np.uint8))
    band = f"<SimpleSource><SourceFilename>{path}</SourceFilename></SimpleSource>"
    vrt = f'<VRTDataset rasterXSize="32" rasterYSize="32"><VRTRasterBand band="1">{band}</VRTRasterBand></VRTDataset>'
    spilled = write_tif(tmp_path / "a.img", np.full((32, 32, 3), 90, np.uint8), driver="HFA", USE_SPILL="YES")
    assert requests.post(f"{server.url}/classify", path.read_bytes()).status_code == 200
    for body, cause in ((str(path), "not an image"), (vrt, "other files"), (spilled.read_bytes(), "another file")):
        answer = requests.post(f"{server.url}/classify", body)
        assert answer.status_code == 400 and cause in answer.json()["error"]


def test_page_describes_routes_that_exist_and_loads_nothing(server):
    page = requests.get(f"{server.url}/docs").text
    for path, methods in requests.get(f"{server.url}/openapi.json").json()["paths"].items():
        method = "POST" if "post" in methods else "GET"
        assert requests.request(method, server.url + path.format(model="model")).status_code in (200, 400)
        assert f"{method} {path}" in page
    assert "<script" not in page and "//" not in page


def test_other_machines_need_a_token_or_a_choice(model, monkeypatch):
    assert "--no-token" in maf("serve", model, "--host", "0.0.0.0", status=2).stderr
    monkeypatch.setenv("MAF_TOKEN", " ")
    assert "one word" in maf("serve", model, status=2).stderr


def test_token_full_queue_and_sigterm(spectral_model, spectral_tiles):
    tile, token = next(spectral_tiles.glob("wet/*")).read_bytes(), {"Authorization": "Bearer secret"}
    Image.new("L", (6000, 6000)).save(slow := io.BytesIO(), "PNG")
    with serving(spectral_model, "--max-queue", 1, MAF_TOKEN="secret") as server:
        url = f"{server.url}/classify"
        assert requests.get(f"{server.url}/v2/health/ready").ok
        assert requests.get(f"{server.url}/metrics").status_code == 401
        assert requests.post(url, tile, headers={"Authorization": "Bearer other"}).status_code == 401
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(lambda _: requests.post(url, slow.getvalue(), headers=token), range(8)))
        assert {each.status_code for each in answers} == {400, 503}

        connection = http.client.HTTPConnection(server.address)
        connection.request("POST", "/classify", tile[:100], token | {"Content-Length": str(len(tile))})
        assert requests.get(f"{server.url}/v2/health/live").ok  # By now the first part has been read.
        server.process.send_signal(signal.SIGTERM)
        time.sleep(0.5)
        connection.send(tile[100:])
        assert json.load(connection.getresponse())["label"] == "wet"
        server.process.wait(30)


def test_pipe_gets_each_answer_before_its_next_line(model, tiles):
    command = process("infer", model, "-", "--format", "jsonl")
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job,
        ThreadPoolExecutor(1) as pool,
    ):
        try:
            for path in [*sorted(tiles.glob("val/*/*"))[:3], "missing.png"]:
                print(path, file=job.stdin, flush=True)
                assert json.loads(pool.submit(job.stdout.readline).result(60))["path"] == str(path)
        finally:
            job.stdin.close()
    assert job.returncode == 3
