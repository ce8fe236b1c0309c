import os
import shutil
import socket
import subprocess
import sys

import pytest
import torchvision
from safetensors.torch import save_file
from support import maf, rows


def test_vrt_cannot_lead_to_the_network(model, tiles, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.tif"
        (tmp_path / "wms.xml").write_text(
            f'<GDAL_WMS><Service name="TMS"><ServerUrl>{url}</ServerUrl></Service></GDAL_WMS>'
        )
        for number, source in enumerate([url, f"/vsicurl/{url}", tmp_path / "wms.xml", tmp_path / "0.vrt"]):
            linked = f"<SimpleSource><SourceFilename>{source}</SourceFilename></SimpleSource>"
            band = f'<VRTRasterBand dataType="Byte">{linked}</VRTRasterBand>'
            (tmp_path / f"{number}.vrt").write_text(
                f'<VRTDataset rasterXSize="32" rasterYSize="32">{band * 3}</VRTDataset>'
            )
        shutil.copy(tmp_path / "1.vrt", tmp_path / "4-in-disguise.tif")
        results = rows(maf("infer", model, tmp_path, tiles / "val/town/town-0000.png", status=3))
        assert [bool(row["error"]) for row in results] == [True] * 5 + [False]
        maf("infer", model, tmp_path / "1.vrt", "--map", tmp_path / "map.tif", status=1)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace, which sees native code's connections too")
def test_training_export_and_inference_open_no_connection(tiles, tmp_path):
    save_file(torchvision.models.resnet18().state_dict(), tmp_path / "w.safetensors")
    code = f"""
from maf.export import export
from maf.serve import infer
from maf.train import train
train("{tiles}", "run", weights="w.safetensors", stages=1, image_size=16, epochs=1)
export("run", "m.onnx")
for backend in ("openvino", "onnxruntime"):
    infer("m.onnx", "{tiles}", backend + ".csv", backend=backend)
"""
    # Nothing of this environment, such as CI=true or an opt-out, reaches the job. Any attempt is made to fail.
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "OMP_NUM_THREADS": "1"}
    (tmp_path / "home").mkdir()
    calls = "connect,sendto,sendmsg,sendmmsg"
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        "trace",
        "-e",
        f"trace={calls}",
        "-e",
        f"inject={calls}:error=ENETUNREACH",
    ]
    done = subprocess.run(
        [*trace, sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert len(rows(tmp_path / "onnxruntime.csv")) == 136
    assert "AF_INET" not in (tmp_path / "trace").read_text()
