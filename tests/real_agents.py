"""Runs the real Claude Code and Codex offline, against mock models that request one command."""

import json
import os
import subprocess
import sys

import pytest
from harness import TOOLS

CLAUDE, CODEX = (str(TOOLS / "node_modules/.bin" / name) for name in ("claude", "codex"))
OFFLINE_VARIABLE = "SP_TEST_OFFLINE"


def run_offline(test):
    """Decorator that reruns `test` in a mount namespace, and a network namespace that has only loopback."""

    def run_in_namespace(request):
        script = 'ip link set lo up && exec "$@"'
        pytest_command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", request.node.nodeid]
        completed = subprocess.run(
            ["unshare", "-rnm", "sh", "-c", script, "sh", *pytest_command],
            env={**os.environ, OFFLINE_VARIABLE: "1"},
            cwd=request.config.rootpath,
            capture_output=True,
            text=True,
        )
        if completed.returncode:
            pytest.fail(completed.stdout + completed.stderr, pytrace=False)

    return test if OFFLINE_VARIABLE in os.environ else run_in_namespace


def send_events(handler, events):
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    handler.write_response(body, headers={"Content-Type": "text/event-stream"})


def mock_claude_model(server, command):
    """Serves a model that calls Bash once with `command`. Returns the list that collects its output."""
    outputs = []

    def handle_messages(handler):
        request = json.loads(handler.recorded_request.body)
        parts = [p for m in request["messages"] if isinstance(m["content"], list) for p in m["content"]]
        results = [str(part["content"]) for part in parts if part["type"] == "tool_result"]
        outputs.extend(results)
        if results or not any(tool["name"] == "Bash" for tool in request.get("tools", [])):
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "done"}
        else:
            block = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": "msg_1", "role": "assistant", "model": "mock", "content": [], "usage": usage}
        stop = "tool_use" if block["type"] == "tool_use" else "end_turn"
        events = [
            {"type": "message_start", "message": message},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
            {"type": "message_stop"},
        ]
        send_events(handler, events)

    server.routes["/v1/messages"] = handle_messages
    return outputs


def mock_codex_model(server, command):
    """Like `mock_claude_model`, for the Responses API that Codex uses."""
    outputs = []

    def handle_responses(handler):
        items = json.loads(handler.recorded_request.body)["input"]
        results = [str(item["output"]) for item in items if item.get("type") == "function_call_output"]
        outputs.extend(results)
        arguments = json.dumps({"cmd": command, "login": False, "yield_time_ms": 30000})
        call = {"type": "function_call", "call_id": "1", "name": "exec_command", "arguments": arguments}
        text = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "done"}]}
        events = [
            {"type": "response.created", "response": {"id": "1"}},
            {"type": "response.output_item.done", "item": text if results else call},
            {"type": "response.completed", "response": {"id": "1"}},
        ]
        send_events(handler, events)

    server.routes["/v1/responses"] = handle_responses
    return outputs
