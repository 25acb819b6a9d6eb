from tests.models.helpers import run_script

UNUSED_LIBRARIES = (
    "anthropic botocore cronsim fastapi httpcore2 mcp numpy openai psycopg pypdf rich typer yaml"
)
UNUSED_PARTS = (
    "a2a cli guards models.anthropic models.bedrock models.gemini models.local "
    "models.openai.responses runtime.formats server testing toolsets.knowledge toolsets.skills workspace"
)


def test_a_run_imports_only_what_it_uses(server):
    finished = run_script(
        f"""
        from stepwell import Agent, Runtime

        def look_up(order: str) -> str:
            "Looks up an order."

        async def main():
            async with Runtime(agent, store=":memory:") as runtime:
                assert not {{"aiohttp", "httpx2", "genai_prices"}} & set(sys.modules)
                assert (await runtime.run("Hi")).output == "Hello."

        agent = Agent(ChatCompletionsModel("a", base_url={server.url!r}), tools=[look_up])
        asyncio.run(main())
        print(*sys.modules)
    """,
        prelude="import asyncio, sys\nfrom stepwell.models import ChatCompletionsModel\n",
    )
    unused = {*UNUSED_LIBRARIES.split(), *(f"stepwell.{name}" for name in UNUSED_PARTS.split())}
    assert not unused & set(finished.stdout.split())
