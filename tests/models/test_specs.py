import pytest

from stepwell.kernel.errors import UsageError
from stepwell.models import AnthropicModel, ChatCompletionsModel, Model, ResponsesModel, resolve
from stepwell.models.openai.either_format import EitherFormatModel
from tests.models.helpers import ask, fault_of, run_script
from tests.support.model_server import API_KEY, ModelServer


@pytest.mark.parametrize(
    "spec",
    [
        "openai:a",
        "openai-chat:qwen3:8b",
        "openai-responses:a",
        "anthropic:a",
        "openrouter:maker/a:free",
        "local",
        "local:a/b",
        "local:my model.gguf",
        "local:/x",
        r"local:C:\x",
    ],
)
def test_a_model_is_named_by_its_spec(spec):
    assert isinstance(resolve(spec), Model)
    assert resolve(spec).name == spec


@pytest.mark.parametrize(
    "spec",
    [
        "",
        "gpt",
        "openai",
        "openai:",
        "openai: a",
        "other:a",
        "local:",
        "local:a",
        "local:a/b/c",
        "openai:\ud800",
    ],
)
def test_a_bad_spec_is_refused_with_the_valid_forms(spec):
    with pytest.raises(
        UsageError, match=r"openai:NAME, openai-chat:NAME, .*ollama:NAME.*, local, local:PATH.*local:HUB_REPO"
    ):
        resolve(spec)


@pytest.mark.parametrize(
    ("spec", "base_url", "kind"),
    [
        ("openai:a", "", ResponsesModel),
        ("openai:a", "https://api.openai.com/v1", ResponsesModel),
        ("openai:a", "https://eu.api.openai.com/v1", ResponsesModel),
        ("openai:a", "https://api.openai.com.example/v1", EitherFormatModel),
        ("openai:a", "http://localhost:1/v1", EitherFormatModel),
        ("openai:a", "https://api.groq.com/openai/v1", ChatCompletionsModel),
        ("openai-chat:a", "", ChatCompletionsModel),
        ("openai-responses:a", "http://localhost:1/v1", ResponsesModel),
        ("anthropic:a", "", AnthropicModel),
    ],
)
def test_the_format_follows_from_the_spec_and_the_address(monkeypatch, spec, base_url, kind):
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    assert type(resolve(spec)) is kind


def test_resolving_imports_nothing_heavy():
    printed = run_script("""
        resolve("openai:a"), resolve("anthropic:a"), resolve("azure:a"), resolve("local")
        heavy = {"openai", "anthropic", "aiohttp", "httpx2", "numpy", "huggingface_hub", "xllamacpp"}
        print(heavy & set(sys.modules))
    """)
    assert printed.stdout.strip() == "set()"


@pytest.mark.parametrize("provider", ["openai", "openai-chat"])
async def test_the_environment_names_the_server_and_the_key(server_in_environment, provider):
    await ask(resolve(f"{provider}:qwen3:8b"))
    (sent,) = server_in_environment.requests
    assert (sent.path, sent.json["model"]) == ("/v1/chat/completions", "qwen3:8b")
    assert sent.headers["authorization"] == f"Bearer {API_KEY}"


async def test_a_change_of_the_environment_takes_effect(server_in_environment, monkeypatch):
    await ask(resolve("openai:a"))
    monkeypatch.setenv("OPENAI_API_KEY", "another-key\n")
    await ask(resolve("openai:a"))
    assert server_in_environment.requests[1].headers["authorization"] == "Bearer another-key"
    with ModelServer("Elsewhere.") as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        assert (await ask(resolve("openai:a"))).message.text == "Elsewhere."


async def test_runs_share_a_connection(server_in_environment):
    for spec in ("openai:a", "openai:a", "openai-chat:b"):
        await ask(resolve(spec))
    assert len({sent.client_port for sent in server_in_environment.requests}) == 1


async def test_a_missing_key_is_fatal_and_says_what_to_set():
    fault = await fault_of(resolve("openai:a"))
    assert fault.kind == "fatal"
    assert "OPENAI_API_KEY" in fault.message


async def test_a_server_of_your_own_needs_no_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert (await ask(resolve("openai:a"))).message.text == "Hello."


async def test_the_environments_key_is_not_sent_to_a_server_named_in_code(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    await ask(ChatCompletionsModel("a", base_url=server.url))
    assert API_KEY not in str(server.requests[0].headers)


@pytest.mark.parametrize(
    "url", ["secret", "ftp://{}/secret", "http://", "http://[secret", "http://me:secret@{}"]
)
async def test_a_bad_base_url_is_fatal_and_not_quoted(dead_url, url):
    fault = await fault_of(ChatCompletionsModel("a", base_url=url.format(dead_url.removeprefix("http://"))))
    assert fault.kind == "fatal"
    assert "OPENAI_BASE_URL" in fault.message
    assert "secret" not in fault.message


@pytest.mark.parametrize("key", ["secret\nline", "secret…"])
async def test_a_mangled_key_is_fatal_and_not_quoted(server, key):
    fault = await fault_of(ChatCompletionsModel("a", base_url=server.url, api_key=key))
    assert (fault.kind, server.requests) == ("fatal", [])
    assert "secret" not in fault.message
