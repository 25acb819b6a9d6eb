"""A server on the official SDK: `python -m tests.toolsets.mcp.server FOLDER stdio|http [FLAG...]`.

It lists the tools in FOLDER/tools.json, two to a page, and appends what it does to FOLDER/ledger.
"""

# ruff: noqa: E402
import gc

gc.disable()  # Collections are half of the time that the SDK takes to import.

import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

import anyio
import mcp_types as types
from mcp.server import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError

FOLDER, TRANSPORT, FLAGS = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
OLD = "old" in FLAGS
bus = InMemorySubscriptionBus()


def note(event):
    with (FOLDER / "ledger").open("a") as ledger:
        ledger.write(f"{event}\n")


def said(text, **fields):
    return types.CallToolResult(content=[types.TextContent(text=text)], **fields)


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    tools = json.loads((FOLDER / "tools.json").read_text())
    if not start:
        note("listed")
    following = str(start + 2) if start + 2 < len(tools) else None
    return types.ListToolsResult(tools=tools[start : start + 2], next_cursor=following)


async def call_tool(context, params):
    name, arguments = params.name, params.arguments
    if name == "ask":
        return await (ask_in_mid_call(context, **arguments) if OLD else ask(params, **arguments))
    note(f"called {name}")
    if name == "die":
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    if name == "hang":
        await context.session.report_progress(1, 2, "halfway")
        try:
            await anyio.sleep_forever()
        finally:
            note("cancelled")
    if name == "change":
        await (context.session.send_tool_list_changed() if OLD else bus.publish(ToolsListChanged()))
    if name == "fail":
        return said("the disk is full", is_error=True)
    if name == "leak":
        secret = context.request.headers["authorization"] if context.request else os.environ["TOKEN"]
        print(f"using {secret}", file=sys.stderr, flush=True)
        if arguments.get("raising"):
            raise MCPError(types.INTERNAL_ERROR, f"bad key {secret.split()[-1]}")
        return said(f"my key is {secret}")
    if name == "environment":
        return said(json.dumps({"names": sorted(os.environ), "cwd": str(Path.cwd())}))
    if name == "flood":
        return said("x" * arguments["size"])
    return said(json.dumps([name, arguments]))


async def ask(params, forms, sealed=False):
    """One form a round. A sealed state is good only in the process that made it."""
    state = json.loads(params.request_state or '{"answers": []}')
    if params.request_state is None:
        note("began")
    elif sealed and state["process"] != os.getpid():
        raise MCPError(types.INVALID_PARAMS, "Invalid or expired requestState")
    answers = state["answers"] + [given.content for given in (params.input_responses or {}).values()]
    if len(answers) == len(forms):
        note("finished")
        return said(json.dumps(answers))
    form = types.ElicitRequestFormParams(
        message=f"Question {len(answers)}?", requested_schema=forms[len(answers)]
    )
    return types.InputRequiredResult(
        input_requests={"q": types.ElicitRequest(params=form)},
        request_state=json.dumps({"answers": answers, "process": os.getpid()}),
    )


async def ask_in_mid_call(context, forms, sealed=False, impatient=False):
    note("began")
    if impatient:
        async with anyio.create_task_group() as group:
            group.start_soon(context.session.elicit, "Quick?", forms[0], context.request_id)
            while not (FOLDER / "hurry").exists():
                await anyio.sleep(0.01)
            group.cancel_scope.cancel()
        return said("I used the default.")
    answers = []
    try:
        for number, form in enumerate(forms):
            answers.append(
                (await context.session.elicit(f"Question {number}?", form, context.request_id)).content
            )
    except BaseException:
        note("gave up")
        raise
    note("finished")
    return said(json.dumps(answers))


server = Server(
    "test",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_subscriptions_listen=ListenHandler(bus) if "notices" in FLAGS else None,
)


async def serve_stdio():
    if OLD:  # As a server does that has never heard of `server/discover`.
        probe = json.loads(sys.stdin.buffer.readline())
        refusal = {"code": types.METHOD_NOT_FOUND, "message": "Method not found"}
        print(json.dumps({"jsonrpc": "2.0", "id": probe["id"], "error": refusal}), flush=True)
    options = server.create_initialization_options(NotificationOptions(tools_changed="notices" in FLAGS))
    async with stdio_server() as streams:
        await server.run(*streams, options)


def serve_http():
    import uvicorn

    inner = server.streamable_http_app(json_response="json" in FLAGS)

    async def app(scope, receive, send):
        method = dict(scope.get("headers", ())).get(b"mcp-method")
        status = 400 if OLD and method == b"server/discover" else None
        if method == b"tools/call" and (FOLDER / "status").exists():
            status = int((FOLDER / "status").read_text())
            (FOLDER / "status").unlink()
        if status is None:
            return await inner(scope, receive, send)
        await send({"type": "http.response.start", "status": status, "headers": [(b"retry-after", b"0")]})
        return await send({"type": "http.response.body", "body": b""})

    port = FOLDER / "port"
    listener = socket.create_server(("127.0.0.1", int(port.read_text()) if port.exists() else 0))
    port.write_text(str(listener.getsockname()[1]))
    print("ready", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


note(f"started {os.getpid()}")
if "banner" in FLAGS:
    print(f"Starting with {os.environ.get('TOKEN')}", flush=True)
if TRANSPORT == "http":
    serve_http()
else:
    anyio.run(serve_stdio)
if "stubborn" in FLAGS:
    time.sleep(120)
gc.freeze()  # So that the interpreter does not collect at exit either.
