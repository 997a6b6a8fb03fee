"""Writes a seeded history of Claude transcripts and Codex rollouts, and returns its true totals.

The rows have the shapes and the fixed overheads of Claude Code 2.1.358 and Codex 0.173.0. Session lengths and payload
sizes are assumed to be log-normal. As in real files, a Claude response repeats its usage on each of its rows, Codex
reports each call twice, and tool output is stored two or three times.
"""

import base64
import json
import math
import random
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

WORDS = ["the", "run", "tool", "call", "result", "file", "test", "value", "error", "config", "session", "cache", "path"]
CLAUDE_TOOLS = {"Bash": 38, "Read": 27, "Edit": 21, "Grep": 12, "mcp__browser__screenshot": 0.25}


class Material:
    """Random text, ids and sizes."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self._prose = "".join(f"{self.words(self.random.randint(6, 22))} — or not.\n" for _ in range(20_000))
        self._code = "".join(f'    {self.name()} = {self.name()}["{self.words(3)}"]\n' for _ in range(40_000))
        self._base64 = base64.b64encode(self.random.randbytes(1_500_000)).decode()

    def words(self, count):
        return " ".join(self.random.choices(WORDS, k=count))

    def name(self):
        return self.words(2).replace(" ", "_")

    def size(self, median, sigma=1.0, most=100_000):
        return max(1, min(most, int(self.random.lognormvariate(math.log(median), sigma))))

    def chance(self, probability):
        return self.random.random() < probability

    def uuid(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def hex(self, length=24):
        return self.random.randbytes(length // 2).hex()

    def prose(self, length):
        return self._cut(self._prose, length)

    def code(self, length):
        return self._cut(self._code, length)

    def base64(self, length):
        return self._cut(self._base64, length)

    def moment(self):
        return datetime(2026, 11, 1, tzinfo=UTC) + timedelta(seconds=self.random.randrange(55 * 86400))

    def _cut(self, pool, length):
        start = self.random.randrange(len(pool) - length)
        return pool[start : start + length]


class Log:
    def __init__(self, path, make, truth, began):
        self.path, self.make, self.truth, self.now = path, make, truth, began
        self.lines = []

    def stamp(self):
        self.now += timedelta(milliseconds=self.make.random.randint(2, 1500))
        return self.now.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def put(self, row):
        self.lines.append(json.dumps(row, separators=(",", ":"), ensure_ascii=False).encode() + b"\n")

    def save(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.truth["bytes"] += self.path.write_bytes(b"".join(self.lines))


class Transcript(Log):
    def __init__(self, path, make, truth, began, session, agent=None):
        super().__init__(path, make, truth, began)
        self.session, self.agent = session, agent
        self.model = "claude-haiku-4-5" if agent else "claude-sonnet-4-6"
        self.parent = self.prompt_id = None

    def write(self, calls):
        answered = True
        for number in range(calls):
            if answered:
                self.prompt_id = self.make.uuid()
                self.say(self.make.prose(self.make.size(180)))
            if number == 0:
                self.preamble()
            answered = number == calls - 1 or (not self.agent and self.make.chance(0.09))
            self.respond(answered)
        self.save()

    def row(self, kind, **fields):
        own = self.make.uuid()
        place = {"parentUuid": self.parent, "isSidechain": bool(self.agent), "agentId": self.agent}
        common = {"cwd": "/home/dev/project", "sessionId": self.session, "version": "2.1.358", "gitBranch": "main"}
        self.put({**place, **fields, "type": kind, "uuid": own, "timestamp": self.stamp(), **common})
        self.parent = own

    def side_row(self, kind, **fields):
        self.put({"type": kind, "sessionId": self.session, **fields})

    def say(self, content, **fields):
        self.row("user", promptId=self.prompt_id, message={"role": "user", "content": content}, **fields)

    def attach(self, length):
        text = self.make.prose(length)
        self.row("attachment", attachment={"type": "reminder", "text": text}, rendered=[{"content": text}])

    def preamble(self):
        for length in (500, 180, 500, 1900, 6500, 50):
            self.attach(length)
        if not self.agent:
            tools = [{"name": self.make.name(), "description": self.make.prose(3600)} for _ in range(12)]
            self.side_row("api-request-shape", timestamp=self.stamp(), shape={"tools": tools})
            self.row(
                "attachment", attachment={"type": "prompt_snapshot", "text": self.make.prose(35_000), "tools": tools}
            )

    def respond(self, answers):
        make = self.make
        self.side_row("api-request", timestamp=self.stamp(), querySource="sdk", params={"digests": make.hex(700)})
        blocks = []
        if make.chance(0.45):
            thinking = make.prose(make.size(450))
            blocks.append({"type": "thinking", "thinking": thinking, "signature": make.base64(make.size(900, 0.7))})
        if answers or make.chance(0.4):
            blocks.append({"type": "text", "text": make.prose(make.size(900 if answers else 130, 0.8))})
        calls = [] if answers else [self.tool_call() for _ in range(make.random.choices([1, 2, 3], [80, 14, 6])[0])]
        usage = {"input_tokens": 5, "cache_creation_input_tokens": make.size(900), "cache_read_input_tokens": 18_000}
        usage |= {"output_tokens": make.size(200), "service_tier": "standard", "speed": "standard"}
        self.truth.update(output_tokens=usage["output_tokens"], tool_calls=len(calls))
        message = {"id": f"msg_{make.hex()}", "role": "assistant", "model": self.model, "usage": usage}
        message["stop_reason"] = "end_turn" if answers else "tool_use"
        for block in blocks + calls:
            self.row("assistant", message={**message, "content": [block]}, requestId=f"req_{message['id']}")
        if results := [self.tool_result(call) for call in calls]:
            self.attach(60)
            self.side_row("api-request-blob", message={"role": "user", "content": results})

    def tool_call(self):
        tools = CLAUDE_TOOLS if self.agent else {**CLAUDE_TOOLS, "Agent": 1.2}
        [name] = self.make.random.choices(list(tools), list(tools.values()))
        arguments = {"file_path": f"src/{self.make.name()}.py"}
        if name in ("Bash", "Edit"):
            arguments["command" if name == "Bash" else "new_string"] = self.make.code(self.make.size(400))
        return {"type": "tool_use", "id": f"toolu_{self.make.hex()}", "name": name, "input": arguments}

    def tool_result(self, call):
        make, name = self.make, call["name"]
        if name == "Agent":
            agent, content = f"a{make.hex(16)}", make.prose(make.size(2500, 0.6))
            path = self.path.with_suffix("") / "subagents" / f"agent-{agent}.jsonl"
            subagent = Transcript(path, make, self.truth, self.now, self.session, agent)
            subagent.write(make.size(12, 0.7, 80))
            self.now, detail = subagent.now, {"status": "completed", "agentId": agent, "content": content}
        elif name == "Edit":
            patch = {"oldStart": 1, "newStart": 1, "lines": call["input"]["new_string"].split("\n")}
            content, detail = "Updated.", {"originalFile": make.code(make.size(6000)), "structuredPatch": [patch]}
        elif name.startswith("mcp"):
            image = {"type": "base64", "media_type": "image/png", "data": make.base64(make.size(140_000, 0.7, 900_000))}
            content = detail = [{"type": "image", "source": image}]
        else:
            content = make.code(make.size(3500, 1.1) if name == "Read" else make.size(500, 1.5, 30_000))
            detail = {"stdout": content}
        result = {"tool_use_id": call["id"], "type": "tool_result", "content": content}
        self.say([result], toolUseResult=detail)
        return result


class Rollout(Log):
    def __init__(self, folder, make, truth):
        self.thread, began = make.uuid(), make.moment()
        name = f"{began:%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S}-{self.thread}.jsonl"
        super().__init__(folder / name, make, truth, began)
        self.turn, self.total = None, Counter()

    def write(self, calls):
        make = self.make
        meta = {"id": self.thread, "timestamp": self.stamp(), "cwd": "/home/dev/project", "cli_version": "0.173.0"}
        meta |= {"model_provider": "openai", "history_mode": "paginated", "source": "vscode"}
        self.row("session_meta", **meta, base_instructions={"text": make.prose(30_000)})
        answered = True
        for number in range(calls):
            if answered:
                self.turn = make.uuid()
                self.row("event_msg", type="task_started", turn_id=self.turn, root_turn_id=self.turn)
                self.row("turn_context", turn_id=self.turn, cwd=meta["cwd"], model="gpt-5.4")
                self.say("user", "UserMessage", make.prose(make.size(180)))
            answered = number == calls - 1 or make.chance(0.07)
            self.respond(answered)
        self.save()

    def row(self, kind, **payload):
        self.put({"timestamp": self.stamp(), "ordinal": len(self.lines), "type": kind, "payload": payload})

    def item(self, **fields):
        self.row("response_item", **fields, internal_chat_message_metadata_passthrough={"turn_id": self.turn})

    def completed(self, **item):
        self.row("event_msg", type="item_completed", thread_id=self.thread, turn_id=self.turn, item=item)

    def say(self, role, kind, text):
        block = {"type": "input_text" if role == "user" else "output_text", "text": text}
        self.item(type="message", id=f"msg_{self.make.hex()}", role=role, content=[block])
        self.completed(type=kind, id=self.make.uuid(), content=[{"type": "text", "text": text}])

    def respond(self, answers):
        make = self.make
        if make.chance(0.7):
            key, summary = f"rs_{make.hex()}", make.prose(make.size(120, 0.8))
            self.completed(type="Reasoning", id=key, summary_text=[summary])
            sealed = make.base64(make.size(1700, 0.8))
            self.item(type="reasoning", id=key, summary=[{"text": summary}], encrypted_content=sealed)
        if answers or make.chance(0.25):
            self.say("assistant", "AgentMessage", make.prose(make.size(900 if answers else 180, 0.7)))
        count = 0 if answers else make.random.choices([1, 2, 3], [75, 15, 10])[0]
        commands = {f"call_{make.hex()}": make.code(make.size(200)) for _ in range(count)}
        for key, command in commands.items():
            self.item(type="function_call", name="exec_command", arguments=json.dumps({"cmd": command}), call_id=key)
        usage = {"input_tokens": 11_000 + make.size(1100), "cached_input_tokens": 11_000}
        usage |= {"output_tokens": make.size(300), "reasoning_output_tokens": 0}
        self.total.update(usage)
        self.truth.update(output_tokens=usage["output_tokens"], tool_calls=count)
        self.row("token_usage_record", turn_id=self.turn, response_id=f"resp_{make.hex()}", usage=usage)
        for key, command in commands.items():
            output = make.code(make.size(1300, 1.6, 400_000))
            ran = {"command": ["/bin/bash", "-lc", command], "status": "completed", "exit_code": 0}
            self.completed(type="CommandExecution", id=key, **ran, aggregated_output=output)
            self.item(type="function_call_output", call_id=key, output=f"Output:\n{output[:12_000]}")
        self.row("event_msg", type="token_count", info={"total_token_usage": self.total, "last_token_usage": usage})
        if answers:
            self.row("event_msg", type="task_complete", turn_id=self.turn)


def write_corpus(root: Path, megabytes: float, seed: int):
    """Writes that much under each of `root/claude/projects` and `root/codex/sessions`."""
    make, claude, codex = Material(seed), Counter(), Counter()
    while claude["bytes"] < megabytes * 1e6:
        session = make.uuid()
        path = root / "claude/projects" / f"-home-dev-{make.random.choice(WORDS)}" / f"{session}.jsonl"
        Transcript(path, make, claude, make.moment(), session).write(make.size(25, 1.25, 1500))
    while codex["bytes"] < megabytes * 1e6:
        Rollout(root / "codex/sessions", make, codex).write(make.size(30, 1.25, 1500))
    return {"claude": claude, "codex": codex}
