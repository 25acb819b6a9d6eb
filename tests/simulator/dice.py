"""Every fault and feature, with its chance at each opportunity.

A seed turns a random part of them off and some of the rest up. A few at a time reach deeper than
all at once, where each would keep getting in the others' way.
"""

import hashlib
import random
from collections import Counter
from contextlib import contextmanager

from tests.simulator.evidence import GUARDED, RULINGS
from tests.simulator.themes import THEMES

FAULTS = {
    "crash before a claim": 0.02,
    "crash after a claim": 0.03,
    "crash before a commit": 0.015,
    "crash after a commit": 0.02,
    "crash before an effect": 0.06,
    "crash after an effect": 0.1,
    "crash in reconcile": 0.15,
    "crash in a model call": 0.03,
    "crash in a handler": 0.05,
    "crash in a rule or setting": 0.02,
    "crash at any moment": 0.06,
    "crash is a power cut": 0.4,
    "tool kills every process": 0.03,
    "cut off": 0.03,
    "cut off at a boundary": 0.003,
    "cut off in a call": 0.003,
    "graceful stop": 0.1,
    "deploy": 0.15,
    "stop at a boundary": 0.01,
    "deploy at a boundary": 0.005,
    "cancel at a boundary": 0.01,
    "message at a boundary": 0.01,
    "commit fails": 0.03,
    "commit is doubtful": 0.03,
    "commit is slow": 0.25,
    "read fails": 0.01,
    "read is slow": 0.15,
    "disk fills": 0.05,
    "mail is posted again": 0.15,
    "result is posted again": 0.15,
    "model fault": 0.08,
    "model outage": 0.03,
    "model is slow": 0.2,
    "child dawdles": 0.02,
    "model raises": 0.025,
    "model is truncated": 0.03,
    "model refuses": 0.02,
    "model says nothing": 0.03,
    "model breaks its arguments": 0.04,
    "model gives invalid arguments": 0.04,
    "model calls an unknown tool": 0.04,
    "model repeats call ids": 0.3,
    "model repeats a call": 0.25,
    "model goes in circles": 0.04,
    "tool is slow": 0.15,
    "tool ignores cancellation": 0.3,
    "tool raises before its effect": 0.07,
    "tool raises after its effect": 0.08,
    "tool returns what is not JSON": 0.05,
    "tool keeps failing": 0.05,
    "reconcile cannot tell": 0.25,
    "reconcile raises": 0.1,
    "reconcile is slow": 0.2,
    "rule raises": 0.05,
    "setting raises": 0.1,
    "handler raises": 0.2,
    "hook is slow": 0.2,
    "model overflows": 0.02,
    "model pauses": 0.03,
    "summary fails": 0.25,
    "summary is slow": 0.4,
    "summary is odd": 0.2,
    "crash in a summary": 0.15,
    "cancel in a summary": 0.1,
    "errand in a summary": 0.3,
    "answer is invalid": 0.3,
    "wrapper raises": 0.1,
    "crash in a wrapper": 0.1,
    "crash in a hook": 0.02,
    "hook raises": 0.01,
    "crash in a verifier": 0.2,
    "verifier is slow": 0.3,
    "verifier raises": 0.15,
    "judge is unclear": 0.2,
    "model repeats another's call": 0.1,
    "thread is restored": 0.03,
    "tool is taken away": 0.05,
    "reduce raises": 0.3,
    "model writes an invalid graph": 0.2,
}

