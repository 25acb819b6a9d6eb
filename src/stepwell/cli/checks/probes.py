"""One small task for each feature of a model. They know nothing of it but its protocol."""

import secrets
from dataclasses import dataclass
from functools import partial
from typing import Any

from stepwell.api.tool import tool
from stepwell.cli.checks import samples
from stepwell.cli.checks.trial import Outcome, Probe, RunFailed, Trial
from stepwell.cli.display.wording import brief
from stepwell.kernel.format.files import File
from stepwell.kernel.format.messages import Message, ProviderBlock, Reasoning
from stepwell.kernel.format.model import ModelSettings, ProviderTool, ProviderToolName
from stepwell.kernel.format.run_result import RunResult

# Some providers cache no prompt of under 4,096 tokens.
_CACHED_LINES = 520
_WINDOW_TOKENS_FOR_A_LINE = 40
_CACHE_TRIES = 3
_CODES = {12: "7391", 35: "4826"}
_ASK_FOR_A_CODE = "What is the code of locker 12? Use your tools."
_TASKS: dict[ProviderToolName, str] = {
    "web_search": "Search the web once for the latest release of Python. Give it with its source.",
    "web_fetch": "Fetch https://example.com and give its heading.",
    "code_execution": "Run code to work out 48271 ** 3, and give only the result.",
    "file_search": "Search my files once, and say in a sentence what one of them is about.",
}


@tool(effect="read")
def locker_code(locker: int) -> str:
    """Look up the code that opens a locker."""
    return _CODES.get(locker, "There is no such locker.")


@dataclass
class Capital:
    city: str
    country: str


def _expect(result: RunResult[Any], *wanted: str, detail: str = "") -> Outcome:
    if all(word in result.text.lower() for word in wanted):
        return Outcome("passed", detail)
    return Outcome("failed", f"The answer should have {' and '.join(wanted)}, but is: {brief(result.text)}")


def _accepts(trial: Trial, file: File) -> bool:
    accepts = getattr(trial.model, "accepts", None)
    return bool(accepts(file)) if accepts else file.media_type.startswith("image/")


def _declares(trial: Trial, wanted: ProviderTool) -> bool:
    supports = getattr(trial.model, "supports_provider_tool", None)
    return bool(supports and supports(wanted))


async def _greet(trial: Trial, settings: ModelSettings | None = None) -> Outcome:
    result = await trial.ask(trial.agent(settings), "Say hello, in one word.")
    return Outcome("passed") if result.text.strip() else Outcome("failed", "The answer is empty.")


async def _streaming(trial: Trial) -> Outcome:
    await trial.ask(trial.agent(), "Count from 1 to 50, with commas between the numbers.")
    if trial.text_pieces > 1:
        return Outcome("passed", f"{trial.text_pieces} pieces")
    return Outcome("failed", "The answer came all at once.")


async def _tool_call(trial: Trial) -> Outcome:
    return _expect(await trial.ask(trial.agent(tools=[locker_code]), _ASK_FOR_A_CODE), _CODES[12])


async def _parallel_calls(trial: Trial) -> Outcome:
    question = "What are the codes of lockers 12 and 35? Make both calls at once, in one reply."
    outcome = _expect(await trial.ask(trial.agent(tools=[locker_code]), question), *_CODES.values())
    if outcome.status == "passed" and all(len(reply.message.calls) < 2 for reply in trial.replies):
        return Outcome("not_offered", "It made the calls one at a time.")
    return outcome


async def _tool_choice(trial: Trial) -> Outcome:
    agent = trial.agent(ModelSettings(tool_choice=locker_code.name), tools=[locker_code])
    await trial.ask(agent, "Say hello, in one word.")
    if trial.replies[0].message.calls:
        return Outcome("passed")
    return Outcome("not_offered" if trial.warnings else "failed", "It answered without the forced call.")


async def _typed_output(trial: Trial) -> Outcome:
    result = await trial.ask(trial.agent(output_type=Capital), "What is the capital of France?")
    if "paris" not in result.output.city.lower():
        return Outcome("failed", f"The city should be Paris, but is: {brief(result.output.city)}")
    return Outcome("passed", "native" if trial.requests[0].output_schema else "through a final tool")


async def _reasoning(trial: Trial) -> Outcome:
    agent = trial.agent(ModelSettings(reasoning_effort="high"), tools=[locker_code])
    question = (
        "My locker's number is the smallest that has exactly six divisors. Think that through, look up the "
        "locker's code, and tell me the code."
    )
    try:
        result = await trial.ask(agent, question)
    except RunFailed as error:
        if trial.replies or not trial.fault or trial.fault.kind != "fatal":
            raise
        return Outcome("not_offered", f"A request with reasoning_effort was refused. {error}")
    sent_back = [part for turn in trial.requests[-1].messages for part in turn.parts]
    if not any(isinstance(part, Reasoning) or getattr(part, "opaque", None) for part in sent_back):
        return Outcome("not_offered", "It gave no reasoning to send back.")
    if trial.has_left_out_history:
        return Outcome("failed", "Its reasoning could not be sent back.")
    return _expect(result, _CODES[12])


