import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from onnx.reference import ReferenceEvaluator
from PIL import Image

import nearkin
from helpers import COMPRESSION, TINY, last_state, losses
from nearkin.cli import main
from nearkin.data.transforms.augment import as_float
from nearkin.embedding.onnx_module import OnnxModel
from nearkin.exporting.graph import Graph
from nearkin.exporting.inspection import float_operators, read_layers
from nearkin.exporting.int8_graph import int8_model, trace_open
from nearkin.exporting.int8_weights import IntegerLayer
from nearkin.models.model_file import load_model


@pytest.fixture(scope="module")
def files(beetles):
    return sorted(beetles.glob("*/*.jpg"))


def cosines(first, second, files):
    return (nearkin.load(first).embed(files) * nearkin.load(second).embed(files)).sum(1)


@pytest.mark.parametrize("batch", [1, 7])
def test_export_agrees_with_pytorch(batch, trained, exported, files):
    assert cosines(trained, exported, files[:batch]).min() > 0.9999
    assert nearkin.load(exported).threshold == nearkin.load(trained).threshold


@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_files_are_standard_and_the_documented_lines_run(
    kind, exported, compressed, files, tmp_path, monkeypatch
):
    file = exported if kind == "float32" else compressed / "model.onnx"
    onnx.checker.check_model(model := onnx.load(file), full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert not re.search(rb"\.py\b|site-packages|/tmp/", file.read_bytes())
    page = (Path(__file__).parent.parent / "docs/guide/shipping.md").read_text("utf-8")
    (example,) = (x for x in re.findall(r"```python\n(.*?)```", page, re.S) if "onnxruntime" in x)
    assert len(example.strip().splitlines()) <= 10
    shutil.copy(file, tmp_path / "model.onnx")
    Image.open(files[0]).resize((70, 50)).save(tmp_path / "new.jpg")
    monkeypatch.chdir(tmp_path)
    exec(example, scope := {})
    assert scope["vector"] == pytest.approx(nearkin.load(file).embed("new.jpg")[0], abs=1e-6)


def test_the_compressed_file(compressed, trained, beetles, files, tmp_path):
    summary = nearkin.compress(trained, beetles, compressed)
    figures, content = summary["compression"], (compressed / "model.onnx").read_bytes()
    assert figures["compressed"]["bytes"] == len(content) < figures["original"]["bytes"] / 5
    assert not any("Conv" in name or "Gemm" in name for name in figures["float_operators"])
    graph = Graph(onnx.load_from_string(content))
    baked = safetensors.torch.load_file(compressed / "model.safetensors")
    assert len(figures["layers"]) == sum(weight.ndim > 1 for weight in baked.values())
    for layer in figures["layers"]:
        name = f"{layer['name']}.weight"
        integers = ReferenceEvaluator(graph.model([f"{name}/int8"])).run(None, {})[0]
        assert layer["values"] == len(np.unique(integers)) <= 16
        assert layer["zeros"] == (integers == 0).mean() >= 0.5
        ours, theirs = (
            torch.tensor(x.tolist()).flatten(1).float() for x in (integers, baked[name])
        )
        assert torch.allclose(F.normalize(ours), F.normalize(theirs), atol=1e-5)
    assert cosines(trained, compressed, files).mean() > 0.9
    assert nearkin.load(compressed).threshold == summary["calibration"]["threshold"]
    assert nearkin.load(compressed).threshold != nearkin.load(trained).threshold

    nearkin.embed(trained, beetles, tmp_path / "gallery")
    found = nearkin.search(compressed / "model.onnx", tmp_path / "gallery", files[7])
    assert found["queries"][0]["results"][0]["label"] == files[7].parent.name
    in_float = nearkin.evaluate(compressed / "model.safetensors", beetles)["map"]
    assert nearkin.evaluate(compressed, beetles)["map"] == pytest.approx(in_float, abs=0.02)


@pytest.mark.slow
def test_compression_resumes_in_any_stage(compressed, trained, beetles, tmp_path):
    for stop_after in (5, 15, 22, 37, None):
        nearkin.compress(trained, beetles, tmp_path, **COMPRESSION, stop_after=stop_after)
    assert losses(tmp_path) == losses(compressed)
    assert last_state(tmp_path) == last_state(compressed)
    assert (tmp_path / "model.onnx").read_bytes() == (compressed / "model.onnx").read_bytes()


@pytest.mark.slow
def test_on_two_processes_without_labels_and_with_a_layer_left_out(trained, beetles, tmp_path):
    options = {
        "sparsity": 0.1,
        "steps": 6,
        "batch_size": 5,
        "skip": "backbone.conv1",
        "per_channel": True,
    }
    summary = nearkin.compress(trained, beetles / "beetle-0000", tmp_path, **options, processes=2)
    assert "of the original's nearest neighbours" in summary["verdict"]
    assert summary["compression"]["agreement"]["cosine_to_original"] > 0.97
    assert nearkin.load(tmp_path).threshold is None
    assert all(
        layer["values"] <= 16 for layer in summary["compression"]["layers"] if layer["bits"] == 4
    )
    ours, theirs = (
        safetensors.torch.load_file(run / "model.safetensors") for run in (tmp_path, trained)
    )
    assert summary["compression"]["float_layers"]
    for name in summary["compression"]["float_layers"]:
        assert torch.equal(ours[f"{name}.weight"], theirs[f"{name}.weight"])


def test_zero_and_negative_norm_scales_fold(trained, files):
    plain, model = (load_model(trained)[0] for _ in range(2))
    for norm in (m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)):
        norm.weight.data[::3] *= -1
        norm.weight.data[1], norm.bias.data[1] = 0, 0.4
    pixels = np.stack([np.asarray(Image.open(file)) for file in files[:64]])
    images = as_float(torch.from_numpy(pixels))
    nearkin.cluster_weights(model)
    nearkin.quantize(model, [images], preserve_sparsity=False, weight_bits=7)
    plain.load_state_dict(nearkin.plain_state_dict(model))
    layers = IntegerLayer.all_of(model)
    content = int8_model(trace_open(plain, list(layers)), layers, pixels).SerializeToString()
    assert (OnnxModel(content, model.spec)(images) * model(images)).sum(1).min() > 0.99
    assert max(layer.values for layer in read_layers(content)) <= 16
    operators = [node.op_type for node in onnx.load_from_string(content).graph.node]
    assert operators.count("BatchNormalization") == 1  # the neck's first, which follows no layer
    assert not any("Conv" in name for name in float_operators(content))


