"""Jobs that are killed, starved or spread out give the result of an unbroken one, or a clear message."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import rasterio
from support import TINY_FLAGS, maf, process, write_tif

from maf.core.files import claim
from maf.runtime.backends.contract import Backend
from maf.workflows.synthetic import draw_scene, draw_tile

KILLS = int(os.environ.get("MAF_TEST_KILLS", 3))


@pytest.fixture(scope="module")
def many(tiles, tmp_path_factory):
    folder, sources = tmp_path_factory.mktemp("many"), sorted(tiles.glob("*/*/*"))
    for number in range(3000):
        os.link(sources[number % len(sources)], folder / f"{number}.png")
    (folder / "77-bad.png").touch()
    return folder


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    draw_scene(path := tmp_path_factory.mktemp("scene") / "scene.tif", 0)
    return path


def once_begun(command, sign):
    """Start a command, and return when the file `sign` has grown or the command has ended."""

    def state():
        try:
            return sign.stat().st_size, sign.stat().st_mtime_ns
        except FileNotFoundError:
            return None

    before, job = state(), subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    while job.poll() is None and (state() == before or not (state() or [0])[0]):
        time.sleep(0.002)
    return job


def wait_for_chunks(out, count):
    """Until the journal of `out` has confirmed so many."""
    deadline = time.monotonic() + 60
    while out.with_name(f".{out.name}.journal").read_bytes().count(b"\n") <= count:
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize("kind", ["folder", "scene", "training"])
def test_job_killed_at_random_resumes_to_the_result_of_an_unbroken_one(kind, model, many, scene, tiles, tmp_path):
    def job(folder):
        """Its arguments, a file that shows progress, its result, and how long a kill may wait."""
        if kind == "folder":
            return ("infer", model, many, "--out", folder / "r.csv"), folder / "r.csv.partial", folder / "r.csv", 0.3
        if kind == "scene":
            return (
                ("infer", model, scene, "--stride", 16, "--map", folder / "m.tif"),
                folder / "m.tif.partial",
                folder / "m.tif",
                0.5,
            )
        flags = (*TINY_FLAGS, "--image-size", 16, "--threads", 1, "--device", "cpu")
        return ("train", tiles, "--out", folder, *flags), folder / "history.csv", folder / "model.safetensors", 0.5

    status, chance, kills = 3 if kind == "folder" else 0, random.Random(0), 0
    wanted = KILLS if kind != "training" else -(-KILLS // 3)
    arguments, _, expected, _ = job(tmp_path / "whole")
    maf(*arguments, status=status)
    for number in range(5 * wanted):
        arguments, sign, result, wait = job(tmp_path / f"round-{number}")
        for _ in range(3 if kind != "training" else 1):
            running = once_begun(process(*arguments, "--resume"), sign)
            time.sleep(chance.uniform(0, wait / (1 + number % 5)))
            running.kill()
            running.communicate()
            unfinished = sign.with_name("resume.safetensors").exists() if kind == "training" else not result.exists()
            kills += running.returncode == -signal.SIGKILL and unfinished
            assert unfinished or result.read_bytes() == expected.read_bytes()
        maf(*arguments, "--resume", status=status)
        assert result.read_bytes() == expected.read_bytes()
        assert not list(result.parent.glob("*.partial"))
        if kills >= wanted:
            break
    assert kills >= wanted, "the jobs ended before they could be killed"


def test_ctrl_c_keeps_the_work_and_resume_refuses_changes(model, run, many, tiles, tmp_path):
    out = tmp_path / "r.csv"
    running = once_begun(process("infer", model, many, "--out", out, "--threads", 1), tmp_path / "r.csv.partial")
    wait_for_chunks(out, 1)
    assert running.poll() is None
    running.send_signal(signal.SIGINT)
    message = running.communicate(timeout=30)[1]
    assert running.returncode == 1 and "--resume" in message and "Traceback" not in message and not out.exists()
    assert "stopped job" in maf("infer", model, many, "--out", out, status=1).stderr
    assert "model changed" in maf("infer", run, many, "--out", out, "--resume", status=1).stderr
    assert "top-k changed" in maf("infer", model, many, "--out", out, "--resume", "--top-k", 2, status=1).stderr
    assert "inputs changed" in maf("infer", model, tiles, "--out", out, "--resume", status=1).stderr


def test_full_disk_leaves_no_result_and_can_be_resumed(model, many, tmp_path):
    def small_disk():  # A stand-in: writes fail past this size, as they do when space runs out.
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    arguments = "infer", model, many, "--out", tmp_path / "r.csv"
    done = subprocess.run(process(*arguments), capture_output=True, text=True, preexec_fn=small_disk, timeout=60)
    assert done.returncode == 1 and "r.csv" in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "r.csv").exists()
    maf(*arguments, "--resume", status=3)
    assert (tmp_path / "r.csv").read_text() == maf("infer", model, many, status=3).stdout


@pytest.mark.parametrize("change", ["pixels", "sidecar"])
def test_resume_is_refused_after_a_finished_tile_changed(change, model, many, tiles, tmp_path):
    first = shutil.copy(tiles / "val/town/town-0000.png", tmp_path / "first.png")
    arguments = model, first, many, "--out", tmp_path / "r.csv", "--threads", 1
    running = once_begun(process("infer", *arguments), tmp_path / "r.csv.partial")
    wait_for_chunks(tmp_path / "r.csv", 1)
    running.kill()
    assert running.wait() == -signal.SIGKILL
    if change == "pixels":
        shutil.copy(tiles / "val/water/water-0000.png", first)
    else:
        (tmp_path / "first.png.aux.xml").write_text("<PAMDataset/>")
    assert "inputs changed" in maf("infer", *arguments, "--resume", status=1).stderr


def test_ctrl_c_at_a_small_stride_waits_for_no_block_and_keeps_the_work(model, tmp_path, monkeypatch):
    """The scene is one stored block of 3,249 windows. The stop comes during the second batch of the third chunk."""
    pixels = np.hstack([draw_tile(label, np.random.default_rng(0), 256)[:, :128] for label in ("forest", "town")])
    scene = write_tif(tmp_path / "scene.tif", pixels, tiled=True, blockxsize=256, blockysize=256)
    arguments, run, seen = (model, scene, "--stride", 4, "--threads", 1), Backend.run, []

    def counted(self, batch):
        seen.append(len(batch))
        if interrupt and sum(seen) == 2 * 512 + 16:
            wait_for_chunks(tmp_path / "map.tif", 2)
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.5)
        return run(self, batch)

    monkeypatch.setattr(Backend, "run", counted)
    interrupt = True
    assert "--resume" in maf("infer", *arguments, "--map", tmp_path / "map.tif", status=1).stderr
    assert sum(seen) == 2 * 512 + 16
    interrupt, seen[:] = False, []
    maf("infer", *arguments, "--map", tmp_path / "map.tif", "--resume")
    assert sum(seen) == 3249 - 2 * 512
    maf("infer", *arguments, "--map", tmp_path / "whole.tif")
    assert (tmp_path / "map.confidence.tif").read_bytes() == (tmp_path / "whole.confidence.tif").read_bytes()


@pytest.mark.parametrize("limit", [300, 1500, 2500, 6000, 14_000, 20_000])
def test_full_disk_at_any_step_of_a_map_is_named_and_the_work_is_kept(limit, model, scene, tmp_path, monkeypatch):
    """A stand-in: once the windows are scored, writes fail past `limit` bytes, as they do when space runs out."""
    code = f"""