async def _image(trial: Trial) -> Outcome:
    if not _accepts(trial, picture := samples.yellow_square()):
        return Outcome("not_offered")
    question = Message.user("What colour is this picture? Answer in one word.", picture)
    outcome = _expect(await trial.ask(trial.agent(), question), "yellow")
    return Outcome("not_offered") if outcome.status == "failed" and trial.warnings else outcome


async def _pdf(trial: Trial) -> Outcome:
    notice = samples.pdf_saying("The gate opens with the word marigold.")
    question = Message.user("Which word opens the gate? Cite the document.", notice)
    result = await trial.ask(trial.agent(), question)
    is_whole = File in map(type, trial.requests[-1].messages[0].parts) and not trial.warnings
    return _expect(result, "marigold", detail="native" if is_whole else "as text")


async def _provider_tool(name: ProviderToolName, trial: Trial) -> Outcome:
    options = trial.check.file_search if name == "file_search" else {}
    if not _declares(trial, wanted := ProviderTool(name, options or {})):
        return Outcome("not_offered")
    if options is None:
        return Outcome("skipped", "It needs files of yours. Name them with --file-search.")
    agent = trial.agent(tools=[wanted])
    result = await trial.ask(agent, _TASKS[name])
    parts = [part for reply in trial.replies for part in reply.message.parts]
    if not (result.citations or ProviderBlock in map(type, parts)):
        return Outcome("failed", f"It answered without the tool: {brief(result.text)}")
    # Only a second turn shows that the provider takes its own blocks back.
    await trial.ask(agent, "Thank you. Use no tool, and say goodbye in one word.")
    if trial.has_left_out_history:
        return Outcome("failed", "The tool's blocks could not be sent back.")
    return Outcome("passed")


async def _citations(trial: Trial) -> Outcome:
    searches = _declares(trial, search := ProviderTool("web_search"))
    if searches and not trial.check.citations:
        await trial.ask(trial.agent(tools=[search]), _TASKS["web_search"])
    elif not trial.check.citations and _accepts(trial, samples.pdf_saying("")):
        await _pdf(trial)
    if found := trial.check.citations:
        return Outcome("passed", brief(found[0].url or found[0].title or ""))
    return Outcome("failed", "An answer from the web had none.") if searches else Outcome("not_offered")


async def _tool_search(trial: Trial) -> Outcome:
    agent = trial.agent(tools=[locker_code], tool_search=True)
    return _expect(await trial.ask(agent, f"{_ASK_FOR_A_CODE} Search for the right one first."), _CODES[12])


async def _usage(trial: Trial) -> Outcome:
    """It needs no call of its own, since `text` always comes first."""
    if (usage := trial.check.replies[0].usage) is None:
        return Outcome("not_offered", "The server reports none, so tokens are estimated.")
    counts = f"{usage.input_tokens:,} in and {usage.output_tokens:,} out"
    if usage.input_tokens and usage.output_tokens:
        return Outcome("passed", f"{counts} for the first call")
    return Outcome("failed", f"The server counted {counts}.")


async def _cache(trial: Trial) -> Outcome:
    window = getattr(trial.model, "context_window", None)
    count = min(_CACHED_LINES, window // _WINDOW_TOKENS_FOR_A_LINE) if window else _CACHED_LINES
    lines = [f"Shelf {number} holds the books of room {number % 9}." for number in range(count)]
    # The first line is new each time, so that a hit cannot come from an earlier check.
    agent = trial.agent(instructions="\n".join([f"Catalogue {secrets.token_hex(4)}", *lines]))
    written = (await trial.ask(agent, "Say hello, in one word.")).usage.cache_write_tokens
    for _ in range(_CACHE_TRIES - 1):
        usage = (await trial.ask(agent, "Say it again.")).usage
        if usage.cached_tokens:
            return Outcome("passed", f"{usage.cached_tokens:,} of {usage.input_tokens:,} tokens were cached")
    if written:
        return Outcome("failed", "The prompt was written to the cache, but never read from it.")
    return Outcome("not_offered", f"No hit was reported in {_CACHE_TRIES} calls.")


FIRST = "text"
"""If the plainest request fails, the key, the name or the address is wrong, and so would all the rest."""
PROBES: dict[str, Probe] = {
    FIRST: _greet,
    "streaming": _streaming,
    "unstreamed": partial(_greet, settings=ModelSettings(stream=False)),
    "tool_call": _tool_call,
    "parallel_calls": _parallel_calls,
    "tool_choice": _tool_choice,
    "typed_output": _typed_output,
    "reasoning": _reasoning,
    "image": _image,
    "pdf": _pdf,
    **{name: partial(_provider_tool, name) for name in _TASKS},
    "citations": _citations,
    "tool_search": _tool_search,
    "usage": _usage,
    "cache": _cache,
}
