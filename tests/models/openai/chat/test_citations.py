from stepwell import Agent, ProviderTool
from stepwell.models import ChatCompletionsModel, Citation
from stepwell.models.openai.chat.reply import ChatReader
from tests.models.helpers import read_events
from tests.support.model_server import DONE, chunk, stream

HOURS, MAP = "https://museum.example/hours", "https://museum.example/map"


async def test_openrouter_runs_a_search_and_its_annotations_are_citations(server):
    cited = {"type": "url_citation", "url_citation": {"url": HOURS, "title": "Hours", "content": "From nine"}}
    others = [{"type": "file", "file": {"name": "a.pdf"}}, None, {"url": 7}]
    server.script(stream(chunk(content="At nine."), chunk("stop", annotations=[cited, cited, *others]), DONE))
    model = ChatCompletionsModel("a", provider="openrouter", base_url=server.url)
    tools = [ProviderTool("web_search", {"parameters": {"max_results": 2}}), ProviderTool("web_fetch")]
    result = await Agent(model, tools=tools).run("When?", store=":memory:")
    assert list(result.citations) == [Citation(url=HOURS, title="Hours", quote="From nine")]
    assert sorted(server.requests[0].json["tools"], key=str) == [
        {"parameters": {"max_results": 2}, "type": "openrouter:web_search"},
        {"type": "openrouter:web_fetch"},
    ]


def test_perplexitys_sources_keep_the_order_that_its_numbers_refer_to():
    found = {
        "citations": [MAP, HOURS],
        "search_results": [{"url": HOURS, "title": "Hours", "snippet": "Nine"}],
    }
    reply = read_events(ChatReader, chunk(content="At nine") | found, chunk("stop", content=".[2]") | found)
    assert reply.message.citations == [Citation(url=MAP), Citation(url=HOURS, title="Hours", quote="Nine")]
