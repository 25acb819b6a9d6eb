"""The turns of `stepwell chat`. While the thread waits for someone else, each line is an aside."""

from msgspec.structs import replace

from stepwell.api.agent import AgentSpec
from stepwell.cli.driver import Driver
from stepwell.cli.invocation import Invocation
from stepwell.kernel.format.messages import Message
from stepwell.kernel.format.request import RunRequest
from stepwell.kernel.format.run_result import RunResult
from stepwell.runtime.queries import votes


class Chat:
    def __init__(
        self, cli: Invocation, driver: Driver, agent: AgentSpec, blank: RunRequest, by: str | None
    ) -> None:
        """`blank` has what all the requests of the chat share."""
        self._cli, self._driver, self._agent, self._blank, self._by = cli, driver, agent, blank, by
        self._waiting: RunResult | None = None
        self.status = "completed"
        """That of the thread's last run. An aside does not change it."""

    @property
    def is_stuck(self) -> bool:
        """Whether the thread waits, and no aside is to be sent meanwhile."""
        if self._waiting is None:
            return False
        is_wanted = self._blank.on_busy == "aside" or votes.are_for_others(self._waiting.pending, self._by)
        return self._agent.graph is not None or not is_wanted

    def resume(self) -> None:
        self._take(self._blank)

    def handle(self, word: str, rest: str) -> bool:
        if self._waiting is None or (word, rest) != ("/continue", ""):
            return False
        self._driver.forget_what_was_put_off()
        self._take(RunRequest(self._blank.thread_id))
        return True

    def say(self, message: Message) -> None:
        if self._waiting:
            self._look_again(self._waiting)
        request = self._blank.with_messages([message])
        if self._waiting:
            self._take(replace(request, on_busy="aside"))
        else:
            self._take(self._agent.with_text_as_input(request))

    def _look_again(self, waiting: RunResult) -> None:
        """A decision may have come since. Its run goes first, so that no answer is out of date."""
        result = self._driver.converse(RunRequest(self._blank.thread_id), self._by)
        if result.status != "waiting" or result.pending != waiting.pending:
            self._note(result)

    def _take(self, request: RunRequest) -> None:
        result = self._driver.converse(request, self._by)
        # To name the agent again would take the thread back from one that it was handed over to.
        self._blank = replace(self._blank, agent_id=None)
        if request.on_busy == "aside" and self._driver.is_aside(result):
            self._driver.report_aside(result)
        else:
            self._note(result)

    def _note(self, result: RunResult) -> None:
        self.status, self._waiting = result.status, result if result.status == "waiting" else None
        if result.status != "completed":
            self._driver.report(result)
        if self._waiting and not self.is_stuck:
            said = "While it waits, your messages are answered on the side. /continue looks again."
            self._cli.terminal.err.line((said, "yellow"))
