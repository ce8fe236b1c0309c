"""The loader of ImageNet weights: against a hub on this machine, and against the real one."""

import hashlib
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import safetensors.torch
import torch
import torchvision
from support import card_of, process

from maf.core.errors import MafError
from maf.models import backbones, checkpoints, weights
from maf.models.network import build


@pytest.fixture
def hub():
    """Serves one ResNet-18 as Hugging Face would. It has the `address`, the `network`, and the `asked` paths."""
    network = torchvision.models.resnet18()
    content = safetensors.torch.save(network.state_dict())

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.asked.append(self.path)
            known = self.path == "/timm/resnet18.tv_in1k/resolve/main/model.safetensors"
            self.send_response(200 if known else 404)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("Content-Length", str(len(content) if known else 0))
            self.end_headers()
            return known

        def do_GET(self):
            if self.do_HEAD():
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address, server.network, server.asked = f"http://127.0.0.1:{server.server_port}", network, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_weights_are_downloaded_once_and_start_the_run(hub, tiles, tmp_path):
    local = {
        "HF_ENDPOINT": hub.address,
        "HF_HOME": str(tmp_path / "hub"),
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | local

    def trained(name, *flags):
        command = process(
            "train", tiles, "--out", tmp_path / name, "--image-size", 16, "--epochs", 1, "--lr", 1e-9, *flags
        )
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    for name in ("first", "second"):
        hub.asked.clear()
        assert trained(name, "--stages", 1).returncode == 0
        assert any("resnet18.tv_in1k" in path for path in hub.asked) == (name == "first")
        saved = checkpoints.read_tensors(tmp_path / name / "model.safetensors")
        torch.testing.assert_close(saved["body.layer1.1.conv2.weight"], hub.network.layer1[1].conv2.weight)
    missing = trained("third", "--model", "resnet34")
    assert missing.returncode == 1 and "could not be fetched" in missing.stderr and "--weights none" in missing.stderr


def test_torchvisions_own_families_come_from_its_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda *_, **__: (_ for _ in ()).throw(OSError("offline")))
    with pytest.raises(MafError, match="could not be fetched: offline"):
        weights.imagenet("googlenet", backbones.create("googlenet"))
    source = torchvision.models.googlenet(init_weights=False)
    name = torchvision.models.GoogLeNet_Weights.IMAGENET1K_V1.url.rpartition("/")[2]
    torch.save(source.state_dict(), tmp_path / "hub/checkpoints" / name)
    network = build(card_of("googlenet"), lambda body: checkpoints.fill(body, weights.imagenet("googlenet", body), "w"))
    assert torch.equal(network.body.inception5b.branch1.conv.weight, source.inception5b.branch1.conv.weight)


@pytest.mark.usefixtures("imagenet")
@pytest.mark.parametrize("name", ["resnet18", "efficientnet_b0"])
def test_real_weights_fit_their_network_and_see_more_in_a_pattern_than_in_a_blank(name):
    network = backbones.create(name).eval()
    network.load_state_dict(weights.imagenet(name, network))
    squares = (torch.arange(224)[:, None] // 14 + torch.arange(224) // 14) % 2 * 4.0 - 2
    with torch.no_grad():
        patterned, blank = network(torch.stack([squares.expand(3, -1, -1), torch.zeros(3, 224, 224)])).softmax(1)
    assert patterned.max() > 0.1 > blank.max()