@pytest.mark.parametrize("backbone", ["mobilenetv3_small_050", "test_convnext", "test_vit"])
@pytest.mark.slow
def test_other_families(backbone, beetles, files, tmp_path):
    nearkin.train(beetles, tmp_path / "run", **TINY | {"backbone": backbone}, steps=12, holdout=0)
    summary = nearkin.compress(tmp_path / "run", beetles, tmp_path / "small", steps=2, holdout=0)
    assert summary["compression"]["float_operators"]
    in_float = summary["compression"]["float_operators"]
    assert not any(kind in name for name in in_float for kind in ("Conv", "MatMul", "Gemm"))
    assert cosines(tmp_path / "small/model.safetensors", tmp_path / "small", files).mean() > 0.9


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--sparsity=1"], "--sparsity must be in"),
        (["--clusters=1"], "from 2 to 1,024"),
        (["--clusters=2", "--sparsity=0.5"], "from 3 to 1,024"),
        (["--pattern=2:4"], "Give --sparsity 0.5"),
        (["--skip=nek"], "No layer to skip is called nek"),
        (["--steps=1"], "2 stages need"),
    ],
)
def test_impossible_settings(extra, message, trained, beetles, tmp_path, capsys):
    assert (
        main(["compress", str(trained), str(beetles), "--out", str(tmp_path / "run"), *extra]) == 2
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_foreign_damaged_and_newer_files(exported, beetles, tmp_path, capsys):
    model = onnx.load(exported)
    newer = {entry.key: entry.value for entry in model.metadata_props} | {"format_version": "99"}
    contents = {"is damaged": exported.read_bytes()[:5000]}
    for message, metadata in (("not written by nearkin", {}), ("Upgrade nearkin", newer)):
        onnx.helper.set_model_props(model, metadata)
        contents[message] = model.SerializeToString()
    for message, content in contents.items():
        (tmp_path / "x.onnx").write_bytes(content)
        assert main(["eval", str(tmp_path / "x.onnx"), str(beetles)]) == 2
        assert message in capsys.readouterr().err
    assert main(["export", str(exported), "--out", str(tmp_path / "y.onnx")]) == 2
    assert "can only embed" in capsys.readouterr().err


def test_values_that_only_a_branch_reads_are_kept():
    source = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        branching (float[2] x) => (float[2] y) <bool yes = {1}, float three = {3}> {
            doubled = Add(x, x)
            y = If(yes) <
                then_branch = first () => (float[2] a) { a = Mul(doubled, three) },
                else_branch = second () => (float[2] b) { b = Neg(x) }
            >
        }""")
    session = ReferenceEvaluator(Graph(source).model())
    assert session.run(None, {"x": np.float32([1, 2])})[0].tolist() == [6, 12]
