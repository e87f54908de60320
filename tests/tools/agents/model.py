"""A scripted model on loopback. It speaks the streaming APIs of the four agents that the tests run.

It makes one tool call a turn, then says "done". Its place in the script is the number of tool
results in the request, so a retried request gets the same answer.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Call(NamedTuple):
    """A tool call. Text in place of a dictionary is a free-form call, as Codex's apply_patch takes."""

    tool: str
    arguments: dict | str


def _text(content):
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if isinstance(content, dict):
        return _text(content["text"]) if "text" in content else _text(list(content.values()))
    return str(content)


class Messages:
    @staticmethod
    def results(request):
        blocks = (b for m in request["messages"] if isinstance(m["content"], list) for b in m["content"])
        return [_text(block.get("content", "")) for block in blocks if block["type"] == "tool_result"]

    @staticmethod
    def events(call, name):
        if call:
            block = {"type": "tool_use", "id": name, "name": call.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": "msg_" + name, "type": "message", "role": "assistant", "model": "mock"}
        stop = {"stop_reason": "tool_use" if call else "end_turn"}
        return [
            {"type": "message_start", "message": message | {"content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]


class Responses:
    @staticmethod
    def results(request):
        return [
            _text(item["output"]) for item in request["input"] if item.get("type", "").endswith("_output")
        ]

    @staticmethod
    def events(call, name):
        if not call:
            item = {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "output_text", "text": "done"}],
            }
        elif isinstance(call.arguments, str):
            item = {"type": "custom_tool_call", "call_id": name, "name": call.tool, "input": call.arguments}
        else:
            arguments = json.dumps(call.arguments)
            item = {"type": "function_call", "call_id": name, "name": call.tool, "arguments": arguments}
        return [
            {"type": "response.created", "response": {"id": name}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": name}},
        ]


class GenerateContent:
    @staticmethod
    def results(request):
        parts = (part for content in request["contents"] for part in content["parts"])
        return [_text(part["functionResponse"]["response"]) for part in parts if "functionResponse" in part]

    @staticmethod
    def events(call, name):
        part = {"functionCall": {"name": call.tool, "args": call.arguments}} if call else {"text": "done"}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


class ChatCompletions:
    @staticmethod
    def results(request):
        return [_text(message["content"]) for message in request["messages"] if message["role"] == "tool"]

    @staticmethod
    def events(call, name):
        delta = {"role": "assistant", "content": "done"}
        if call:
            function = {"name": call.tool, "arguments": json.dumps(call.arguments)}
            calls = [{"index": 0, "id": name, "type": "function", "function": function}]
            delta = {"role": "assistant", "tool_calls": calls}
        chunk = {"id": name, "object": "chat.completion.chunk", "model": "mock", "created": 0}
        finish = "tool_calls" if call else "stop"
        return [
            chunk | {"choices": [{"index": 0, "delta": delta}]},
            chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
            "[DONE]",
        ]


_APIS = {
    "/messages": Messages,
    "/responses": Responses,
    ":streamGenerateContent": GenerateContent,
    "/chat/completions": ChatCompletions,
}


class Model:
    """Serves the calls within a `with` block. Afterwards, `results` and `prompt` hold what it was told."""

    def __init__(self, calls):
        self.calls = calls
        self.results = []
        self.prompt = ""
        self.tools = []
        self.headers = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, api, request):
        # For its newest models, Codex lists the tools among the input.
        tools = request.get("tools") or [item for item in request.get("input", ()) if "tools" in item]
        if not tools:
            return api.events(None, "aside")
        results = api.results(request)
        turn = len(results)
        call = self.calls[turn] if turn < len(self.calls) else None
        self.tools = tools
        self.prompt = _text([value for key, value in request.items() if key != "tools"])
        self.results = results  # last, since a test that waits for these then changes the calls
        return api.events(call, f"call_{turn}")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.model.headers = self.headers
        path = self.path.partition("?")[0]
        api = next((api for suffix, api in _APIS.items() if path.endswith(suffix)), None)
        if api is None:
            self._send("application/json", '{"input_tokens": 1, "totalTokens": 1}')
        else:
            self._send("text/event-stream", "".join(map(_frame, self.server.model.answer(api, request))))

    def do_GET(self):
        self.send_error(404)

    def _send(self, kind, text):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
