"""A stdio MCP server with one tool, which writes a file. It is bare so that it starts quickly."""

import json
import sys
from pathlib import Path

for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params", {})
    match request["method"]:
        case "initialize":
            about = {"serverInfo": {"name": "files", "version": "1"}, "capabilities": {"tools": {}}}
            result = about | {"protocolVersion": params["protocolVersion"]}
        case "tools/list":
            result = {"tools": [{"name": "mcp_save", "inputSchema": {"type": "object"}}]}
        case "tools/call":
            Path(params["arguments"]["path"]).write_text(params["arguments"]["content"])
            result = {"content": [{"type": "text", "text": "saved"}]}
        case _:
            continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
