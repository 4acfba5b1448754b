"""A generated client in another process, steered through its driver."""

import json
import queue
import subprocess
import threading

PATIENCE = 30


class Steered:
    def __init__(self, command, address, **options):
        self.process = subprocess.Popen(
            [*command, *address.split(":")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            **options,
        )
        self.answers, self.events = queue.Queue(), queue.Queue()
        self.reader = threading.Thread(target=self._read)
        self.reader.start()
        assert self.answers.get(timeout=PATIENCE) == {"driver": 1}

    def _read(self):
        for line in map(json.loads, self.process.stdout):
            (self.events if "event" in line else self.answers).put(line)

    def _carry_out(self, commands):
        lines = (json.dumps(command, default=bytes.hex) for command in commands)
        print(*lines, sep="\n", file=self.process.stdin, flush=True)
        return [self.answers.get(timeout=PATIENCE) for _ in commands]

    def attempt(self, op, **keys):
        return self._carry_out([{"op": op, **keys}])[0]

    def all_at_once(self, op, topic, payloads):
        common = {"op": op, "topic": topic, "timeout": PATIENCE}
        return self._carry_out([common | {"payload": each} for each in payloads])

    def do(self, op, **keys):
        answer = self.attempt(op, **keys)
        assert answer.get("ok"), (op, keys, answer)
        return answer

    def request(self, topic, payload, **keys):
        return self.do("request", topic=topic, payload=payload, **{"timeout": PATIENCE} | keys)[
            "packet_id"
        ]

    def outcome(self, packet_id):
        """The response's payload, or the kind of error."""
        answer = self.attempt("await", packet_id=packet_id)
        return bytes.fromhex(answer["payload"]) if answer.get("ok") else answer["error"]

    def heard(self, count=1):
        events = [self.events.get(timeout=PATIENCE) for _ in range(count)]
        return [bytes.fromhex(event["payload"]) for event in events]

    def stop(self):
        with self.process:
            self.process.kill()
            self.reader.join()