import resource
from maf.serve import cli, maps
write = maps.MapWriter.write
maps.MapWriter.write = lambda *given: resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit})) or write(*given)
cli.infer_command()
"""
    arguments = model, scene, "--stride", 16, "--map", tmp_path / "map.tif"
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "map.tif" in done.stderr.splitlines()[-1] and "disk" in done.stderr.splitlines()[-1]
    assert [path.name for path in tmp_path.glob("map*")] == ["map.tif.partial"]
    monkeypatch.setattr(Backend, "run", None)
    maf("infer", *arguments, "--resume")
    assert rasterio.open(tmp_path / "map.tif").read(1).max() == 3


def test_closed_pipe_ends_with_a_message(model, many):
    running = subprocess.Popen(process("infer", model, many), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    running.stdout.readline()
    running.stdout.close()
    message = running.stderr.read()
    assert running.wait(30) == 1 and "output was closed" in message and "Traceback" not in message


def test_two_jobs_cannot_write_one_output(model, tiles, tmp_path):
    with claim(tmp_path / "r.csv"):
        done = subprocess.run(
            process("infer", model, tiles, "--out", tmp_path / "r.csv"), capture_output=True, text=True
        )
    assert done.returncode == 1 and "Another job" in done.stderr


def test_damaged_scene_among_others_is_named_and_the_rest_are_mapped(model, tmp_path):
    for name in ("good", "half"):
        path = write_tif(tmp_path / f"in/{name}.tif", np.full((256, 256, 3), 90, np.uint8))
    os.truncate(path, path.stat().st_size // 2)
    assert "half.tif is damaged" in maf("infer", model, tmp_path / "in", "--map", tmp_path / "maps", status=3).stderr
    assert (tmp_path / "maps/good.tif").exists() and not (tmp_path / "maps/half.tif").exists()


def test_cluster_gives_the_output_of_one_process_though_a_worker_dies(model, many, scene, tmp_path):
    distributed = pytest.importorskip("distributed")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with distributed.LocalCluster(n_workers=0, **local) as cluster:
        address = cluster.scheduler_address
        flags = [
            "--nthreads",
            "1",
            "--no-nanny",
            "--no-dashboard",
            "--host",
            "127.0.0.1",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        workers = [
            subprocess.Popen(
                [sys.executable, "-m", "dask", "worker", address, *flags], cwd="/", stderr=subprocess.DEVNULL
            )
            for _ in range(2)
        ]
        try:
            cluster.wait_for_workers(2, 60)
            for name, spread in {"one.tif": (), "two.tif": ("--scheduler", address)}.items():
                maf("infer", model, scene, "--map", tmp_path / name, *spread)
            one, two = (rasterio.open(tmp_path / f"{name}.confidence.tif").read() for name in ("one", "two"))
            np.testing.assert_array_equal(one, two)

            (relative := tmp_path / "list.txt").write_text(f"{os.path.relpath(many)}\n" * 4)
            running = once_begun(
                process("infer", model, relative, "--out", tmp_path / "r.csv", "--scheduler", address),
                tmp_path / "r.csv.partial",
            )
            workers[0].kill()
            assert running.poll() is None and not (tmp_path / "r.csv").exists(), "the job ended before the worker did"
            assert running.wait(120) == 3, running.stderr.read()
            assert (tmp_path / "r.csv").read_text() == maf("infer", model, relative, status=3).stdout
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
