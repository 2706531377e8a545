"""A client that is generated from the server's own description works, errors included."""

import io
import json
import subprocess
import sys
from importlib import import_module

import pytest

from served import client_of

TOKEN = "a-long-token"


@pytest.fixture(scope="module")
def client(enrolled, tmp_path_factory):
    with client_of(enrolled, tmp_path_factory.mktemp("openapi") / "herd", "--token", TOKEN) as own:
        yield own


@pytest.fixture(scope="module")
def generated(client, tmp_path_factory):
    """The generator must understand every route, and have no warning."""
    folder = tmp_path_factory.mktemp("generated")
    (folder / "openapi.json").write_bytes(client.get("/openapi.json").content)
    (folder / "config.json").write_text(json.dumps({"post_hooks": []}))
    flags = "--path=openapi.json", "--config=config.json", "--meta=none", "--fail-on-warning"
    command = [sys.executable, "-m", "openapi_python_client", "generate", *flags]
    subprocess.run([*command, "--output-path=generated_client"], cwd=folder, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield lambda name="": import_module(f"generated_client.{name}".rstrip("."))


def test_a_generated_client_enrols_describes_asks_and_is_refused(generated, client, strays):
    shapes = generated("models")

    def call(route, token=TOKEN, **arguments):
        address, options = str(client.base_url), {"trust_env": False}
        with generated().AuthenticatedClient(address, token, httpx_args=options) as caller:
            return generated(f"api.default.{route}").sync_detailed(client=caller, **arguments)

    def photo(name):
        return generated("types").File(io.BytesIO((strays / name).read_bytes()), name)

    item = call("enrol", body=shapes.BodyEnrol(photo("beetle-0115/00.jpg"), "new")).parsed
    assert (item.label, item.added) == ("new", True)
    fields = shapes.UpdateRecordFields.from_dict({"price": 1.5, "stores": ["north"]})
    state = call("update_record", label="new", body=fields).headers["ETag"]

    asked = shapes.BodyIdentify(photo("beetle-0115/00.jpg"))
    answer = call("identify", body=asked, where=["stores=north"]).parsed
    assert (answer.label, answer.record["price"], len(answer.candidates)) == ("new", 1.5, 1)
    several = shapes.BodyIdentifyBatch([photo("beetle-0100/00.jpg"), photo("beetle-0101/00.jpg")])
    results = call("identify_batch", body=several).parsed.results
    assert [each.label for each in results] == ["beetle-0100", "beetle-0101"]
    vectors = shapes.LabelledVectors([[1.0] * call("info").parsed["dim"]], ["far"])
    assert call("enrol_batch", body=vectors).parsed.results[0].id == item.id + 1
    assert call("get_thumbnail", id=item.id).parsed.payload.read().startswith(b"\xff\xd8")

    refusals = [
        call("remove_item", "wrong", id=item.id),
        call("remove_item", id=9999),
        call("remove_item", id=item.id, if_match=state),
    ]
    assert [each.status_code for each in refusals] == [401, 404, 412]
    assert all(isinstance(each.parsed, shapes.Problem) for each in refusals)
    assert call("list_labels", limit=0).parsed.detail[0].loc == ["query", "limit"]
    assert call("remove_item", id=item.id).parsed.images == 1
