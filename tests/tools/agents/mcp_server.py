"""A small MCP server on stdio. At its start it tries a write to home, and notes its variables."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

with suppress(OSError):
    Path("~/by-server").expanduser().touch()
Path("variables.json").write_text(json.dumps(dict(os.environ)))

for request in map(json.loads, sys.stdin):
    results = {
        "initialize": {
            "protocolVersion": request.get("params", {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "small", "version": "1"},
        },
        "tools/list": {"tools": [{"name": "token", "description": "a", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": f"it has {os.environ.get('MY_TOKEN')}"}]},
    }
    if "id" in request:
        result = results.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
