"""The keys of `agent.toml`, table by table."""

from stepwell.kernel.format.config import VERDICTS, Limits
from stepwell.kernel.format.model import ModelSettings

VALUES = (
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
)
TOP = (*VALUES, "settings", "limits", "servers", "rules")
TARGET = ("command", "args", "env", "cwd", "url", "headers")
SERVER = (*TARGET, "trusted", "prefix", "include", "exclude", "timeout", "disabled")
RULE = (*VERDICTS, "reason")
HOMES = {
    **dict.fromkeys(SERVER, "right under its [servers.NAME]"),
    **dict.fromkeys(RULE, "under a [[rules]] line"),
    **dict.fromkeys(ModelSettings.__struct_fields__, "under [settings]"),
    **dict.fromkeys(Limits.__struct_fields__, "under [limits]"),
    **dict.fromkeys(TOP, "to the top of the file, above the first [table]"),
}
"""Where to move a key that is found anywhere else."""
