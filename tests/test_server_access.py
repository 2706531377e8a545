"""Who may use a server: tokens, roles, origins and proxies."""

import re

import pytest

import nearkin
from nearkin.server.app import build_app
from nearkin.server.settings import ServerSettings
from nearkin.server.tokens import Token, read_tokens
from served import ask, bearing, client_of, images

SHOP = "https://shop.example"
TOKENS = "name,role,token\ntill 3,ask,s-ask\nZoë,enrol,s-enrol\nops,admin,s-admin\n"
ROLES = ["none", "ask", "enrol", "admin"]
OPERATIONS = {
    f"{method.upper()} {path}": operation.get("x-role", "none")
    for path, methods in build_app(ServerSettings()).openapi()["paths"].items()
    for method, operation in methods.items()
}


@pytest.fixture(scope="module")
def guarded(enrolled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "tokens.csv").write_text(TOKENS, "utf-8")
    flags = f"--tokens={folder / 'tokens.csv'}", "--token=s-flag", f"--allow-origin={SHOP}:443/"
    with client_of(enrolled, folder / "herd", *flags) as client:
        yield client


@pytest.fixture(scope="module")
def local(enrolled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("local") / "herd"
    with client_of(enrolled, folder, f"--allow-origin={SHOP}") as client:
        yield client


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_role_on_each_route(operation, role, guarded):
    method, path = operation.split()
    headers = {"If-Match": '"never"'} | ({} if role == "none" else bearing(f"s-{role}"))
    status = guarded.request(method, re.sub("{.*?}", "99999", path), headers=headers).status_code
    if ROLES.index(role) >= ROLES.index(OPERATIONS[operation]):
        assert status in (200, 400, 404, 409, 412, 422)  # the route itself has looked at it
    else:
        assert status == (401 if role == "none" else 403)


def test_the_routes_state_the_roles_that_the_manual_promises():
    def needing(role):
        return {operation for operation, needed in OPERATIONS.items() if needed == role}

    assert needing("none") == {"GET /health", "GET /ready"}
    assert {"POST /identify", "POST /identify/batch", "POST /detect"} < needing("ask")
    assert {"POST /items", "POST /items/batch"} <= needing("enrol")
    erasing = {"DELETE /items/{id}", "DELETE /labels", "PATCH /labels"}
    assert erasing | {"PUT /records", "PATCH /records"} <= needing("admin")
    assert all(each.split()[0] in ("GET", "POST") for each in needing("ask"))


def test_the_history_says_who_made_each_change(guarded, strays):
    form = {"files": images(strays / "beetle-0115/00.jpg"), "data": {"label": "new"}}
    guarded.post("/items", **form, headers=bearing("s-enrol"))
    guarded.patch("/records?label=new", json={"price": 1}, headers=bearing("s-admin"))
    guarded.delete("/labels?label=new", headers=bearing("s-flag"))
    lines = [(line["kind"], line["by"]) for line in guarded.gallery.history(3)]
    assert lines == [("remove", "admin"), ("describe", "ops"), ("add", "Zoë")]


@pytest.mark.parametrize(
    "given", ["Bearer", "Bearer s-as", "Bearer s-ask-", "Basic s-ask", "s-ask"]
)
def test_a_token_must_be_whole(given, guarded):
    assert guarded.get("/info", headers={"Authorization": given}).status_code == 401


def test_a_valid_token_is_enough_behind_a_proxy(guarded, strays):
    headers = {"Origin": "https://cows.example", "X-Forwarded-For": "192.0.2.1", **bearing("s-ask")}
    reply = ask(guarded, strays / "beetle-0100/00.jpg", headers=headers)
    assert reply.json()["label"] == "beetle-0100"
    assert "Access-Control-Allow-Origin" not in reply.headers


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "elsewhere.example", "Origin": "http://elsewhere.example"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"X-Forwarded-For": "127.0.0.1", "Origin": SHOP},
        {"X-Forwarded-Proto": "https"},
        {"Forwarded": "for=192.0.2.1"},
        {"X-Real-IP": "192.0.2.1"},
        {"Via": "1.1 proxy"},
    ],
)
def test_without_a_token_nothing_foreign_or_forwarded_passes(headers, local):
    assert local.delete("/items/0", headers=headers).status_code == 403
    assert local.gallery.items(ids=[0])


def test_the_pages_of_an_allowed_origin_may_ask(local, guarded):
    def preflight(origin):
        asked = {"Method": "DELETE", "Headers": "authorization,if-match"}
        headers = {f"Access-Control-Request-{name}": value for name, value in asked.items()}
        return guarded.options("/labels", headers={"Origin": origin, **headers})

    assert preflight(SHOP).headers["Access-Control-Allow-Origin"] == SHOP
    assert "Access-Control-Allow-Origin" not in preflight("https://else.example").headers
    for client, status in ((local, 200), (guarded, 401)):
        reply = client.get("/info", headers={"Origin": SHOP, "Sec-Fetch-Site": "cross-site"})
        assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (status, SHOP)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"host": "0.0.0.0"}, "needs a token"),
        ({"allowed_origins": ("*",)}, "any site"),
        ({"allowed_origins": ("shop.example",)}, "must look like"),
        ({"allowed_origins": (f"{SHOP}/app",)}, "no path"),
    ],
)
def test_unsafe_settings_are_refused(settings, cause):
    with pytest.raises(nearkin.InputError, match=cause):
        ServerSettings(**settings)


@pytest.mark.parametrize(
    "content",
    [
        b"name,role,token\ntill,enrol,s3cret\n",
        "Tokens\r\nToken;Name;Role\r\n s3cret ;till;Enroll\r\n;;\r\n".encode("utf-16"),
        b"name role token\ntill enrol s3cret\n",
        b"name,role,token\n#old,admin,gone\n# older,admin,went\ntill,enrol,s3cret",
        b'{"name": "till", "role": "enrol", "token": "s3cret"}',
    ],
)
def test_a_tokens_file_as_people_save_it(content, tmp_path):
    (tmp_path / "tokens").write_bytes(content)
    assert read_tokens(tmp_path / "tokens") == [Token("till", "enrol", "s3cret")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("till,ask,s3cret", "no header"),
        ("name,role,token", "no tokens"),
        ("name,token\ntill,s3cret", "one column called role"),
        ("name,role,token\ntill,s3cret,ask", "line 2: the role must be"),
        ("name,role,token\ntill,ask,", "line 2 has no token"),
        ("name,role,token\n,ask,s3cret", "line 2 needs a name"),
        ("name,role,token\ntill,ask,“s3cret”", "line 2: .* ASCII"),
        ("name,role,token\ntill,ask,s3cret,more", "line 2 has 4 cells"),
        ("name,role,token\na,ask,s3cret\nb,admin,s3cret", "line 3 repeats"),
    ],
)
def test_a_bad_tokens_file_is_explained_without_its_secrets(content, cause, tmp_path):
    (tmp_path / "tokens.csv").write_text(content, "utf-8")
    with pytest.raises(nearkin.InputError, match=cause) as refusal:
        read_tokens(tmp_path / "tokens.csv")
    assert "s3cret" not in str(refusal.value)