FEATURES = {
    # Of a seed.
    "second worker": 0.5,
    "no worker at first": 0.2,
    "second agent": 0.4,
    "handlers": 0.6,
    "frequent snapshots": 0.7,
    "small window": 0.04,
    "provider has a smaller window": 0.03,
    "long-term memory": 0.04,
    "stream rules": 0.04,
    "typed output": 0.12,
    "native output": 0.5,
    "priced model": 0.2,
    "around_tool": 0.15,
    "capability": 0.12,
    "files": 0.04,
    "provider tools": 0.04,
    "tool search": 0.04,
    "rewinds": 0.04,
    "workspace": 0.1,
    "redaction": 0.08,
    "tool writes a shared file": 0.2,
    "hook gives a notice": 0.05,
    "hook refuses a call": 0.1,
    "hook objects": 0.3,
    "hook stops the run": 0.01,
    # Of a team. Only a theme has one.
    "team": 0.0,
    "handoffs": 0.3,
    "model may plan workflows": 0.3,
    "child has limits": 0.2,
    "rule that reads exports": 0.2,
    "milestones": 0.15,
    "phase needs evidence": 0.3,
    "phase unlocks a tool": 0.6,
    "verifier says no": 0.25,
    "model uses its team": 0.5,
    "graph runs in the background": 0.3,
    "model retries a node": 0.3,
    "request for a workflow": 0.1,
    "tight budget": 0.15,
    "retry_failed": 0.3,
    "signal": 0.3,
    "tree is streamed": 0.3,
    "caller picks a child": 0.4,
    # Of people and policy. Only a theme has these.
    "votes": 0.0,
    "grants": 0.0,
    "untrusted tools": 0.0,
    "reminders": 0.0,
    "asides": 0.0,
    "guards": 0.0,
    "undo": 0.0,
    "voter is careless": 0.2,
    "approval for always": 0.4,
    "grant is narrowed": 0.3,
    "grant is for the owner": 0.3,
    "grant expires": 0.3,
    "grant is revoked": 0.2,
    "grant is soon revoked": 0.0,
    "on_busy aside": 0.0,
    "question about an item": 0.0,
    "node has an undo": 0.0,
    **{f"guard on {subject}: {ruling}": 0.0 for subject in GUARDED for ruling in RULINGS},
    # Of owners. Only a theme has these.
    "owners": 0.0,
    "cap on concurrency": 0.0,
    "cap on backlog": 0.0,
    "midnight": 0.0,
    "schedule": 0.0,
    "cron": 0.0,
    "follow-ups": 0.0,
    "budget is changed": 0.0,
    "owner sends several at once": 0.0,
    "hook asks a model": 0.0,
    "provider reports no usage": 0.0,
    # Of a text.
    "long message": 0.04,
    "large message": 0.005,
    "long reply": 0.02,
    "long result": 0.04,
    "large result": 0.005,
    "message has a file": 0.5,
    "result has a file": 0.3,
    "provider searches": 0.4,
    "text has a secret": 0.4,
    "stream rule: stop": 0.04,
    "stream rule: retry": 0.12,
    "stream rule: pause": 0.25,
    "stream rule: mask": 0.3,
    "stream rule: report": 0.15,
    # Of a release.
    "dynamic settings": 0.4,
    "fallback model": 0.6,
    "rule that asks": 0.5,
    "rule that denies": 0.3,
    "ask by default": 0.1,
    "items expire": 0.3,
    "release changes an effect": 0.5,
    "release changes arguments": 0.7,
    "release changes a gate": 0.3,
    "release removes a tool": 0.3,
    # Of a tool call.
    "parallel calls": 0.5,
    "model uses a built-in tool": 0.3,
    "tool returns Error": 0.05,
    "tool raises ToolError": 0.03,
    "tool returns RetryableError": 0.1,
    "tool asks a question": 0.08,
    "tool asks for approval": 0.08,
    "tool exports": 0.2,
    "tool tells its parent": 0.5,
    # Of a request.
    "on_busy steer": 0.25,
    "on_busy interrupt": 0.2,
    "on_busy reject": 0.1,
    "start time": 0.15,
    "run id hint": 0.4,
    "tight limits": 0.2,
    "cost limit": 0.4,
    "frontend tools": 0.25,
    "inbox": 0.3,
    "parent thread": 0.4,
    "caller streams": 0.25,
    "caller detaches": 0.1,
    "caller says never mind": 0.6,
    # Of a decision.
    "denial": 0.2,
    "approval with an edit": 0.25,
    "edit is invalid": 0.2,
    "decisions race": 0.3,
    "decision is repeated": 0.2,
    "decision is late": 0.2,
    # What a caller does in place of sending a message.
    "cancel": 0.15,
    "hinted repeat": 0.1,
    "continue a failed run": 0.25,
    "resume": 0.08,
    "inbox notice": 0.2,
    "add_messages": 0.08,
    "rewind": 0.6,
    "fork": 0.06,
    "fork after a spool": 0.1,
    "subscribe": 0.15,
    "host remembers": 0.2,
}
CHANCES = FAULTS | FEATURES
FAMILY = 10**9
"""Seeds that differ by a multiple of this have the same chances and the same program, but other luck."""


class Dice(random.Random):
    """Each name has draws of its own, so a new fault changes only the seeds in which it comes up."""

    def __init__(self, seed):
        super().__init__(family := seed % FAMILY)
        self.counts, self.on_roll = Counter(), None
        self._own_seed, self._seed, self._rolls, self._is_calm = seed, family, Counter(), False
        self._roll_seed, self._has_faults = family, True
        self._fault_share = self.choice((0.1, 0.3, 0.5, 0.8))
        self._feature_share = self.choice((0.5, 0.8, 1.0))
        has_theme = self._draw("a theme") > 0.15
        self.theme = max(THEMES, key=self._draw) if has_theme else None
        self._chances = dict(THEMES.get(self.theme, {}))

    def _draw(self, what, seed=None):
        text = f"{self._seed if seed is None else seed} {what}"
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=4).digest()) / 2**32

    def leave_the_family(self):
        """The program has been drawn. What happens to it from here on is this seed's own."""
        if self._own_seed != self._seed:
            self._roll_seed = self._own_seed
            self.seed(self._own_seed)

    def _chance(self, name):
        if name not in self._chances:
            is_on = self._draw(f"{name} is on") < (
                self._fault_share if name in FAULTS else self._feature_share
            )
            factor = 3 if self._draw(f"{name} is turned up") < 0.25 else 1
            self._chances[name] = min(CHANCES[name] * factor, 0.8) if is_on else 0.0
        return 0.0 if self._is_calm or (name in FAULTS and not self._has_faults) else self._chances[name]

    def is_on(self, name):
        return self._chance(name) > 0

    def roll(self, name):
        if self._chances.get(name) == 0 or not (chance := self._chance(name)):
            return False
        self._rolls[name] += 1
        if comes_up := self._draw(f"{name} {self._rolls[name]}", self._roll_seed) < chance:
            self.count(name)
        return comes_up

    def first(self, *names):
        """The first of these to come up, if any does."""
        return next((name for name in names if self.roll(name)), None)

    def count(self, name):
        self.counts[name] += 1
        if self.on_roll:
            self.on_roll(name)

    def seconds(self, longest):
        """Spread over three orders of magnitude, since races hide at every scale."""
        return longest * 1000 ** -self.random()

    @contextmanager
    def without_faults(self):
        self._has_faults = False
        yield
        self._has_faults = True

    def calm(self):
        """From now on nothing comes up, so everything takes its plainest path."""
        self._is_calm = True
