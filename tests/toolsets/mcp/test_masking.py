import base64
import json
import random
import string

import pytest

from stepwell.testing import call
from stepwell.toolsets.mcp.secrets.masking import Mask
from tests.toolsets.mcp.helpers import offer, raw_server, run

KEY = "q7Zp2Lx9Vt4Rk8Wm3Nc6"
UUID = "3f2b8c1e-7a4d-4e9b-9c35-d81a6f0e2b47"
ORDINARY = {
    "NODE_ENV": "production",
    "FLAVOUR": "development",
    "AWS_REGION": "ap-southeast-2",
    "QUEUE": "orders-to-ship",
    "MAX_BYTES": "104857600",
    "SORT_KEY": "created_at",
    "WHERE": "eu-west-1",
    "TZ": "America/Argentina/Buenos_Aires",
    "LANG": "en_US.UTF-8",
    "WIKI": "https://wiki.example.com/spaces/v2?lang=en",
    "TOKEN_URL": "https://login.example.com/oauth2/token",
    "DATABASE_URL": "postgresql://reader@db.internal:5432/orders",
    "PGHOST": "192.168.10.20",
    "PGDATABASE": "shop_orders_2024",
    "CONTACT": "ann.lee@example.com",
    "ALLOWED": "/srv/shop/reports",
    "NOTES": r"C:\Users\Ann\Documents",
    "SSH_KEY_FILE": "~/.ssh/id_rsa",
    "AUTH_MODE": "password",
    "BASIC_AUTH": "disabled",
    "MAX_TOKENS": "10000000",
    "MODEL": "text-embedding-3-small",
    "FALLBACK_MODEL": "gpt-4o-mini-2024-07-18",
    "BUCKET": "acme-invoices-archive",
    "FEATURES": "issues,pull_requests,actions",
    "JIRA_PROJECT_KEY": "PLATFORM",
    "SLACK_TEAM_ID": "T024BE7LD",
    "TENANT_ID": UUID,
    "Accept": "application/json",
    "User-Agent": "shop-client/1.4",
    "Notion-Version": "2022-06-28",
    "OPTIONS": '{"stage": "production", "retries": 3}',
}


@pytest.mark.parametrize(("name", "value"), ORDINARY.items(), ids=ORDINARY)
def test_an_ordinary_setting_is_shown(name, value):
    assert Mask([(name, value)]).text(f"It is {value}.") == f"It is {value}."


def test_a_path_on_this_machine_is_shown_however_it_is_spelled(tmp_path):
    path = str(tmp_path / KEY)
    assert Mask([("APPLICATION_CREDENTIALS", path)], ("--key", path)).text(path) == path


@pytest.mark.parametrize(
    ("name", "value", "quoted"),
    [
        ("PGPASSWORD", "sunshine", None),
        ("MYSQL_PWD", "hunter2", None),
        ("PASSWORD_ROOT", "sunshine", None),
        ("apiKey", "production", None),
        ("SHOP", "correct horse battery staple", None),
        ("SHOP", "correcthorsebattery", None),
        ("SHOP_DB", "Summer2024!", None),
        ("SHOP", UUID, None),
        ("SESSION_ID", UUID, None),
        ("SHOP_ID", f"sk-{KEY}", None),
        ("REGION", KEY, None),
        ("SHOP", f"/{KEY}", None),
        ("WEBHOOK_URL", "https://example.com/hooks/orders", None),
        ("NOTIFY_URL", f"https://hooks.example.com/services/{KEY}", KEY),
        ("API_URL", "https://example.com/v1?lang=en&api_key=sunshine", "sunshine"),
        ("API_URL", f"https://example.com/v1?k={KEY}", KEY),
        ("REPORTS", f"https://{KEY}@errors.example.com/7", KEY),
        ("DATABASE_URL", "postgresql://shop:p%40ssword@db/orders", "p@ssword"),
        ("DATABASE_URL", "postgresql://shop:sun/shine@db/orders", "sun/shine"),
        ("DATABASE_URL", "postgresql://shop:pw@db/orders", None),
        ("DATABASE", "Server=db;User Id=shop;Password=sunshine;", "sunshine"),
        ("DATABASE", "Server=db;Pwd=sunshine", "sunshine"),
        ("DATABASE", "shop:sunshine@tcp(db:3306)/orders", "sunshine"),
        ("JAVA_OPTIONS", "-Xmx1g -Ddb.password=sunshine", "sunshine"),
        ("HEADERS", json.dumps({"Authorization": "Bearer sunshine"}), "sunshine"),
        ("ACCOUNT", json.dumps({"pem": f"-----BEGIN-----\n{KEY}\n-----END-----"}), KEY),
        ("Cookie", f"theme=dark; sid={KEY}", KEY),
        ("X-Shop", "Bearer sunshine", "sunshine"),
        ("Authorization", "Basic " + base64.b64encode(b"ann:sunshine").decode(), "sunshine"),
        ("SECRET", 'a/b+c "é"=', "a%2Fb%2Bc%20%22%C3%A9%22%3D"),
        ("SECRET", 'a/b+c "é"=', 'a/b+c \\"é\\"='),
    ],
)
def test_a_secret_is_hidden_whole_and_in_the_part_that_a_server_may_quote(name, value, quoted):
    for said in (value, quoted or value):
        assert Mask([(name, value)]).text(f"Bad: {said} is") == f"Bad: [{name} hidden] is"


@pytest.mark.parametrize("name", ["SHOP", "SHOP_REGION", "SHOP_ID"])
def test_a_generated_key_is_hidden_under_any_name(name):
    draw = random.Random(1)
    letters, digits = string.ascii_letters, string.digits
    for alphabet in (letters + digits, letters + digits + "-_", letters + digits + "+/", "0123456789abcdef"):
        for _ in range(100):
            key = "".join(draw.choices(alphabet, k=draw.randint(20, 64)))
            assert Mask([(name, key)]).text(key) == f"[{name} hidden]"


def test_a_marked_secret_in_the_arguments_or_the_address_is_hidden():
    arguments = (
        "--api-key",
        "sunshine",
        "--token=moonlight",
        "mysql://a:starlight@db",
        "--stage",
        "production",
    )
    mask = Mask((), arguments, f"https://example.com/{KEY}/mcp")
    assert mask.text(f"sunshine moonlight starlight {KEY} production") == (
        "[args hidden] [args hidden] [args hidden] [url hidden] production"
    )


def test_a_short_password_is_not_found_inside_a_word():
    assert Mask([("PASSWORD", "secret")]).text("secretary, secret") == "secretary, [PASSWORD hidden]"


async def test_a_model_can_choose_and_read_an_ordinary_setting():
    stage = {"enum": ["staging", "production"], "default": "production"}
    server = raw_server(offer("act", {"properties": {"stage": stage}}), env={"STAGE": "production", "A": KEY})
    _, model = await run(server, call("act", note=KEY))
    assert model.requests[0].tools[0].parameters["properties"] == {"stage": stage}
    assert json.loads(model.told[0]) == ["act", {"stage": "production", "note": "[A hidden]"}]
