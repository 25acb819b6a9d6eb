"""What is hidden in an error's text, and what is left."""

import logging

import pytest

from stepwell.credentials import hide

SECRET = "hunter2x"


@pytest.mark.parametrize(
    "text",
    [
        "Server error '500' for url 'https://shop:%s@orders.example/A77'",
        "redis://:%s@cache:6379/0",
        "https://shop.example/a?consumer_key=%s&serviceKey=%s&auth[token]=%s",
        "Command '['curl', '-u', 'ann:%s', 'https://shop.example']' returned non-zero exit status 22.",
        "postgresql+psycopg://ann@corp:%s@db/shop",
        "https://%s@git.example/shop.git",
        "https://%s:@api.example/v1",
        r'{"url": "https:\/\/shop:%s@orders.example\/"}',
        "with url: /v1/orders?id=7&api_key=%s&page=2 (Caused by a timeout)",
        "url='https://maps.example/find?key=%s'",
        "https://files.example/a?sv=2024&sig=%s",
        "https://files.example/a?X-Amz-Credential=%s&X-Amz-Signature=%s&X-Amz-Security-Token=%s",
        "https://app.example/back#access_token=%s&state=1",
        "https://app.example/?next=https%3A%2F%2Fa.example%2F%3Ftoken%3D%s%26b%3D1",
        "https://app.example/?proxy=https%3A%2F%2Fshop%3A%s%40a.example",
        "invalid dsn: host=db password=%s dbname=shop",
        "host=db password = '%s' dbname=shop",
        "Server=db;Uid=ann;Pwd={%s};Encrypt=yes",
        "Server=db;Password=%s;Encrypt=yes",
        "AccountName=shop;AccountKey=%s;EndpointSuffix=example",
        "Command '['env', 'PGPASSWORD=%s', 'psql']' returned non-zero exit status 2.",
        "connect(user='ann', password='%s')",
        "shop:%s@tcp(db:3306)/shop",
        "No connection adapters were found for 'shop:%s@orders.example/A77'",
        "nonnumeric port: '%s@orders.example'",
        "jdbc:oracle:thin:ann/%s@db:1521/shop",
        "Authorization: Bearer %s",
        "Proxy-Authorization: Basic %s",
        r"b'GET / HTTP/1.1\r\nX-Api-Key: %s\r\nHost: a'",
        "Cookie: %c",
        "The server refused Bearer %s",
        "Illegal header value b'%s'",
        "Invalid port: '%s'",
        'invalid percent-encoded token: "%s"',
        "headers=<CIMultiDictProxy('Host': 'a', 'Authorization': '%s')>",
        "[(b'authorization', b'%s')]",
        '{"client_secret":"%s","scope":"read"}',
        r'"{\"apiKey\": \"%s\"}"',
        "https://hooks.example/services/T01/B02/%s",
        "https://chat.example/bot42:%s/sendMessage",
    ],
)
def test_a_credential_is_hidden_and_the_rest_is_kept(text):
    hidden = text.replace("%s", "[hidden]").replace("%c", "[hidden]")
    assert hide(text.replace("%s", SECRET).replace("%c", f"id={SECRET}; theme=dark")) == hidden
    assert hide(hidden) == hidden


@pytest.mark.parametrize("key", ["sk-" + "a1" * 12, "eyJhbGciOiJub25lIn0.e30.c2ln"])
def test_a_key_of_a_known_shape_is_hidden_anywhere(key):
    assert hide(f"It failed.\nWrong: {key}!") == "It failed.\nWrong: [hidden]!"


@pytest.mark.parametrize(
    "password", ["p@ss", "a/b#c", "a:b?c", "it's", "a%40b", "1234", "a;b&c", "12/ab", "a@b/c"]
)
@pytest.mark.parametrize("text", ["mysql://ann:%s@db/shop", "host=db password=%s port=1"])
def test_a_password_with_marks_in_it_is_hidden_whole(text, password):
    assert hide(text % password) == text % "[hidden]"


@pytest.mark.parametrize(
    "text",
    [
        "http://localhost:8080/users?email=ann@example.com",
        "http://[::1]:8080/@ann",
        "ssh://git@git.example/shop.git",
        "Write to mailto:ann@example.com, or search from:ann@example.com.",
        "shop/app:1.2@sha256:4f9a",
        "max_tokens=100 sort_key=name code=404 key='id'",
        "Call again with page_token=abc123.",
        "Invalid password: too short. Bearer authentication is required.",
        "KeyError: 'token'",
        "if password == typed:",
    ],
)
def test_other_text_is_left(text):
    assert hide(text) == text


@pytest.mark.parametrize("logger", ["stepwell", "stepwell.mcp"])
def test_a_log_record_keeps_its_exception_unless_that_holds_a_credential(logger, caplog):
    harmless, leaky = ValueError("No such order."), ValueError(f"password={SECRET}")
    for error in (harmless, leaky):
        logging.getLogger(logger).error("It failed: %s", error, exc_info=error)
    first, second = caplog.records
    assert first.exc_info[1] is harmless
    assert SECRET not in repr(vars(second))
    assert "ValueError: password=[hidden]" in caplog.text


def test_an_exception_that_cannot_be_printed_is_still_logged(caplog):
    class Mute(Exception):
        def __str__(self):
            raise TypeError

    logging.getLogger("stepwell").error("It failed: %s", Mute(), exc_info=Mute())
    assert "It failed" in caplog.text
