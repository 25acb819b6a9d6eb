"""The audit of the kill tests, for jobs that carry their plan."""

import json
from collections import Counter

from tests.kills import audit


class Evidence(audit.Evidence):
    def _lost_requests(self):
        for line in self.events("submitted"):
            job, history = line["job"], self.histories.get(line["job"], ())
            if (run := self.runs.get(job, {})).get("reason") != "answer":
                yield f"The acknowledged run {job} did not finish: {run}"
            if (copies := sum(turn.text.startswith(f"{job}: ") for turn in history)) != 1:
                yield f"The acknowledged message {job} is in its thread {copies} times."
            made = Counter(json.loads(part.arguments)["ref"] for turn in history for part in turn.calls)
            if [*made.values()] != [1] * len(line["plan"].split()):
                yield f"The calls of job {job} were not each made once."
