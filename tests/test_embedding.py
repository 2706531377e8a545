import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import nearkin
from nearkin.data.catalog import Catalog, Record
from nearkin.embedding import encoder
from nearkin.embedding.loop import embed_batches, embed_readable, inference_images
from nearkin.embedding.model import save_copy

STORED = Path(__file__).parent / "fixtures/version-1"
ONNX = STORED / "float32.onnx"
FILES = sorted((STORED / "images").glob("*/*.jpg"))

WITHOUT_TORCH = """
import json, sys
sys.modules["torch"] = None  # importing it now fails
import nearkin
from nearkin.cli import main

model, images, photo, out = sys.argv[1:]
print(json.dumps(nearkin.load(model).embed(photo, dim=4)[0].tolist()))
assert main(["inspect", images, "--json"]) == 0
assert main(["embed", model, images, "--out", out, "--json"]) == 0
assert main(["search", model, out, photo, "-k", "3", "--json", "--html", out + ".html"]) == 0
weighted = ["--match-details", "--details-weight", "0.1", "--json"]
assert main(["search", model, out, photo, *weighted]) == 0
"""


def test_an_onnx_model_answers_without_pytorch(tmp_path):
    arguments = [ONNX, STORED / "images", FILES[4], tmp_path / "vectors"]
    command = [sys.executable, "-c", WITHOUT_TORCH, *arguments]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    short, counts, manifest, found, detailed = map(json.loads, printed.splitlines())
    expected = np.load(STORED / "embedded/embeddings.npy")
    assert counts["images"] == manifest["count"] == len(FILES)
    assert np.load(tmp_path / "vectors/embeddings.npy") == pytest.approx(expected, abs=1e-4)
    assert short == pytest.approx(expected[4, :4] / np.linalg.norm(expected[4, :4]), abs=1e-4)
    scores = [result["score"] for result in found["queries"][0]["results"]]
    assert scores == pytest.approx(np.sort(expected @ expected[4])[:-4:-1], abs=1e-4)
    assert detailed["queries"][0]["results"][0]["evidence"] > 0


@pytest.mark.parametrize("name", ["run", "float32.onnx"])
def test_the_loop_keeps_its_order_and_skips_what_is_unreadable(name, monkeypatch, tmp_path):
    monkeypatch.setitem(encoder._PIXELS_PER_BATCH, "cpu", 0)  # batches of 8
    model = nearkin.load(STORED / name, device="cpu")
    (tmp_path / "broken.jpg").write_bytes(b"not an image")
    paths = [*FILES[:9], tmp_path / "broken.jpg", *FILES[9:]]
    catalog = Catalog.of_files(tmp_path, (Record(str(path)) for path in paths))
    pixels = [Image.open(file).resize(model.size[::-1], Image.BILINEAR) for file in FILES]
    with torch.no_grad():
        expected = model.module(torch.tensor(np.stack(pixels)).permute(0, 3, 1, 2) / 255).numpy()

    batches = list(embed_batches(model.encoder, inference_images(catalog, model.spec)))
    assert [row for batch in batches for row in batch.rows] == list(range(len(paths)))
    assert list(np.flatnonzero(~batches[1].is_readable)) == [1]
    assert not batches[1].vectors[1].any()
    readable, vectors = embed_readable(model.encoder, catalog)
    assert list(readable.paths) == list(map(str, FILES))
    assert vectors == pytest.approx(expected, abs=1e-5)
    copied = nearkin.load(save_copy(model, tmp_path / "copy"))
    assert copied.embed(FILES) == pytest.approx(expected, abs=1e-5)
    assert model.embed([]).shape == (0, model.dim)


@pytest.mark.parametrize("cuda", ["absent", "broken", "working"])
def test_an_onnx_model_takes_cuda_only_when_asked_and_never_falls_back(cuda, monkeypatch):
    asked = []

    class Session(onnxruntime.InferenceSession):
        def __init__(self, content, options, providers):
            asked.append(providers[0])
            super().__init__(content, options, ["CPUExecutionProvider"])

        def get_providers(self):
            return ["CUDAExecutionProvider"] if cuda == "working" else super().get_providers()

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    offered = ["CPUExecutionProvider"] + ["CUDAExecutionProvider"] * (cuda != "absent")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: offered)
    on_cpu = nearkin.load(ONNX)
    assert asked == ["CPUExecutionProvider"]
    for model in (ONNX, on_cpu):
        if cuda == "working":
            assert nearkin.load(model, device="cuda").encoder.device == "cuda"
            assert asked[-1] == ("CUDAExecutionProvider", {"device_id": 0})
        else:
            with pytest.raises(nearkin.InputError, match="Install onnxruntime-gpu"):
                nearkin.load(model, device="cuda")
