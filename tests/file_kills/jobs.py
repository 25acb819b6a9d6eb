"""The work: scripts that add lines to files, and what each must leave and be told if it runs exactly once."""

import json
import random
from dataclasses import dataclass, field

from tests.support.workspaces import script, sh, write

SOURCE = {"a.log": "first\n", "deep/b.log": "first\n", "list.txt": "END\n", "kept.txt": "never changed\n"}
LOGS = ("a.log", "deep/b.log", "c.log")
PAUSE_SECONDS = 0.03
WROTE, WROTE_ALL = "wrote", "wrote all"


@dataclass
class Job:
    """Each line is named after the step that adds it. `marker` is in the arguments of every process."""

    name: str
    marker: str
    files: dict[str, str]
    steps: list = field(default_factory=list)
    told: list[str] = field(default_factory=list)
    lines: int = 0

    @classmethod
    def draw(cls, name: str, seed: int, marker: str) -> "Job":
        job, dice = cls(name, marker, dict(SOURCE)), random.Random(f"{seed} {name}")
        kinds = [job.append, job.write, job.edit, job.ask_a_child, job.ask_two_children]
        for add_step in dice.choices(kinds, weights=[10, 3, 4, 1, 1], k=10):
            add_step()
        job.append()
        return job

    @property
    def message(self) -> str:
        return script(*self.steps)

    @property
    def answer(self) -> str:
        return json.dumps(self.told)

    def _line(self) -> str:
        return f"{self.name}.{len(self.steps)}"

    def append(self, logs=LOGS) -> None:
        """It leaves a process in the background, and ends by showing what its folder holds."""
        line, said = self._line(), [*[WROTE] * (len(logs) - 1), WROTE_ALL]
        writes = [f"echo {line} >> {log}; echo {word}" for log, word in zip(logs, said, strict=True)]
        pauses = f"; sleep {PAUSE_SECONDS}; ".join(writes)
        self.steps.append(sh(f"sleep {self.marker} >/dev/null 2>&1 & {pauses}; grep -r '' | LC_ALL=C sort"))
        for log in logs:
            self.files[log] = self.files.get(log, "") + f"{line}\n"
        seen = sorted(f"{path}:{x}" for path, text in self.files.items() for x in text.splitlines())
        self.told.append("\n".join([*said, *seen, "[Exit status 0.]"]))
        self.lines += len(logs)

    def write(self) -> None:
        path = f"notes/{self._line()}"
        self.files[path] = f"{self._line()}\n"
        self.steps.append(write(path, self.files[path]))
        self.told.append(f"Wrote {path}.")
        self.lines += 1

    def edit(self) -> None:
        """It would succeed a second time, and add its line again."""
        new = f"{self._line()}\nEND"
        self.files["list.txt"] = self.files["list.txt"].replace("END", new)
        self.steps.append(["edit_file", {"path": "list.txt", "old_text": "END", "new_text": new}])
        self.told.append("Edited list.txt.")
        self.lines += 1

    def ask_a_child(self) -> None:
        child = self._child("x")
        child.append()
        child.edit()
        self._ask(child)

    def ask_two_children(self) -> None:
        """They work at once on different files, so their changes are merged."""
        first, second = self._child("x"), self._child("y")
        first.append(LOGS[:2])
        second.append((LOGS[2], "d.log"))
        second.write()
        self._ask(first, second)

    def _child(self, letter: str) -> "Job":
        return Job(self._line() + letter, self.marker, dict(self.files))

    def _ask(self, *children: "Job") -> None:
        before = dict(self.files)
        self.steps.append([["worker", {"task": child.message}] for child in children])
        for child in children:
            self.files |= {path: text for path, text in child.files.items() if text != before.get(path)}
            self.told.append(child.answer)
            self.lines += child.lines
