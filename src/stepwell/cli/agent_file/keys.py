"""The keys of `agent.toml`, table by table."""

from stepwell.kernel.format.config import VERDICTS, Limits
from stepwell.kernel.format.model import ModelSettings

TOP = (
    "name",
    "model",
    "fallback_models",
    "instructions",
    "default_rule",
    "mcp_files",
    "context_window",
    "memory",
    "semantic_search",
    "skills",
    "knowledge",
    "provider_tools",
    "tool_search",
    "settings",
    "limits",
    "workspace",
    "servers",
    "rules",
    "redact",
    "guards",
)
TARGET = ("command", "args", "env", "cwd", "url", "headers")
"""The keys that say how to start or reach a server."""
SERVER = (*TARGET, "oauth", "trusted", "untrusted", "prefix", "include", "exclude", "timeout", "disabled")
WORKSPACE = (
    "source",
    "network",
    "image",
    "include",
    "rebuilt",
    "mounts",
    "setup",
    "env",
    "bounds",
    "untrusted",
)
RULE = (*VERDICTS, "reason", "approvers", "who", "exclude_requester", "despite_untrusted")
REDACT = ("patterns", "replacement")
GUARD = ("check", "on", "on_fail", "tools", "model", "timeout")
ALL = {*TOP, *SERVER, *RULE, *ModelSettings.__struct_fields__, *Limits.__struct_fields__}
