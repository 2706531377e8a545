import csv
import shutil

import pytest
import torch
from PIL import Image

import nearkin
from nearkin import InputError
from nearkin.auditing.copies import find_duplicates
from nearkin.auditing.labels import find_mislabelled, find_same_identity
from nearkin.clustering.neighbor_graph import nearest_others


@pytest.fixture
def identities():
    source = torch.Generator().manual_seed(0)
    centers, noise = (
        torch.randn(30, 1, 64, generator=source),
        torch.randn(30, 16, 64, generator=source),
    )
    centers[1] = centers[0] + 0.5 * centers[1]  # look-alikes, which are still two things
    return torch.nn.functional.normalize((centers + 0.6 * noise).flatten(0, 1)), torch.arange(
        480
    ) // 16


def test_moved_images_and_split_classes(identities):
    vectors, labels = identities
    labels[[40, 333]], labels[100:108], labels[7] = torch.tensor([9, 4]), 30, -1
    labels[96:100], labels[108:112] = 6, 6
    found = find_mislabelled(vectors, labels, nearest_others(vectors, 10))
    assert sorted(zip(found.subjects.tolist(), found.others.tolist(), strict=True)) == [
        (40, 2),
        (333, 20),
    ]
    same = find_same_identity(vectors, labels.index_fill(0, found.subjects, -1))
    assert (same.subjects.tolist(), same.others.tolist()) == ([6], [30])


@pytest.mark.parametrize("labels", [[-1] * 4, [0] * 4, [0, 1, 2, 3]])
def test_labels_that_cannot_be_checked(labels):
    vectors, labels = torch.eye(4), torch.tensor(labels)
    assert not len(find_mislabelled(vectors, labels, nearest_others(vectors, 10)).scores)
    assert not len(find_same_identity(vectors, labels).scores)


def test_a_chain_does_not_join_its_ends_and_many_copies_share_one_original():
    stripes = (torch.arange(1728) % 2 * 100).byte()
    small = torch.stack([stripes, stripes + 5, stripes + 10, *[stripes.roll(1)] * 30])
    found = find_duplicates(small, nearest_others(small.float(), 10), torch.arange(33))
    pairs = dict(zip(found.subjects.tolist(), found.others.tolist(), strict=True))
    assert pairs == {1: 0} | dict.fromkeys(range(4, 33), 3)


def test_the_command(trained, beetles, tmp_path):
    data, other = shutil.copytree(beetles, tmp_path / "data"), tmp_path / "other"
    (data / "=2+3").mkdir()
    for name in ("00.jpg", "01.jpg", "02.jpg"):
        (data / "beetle-0005" / name).rename(data / "=2+3" / name)
    Image.open(data / "beetle-0001/00.jpg").resize((64, 64)).save(data / "beetle-0001/big.png")
    shutil.copytree(data / "beetle-0009", other)
    before = {file: file.read_bytes() for file in data.rglob("*.*")}
    summary = nearkin.audit(trained, data, tmp_path / "out", against=other)
    assert {file: file.read_bytes() for file in data.rglob("*.*")} == before
    with (tmp_path / "out/findings.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["kind", "path", "other", "score"]
    by_kind = {kind: [row[1:] for row in rows if row[0] == kind] for kind in summary["counts"]}
    assert [row[:2] for row in by_kind["duplicate"]] == [
        ["beetle-0001/00.jpg", "beetle-0001/big.png"]
    ]
    assert by_kind["leak"] == [[f"beetle-0009/0{n}.jpg", f"0{n}.jpg", "1.0"] for n in range(6)]
    assert ["'=2+3", "beetle-0005"] in [row[:2] for row in by_kind["same_identity"]]
    for kind, found in by_kind.items():
        assert len(found) == summary["counts"][kind]
        assert found == sorted(found, key=lambda row: -float(row[2]))
    with pytest.raises(InputError, match="not empty"):
        nearkin.audit(trained, data, other)
    assert nearkin.audit(trained, other / "00.jpg", tmp_path / "out")["verdict"].startswith(
        "Found nothing"
    )
