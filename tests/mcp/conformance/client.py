"""The client that the suite starts: an agent that calls the server's tools, and a person who logs in."""

import asyncio
import json
import os
import re
import sys
import tempfile

import httpx2

from stepwell import Agent, Answer, StepwellError
from stepwell.mcp import MCPServer, OAuth
from stepwell.models.wire.endpoint import is_loopback
from stepwell.testing import ScriptedModel, call

URL = sys.argv[-1]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
GIVEN = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
MAX_LOGINS = 3
SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True, "object": {}, "array": []}


def settings():
    client = {key: GIVEN.get(key) for key in ("client_id", "client_secret", "issuer")}
    if SCENARIO == "auth/basic-cimd":  # This address is only a name here. Nothing fetches it.
        return OAuth(client_metadata_url="https://conformance-test.local/client-metadata.json")
    if "client-credentials" in SCENARIO:  # A user would know the issuer, and the suite does not give it.
        metadata = URL.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
        client["issuer"] = httpx2.get(metadata, trust_env=False).json()["authorization_servers"][0]
        return OAuth(grant="client_credentials", private_key=GIVEN.get("private_key_pem"), **client)
    return OAuth(**client) if client["client_id"] else None


async def browse(url):
    async with httpx2.AsyncClient(trust_env=False) as browser:
        while url:
            assert is_loopback(url)
            url = (await browser.get(url)).headers.get("location")


def calls(tools):
    schemas = {tool.name: tool.spec.schema.parameters for tool in tools}
    if "toolCalls" in GIVEN:
        return [call(each["name"], **each["arguments"]) for each in GIVEN["toolCalls"]]
    if SCENARIO == "json-schema-2020-12-preservation":
        (_, seen), (echo, _) = schemas.items()
        return [call(echo, schema=seen)]
    return [call(name, **sample(schema)) for name, schema in schemas.items()]


def sample(schema):
    return {key: SAMPLES[schema["properties"][key]["type"]] for key in schema.get("required", ())}


async def main():
    server, logins = MCPServer(url=URL, oauth=settings()), []

    async def follow_remedy(problem):
        if "stepwell mcp login" not in problem or len(logins) == MAX_LOGINS:
            sys.exit(problem)
        logins.append(await server.login(re.findall(r"--scope ([^\s`]+)", problem), open_url=browse))

    async def listed():
        try:
            return await server.tools()
        except StepwellError as error:
            await follow_remedy(str(error))
            return await listed()

    agent = Agent(ScriptedModel([*calls(await listed()), "Done."]), tools=[server])
    result = await agent.run("Use the tools.")
    while result.status != "completed":
        if not result.pending:
            await follow_remedy(result.error)
            result = await agent.run("Use the tools.")
            continue
        (item,) = result.pending
        if is_login := item.schema == {"type": "boolean"}:
            await follow_remedy(item.reason)
        # A form's defaults are left for Stepwell to fill in.
        answer = Answer(item.id, True if is_login else sample(item.schema))
        result = await agent.run(thread=result.thread, decisions=[answer])


with tempfile.TemporaryDirectory() as folder:
    assert is_loopback(URL)
    os.environ.update(STEPWELL_LOGINS=folder, STEPWELL_STORE=f"{folder}/store.db")
    asyncio.run(main())
