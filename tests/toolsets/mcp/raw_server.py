"""A server with no SDK, which can say what the SDK would refuse to: `python raw_server.py PAGE [fragile]`.

It starts in a moment. Every page of its list is PAGE, in which the cursor "endless" is new each time.
A reply in the place of `fragile` is what the empty cursor gets.
A call's argument `raw` is written back as Latin-1 bytes, with the request's id in the place of ID.
"""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params", {})
    if method == "initialize":
        about = {"name": "raw", "version": "1"}
        reply = {
            "result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
        }
    elif method == "tools/list" and params.get("cursor") == "" and len(sys.argv) > 2:
        reply = json.loads(sys.argv[2])
    elif method == "tools/list":
        reply = {"result": json.loads(sys.argv[1].replace("endless", str(request["id"])))}
    elif method == "tools/call" and "raw" in params["arguments"]:
        sys.stdout.buffer.write(
            params["arguments"]["raw"].replace("ID", str(request["id"])).encode("latin-1")
        )
        sys.stdout.buffer.flush()
        continue
    elif method == "tools/call":
        text = json.dumps(
            params["_meta"] if params["name"] == "meta" else [params["name"], params["arguments"]]
        )
        reply = {"result": {"content": [{"type": "text", "text": text}]}}
    elif method == "server/discover" and "fragile" in sys.argv:
        sys.exit(1)
    else:
        reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
