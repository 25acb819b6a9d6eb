import pytest

from stepwell.models import Message, ToolSchema
from tests.models.bedrock import wire
from tests.models.helpers import ask, fault_of


@pytest.mark.parametrize(
    ("reply", "kind", "advice"),
    [
        (wire.error(429, "Too many tokens, please wait.", "ThrottlingException"), "throttled", ""),
        (wire.error(400, "Over the quota.", "ServiceQuotaExceededException"), "throttled", ""),
        (wire.error(424, "The model failed.", "ModelErrorException"), "transient", "The model failed."),
        (wire.error(503, "Busy.", "ServiceUnavailableException"), "transient", ""),
        (wire.error(400, "Input is too long for requested model."), "overflow", "Send less"),
        (wire.error(400, "Input Tokens Exceeded: too many."), "overflow", "Send less"),
        (wire.error(400, "Too many input tokens. Max input tokens: 8192"), "overflow", "Send less"),
        (wire.error(400, "Too many total text bytes: 9000001 > 9000000"), "overflow", "Send less"),
        (wire.error(400, "Malformed input request: expected maxLength: 42000"), "overflow", "Send less"),
        (wire.error(400, "Invocation with on-demand throughput isn't supported."), "fatal", "`us.`"),
        (wire.error(403, "Bearer Token has expired", "AccessDeniedException"), "fatal", "Renew the API key"),
        (wire.error(403, "Signature expired: too early.", "InvalidSignatureException"), "fatal", "clock"),
        (wire.error(400, "This model doesn't support the temperature field."), "fatal", "settings"),
    ],
)
async def test_errors(server, model, reply, kind, advice):
    server.script(reply)
    fault = await fault_of(model)
    assert (fault.kind, len(server.requests)) == (kind, 1) and advice in fault.message


@pytest.mark.parametrize(
    ("name", "message", "kind"),
    [
        ("throttlingException", "Slow down.", "throttled"),
        ("modelStreamErrorException", "It broke.", "transient"),
        ("internalServerException", "It broke.", "transient"),
        ("validationException", "Input Tokens Exceeded.", "overflow"),
        ("validationException", "This model doesn't support the cachePoint field.", "fatal"),
    ],
)
async def test_an_exception_after_some_text_ends_the_attempt(server, model, name, message, kind):
    server.script(wire.stream(wire.text(0, "So"), wire.exception(name, message)))
    fault = await fault_of(model)
    assert (fault.kind, len(server.requests)) == (kind, 1) and message in fault.message


async def test_an_error_frame_has_its_message_in_a_header(server, model):
    headers = {":message-type": "error", ":error-code": "InternalFailure", ":error-message": "It broke."}
    server.script(wire.stream(wire.frame(headers, b"")))
    fault = await fault_of(model)
    assert fault.kind == "transient" and "It broke." in fault.message


@pytest.mark.parametrize(
    ("refusal", "gone"),
    [
        (
            wire.error(403, "Your request did not allow prompt caching.", "AccessDeniedException"),
            "cachePoint",
        ),
        (wire.stream(wire.exception("validationException", "`temperature` is deprecated.")), "temperature"),
        (wire.error(400, "This model doesn't support the stopSequences field."), "stopSequences"),
        (wire.error(400, "This model doesn't support the toolConfig.toolChoice.any field."), "toolChoice"),
        (wire.error(400, "tools.0.custom.strict: Extra inputs are not permitted"), "strict"),
        (wire.error(400, "This model doesn't support tool use in streaming mode."), "converse-stream"),
    ],
)
async def test_what_the_model_lacks_is_left_out_from_then_on(server, model, caplog, refusal, gone):
    server.script(refusal)
    options = {"temperature": 0, "stop": "END", "tool_choice": "required", "strict_tools": True}
    for _ in range(2):
        await ask(model, tools=(ToolSchema("ping"),), **options)
    assert [gone in each.path + each.body.decode() for each in server.requests] == [True, False, False]
    assert sum("refused" in message for message in caplog.messages) == 1


@pytest.mark.parametrize(
    ("refusal", "setting"),
    [("This model doesn't support toolChoice.", "tool_choice"), ("strict: not permitted", "strict_tools")],
)
async def test_a_refused_setting_is_logged_whenever_it_is_left_out(server, model, caplog, refusal, setting):
    server.script(wire.error(400, refusal))
    caplog.set_level("DEBUG", "stepwell.models")
    for _ in range(2):
        caplog.clear()
        await ask(model, tools=(ToolSchema("ping"),), tool_choice="required", strict_tools=True)
        assert f"does not take {setting}" in caplog.text


async def test_reasoning_whose_signature_is_refused_is_left_out(server, model):
    refusal = wire.error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    server.script(wire.reply(wire.thinking(0), wire.text(1, "Hi.")), refusal)
    await ask(model, Message.user("Hi"), (await ask(model)).message, Message.user("And?"))
    assert [b"reasoningContent" in each.body for each in server.requests[1:]] == [True, False]
