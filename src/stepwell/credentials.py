"""Keeps passwords and keys out of errors and logs. They are recognised by their context or their form.

Clients put their URL, their connection string or their headers in the exceptions that they raise. The text
may come from anyone, so every pattern here takes time that is linear in its length.
"""

import logging
import re
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from urllib.parse import unquote

HIDDEN = "[hidden]"
also_redacting: ContextVar[Callable[[str], str] | None] = ContextVar("also_redacting", default=None)
"""The `Redact` of the run whose work is being done. Whatever hides credentials applies it too."""
_LONGEST_USER_NAME = 15
"""A longer user name is hidden too, because some services take a token in place of the user name."""

# A password that should have been percent-encoded often is not, so it may hold `@`, `/` or `#`.
_USERINFO = re.compile(
    r"""(?P<opening>(?P<web>https?|wss?)?:\\?/\\?/)(?P<user>[^\s/:?#\["]*)
    (?::(?P<password>(?(web)(?!)|(?:(?!://)[^\s"?=])*)|[^\s/"]*|(?!\d+[/?#])(?:(?!://)[^\s@"])*))?@""",
    re.I | re.X,
)

_NAME = r"""(?:pass(?:word|wd|phrase)|pwd|secret|signature|credentials?
    |(?<!page)(?<!page[_-])(?<!next)(?<!next[_-])(?<!continuation)(?<!continuation[_-])token
    |(?:api|app|access|account|auth|client|license|master|private|secret|server|subscription)[_-]?key)"""
_ANY_KEY = r"(?!(?:sort|primary|partition|foreign|cache|object|idempotency)[_-]?key)[\w.-]{0,40}key"
_NAME_IN_QUERY = rf"""(?:[\w.\[\]-]{{0,40}}{_NAME}\]?|{_ANY_KEY}
    |sig|auth|authorization|code|pass|pw|jwt|hmac|appid|sessionid)"""
_HEADER = r"(?:authorization|api-key|x-[\w-]{0,40}(?:key|token|secret)|private-token|subscription-key)"
_SCHEME = r"(?:(?:bearer|basic|token|bot|key|apikey|negotiate)[ ]+)?"
_QUOTED = r"""b?(?P<quote>\\?["'])(?P<secret>(?:(?!(?P=quote))(?:\\.|[^\\\n]))++)"""

_PATTERNS = [
    re.compile(pattern, re.I | re.X)
    for pattern in (
        # These match in a URL's query or fragment, also when that URL is itself an encoded parameter.
        rf"""(?:[?&\#]|&amp;|\\u0026){_NAME_IN_QUERY}=(?P<secret>[^\s&"'<>\\]+)""",
        rf"""%(?:3F|26){_NAME_IN_QUERY}%3D(?P<secret>(?:(?!%26)[^\s&"'<>])+)""",
        r"%3A%2F%2F[\w.-]*%3A(?P<secret>(?:(?!%2F)[\w.%~-])+)%40",
        # These match in a connection string, or among keyword arguments.
        rf"{_NAME}[ ]?=[ ]?{_QUOTED}",
        rf"{_NAME}=\{{(?P<secret>(?:[^}}\n]|\}}\}})++)",
        r""";[ ]?(?:password|pwd)=(?P<secret>[^;{"'\n][^;\n]*+);""",
        rf"""(?:{_NAME}=|password[ ]=[ ])(?!\[hidden\]|b?\\?["']|[{{=])
            (?P<secret>(?:(?![;&]\w{{1,40}}=|["'][,)\]}}]*(?:\s|$))\S)+)""",
        # These match in a dict or a list of pairs, as Python or JSON writes it.
        rf"""(?:{_NAME}|{_HEADER}|cookie)\\?["']:[ ]?{_QUOTED}""",
        rf"""\(b?["'](?:{_HEADER}|cookie)["'],[ ]?{_QUOTED}""",
        # These match in an HTTP header.
        rf"""{_HEADER}[:=][ ]?{_SCHEME}(?P<secret>[^\s"',\\]+)""",
        r"""cookie:[ ]?(?P<secret>[\w.-]+=[^\n"'\\]+)""",
        r"\b(?:bearer|basic)[ ](?=[a-z*._~+/-]{0,99}[\d=]|[\w*.~+/-]{24})(?P<secret>[\w*.~+/=-]{6,})",
        # This matches among a command's arguments.
        r"""(?<![\w-])(?:-u|--user)(?:["'],[ ]["']|[ =]["']?)[\w.@-]*:(?P<secret>[^\s"']+)""",
        # These match in an address that has no URL scheme.
        r"""(?<![^\s"'(=])[\w.-]+:(?P<secret>[^\s:@/"]+)@(?:tcp\(|(?!sha\d)[\w.-]+(?::\d|/))""",
        r"jdbc:oracle:\w+:\w+/(?P<secret>[^\s@]+)",
        # These match where urllib, httpx, requests or libpq quote only the part that they cannot read.
        r"(?:nonnumeric[ ]port|with[ ]base[ ]10):[ ]'(?P<secret>[^\s']+)@",
        rf"""(?:invalid[ ]port|port[ ]could[ ]not[ ]be[ ]cast[ ]to[ ]integer[ ]value[ ]as|header[ ]value
            |percent-encoded[ ]token):?[ ]{_QUOTED}""",
        # This matches in the path of a Slack, Discord or Telegram URL.
        r"(?:/services/T\w+/B\w+/|/api/webhooks/\d+/|/bot\d+:)(?P<secret>[\w-]{8,})",
        # This matches a JSON web token or a model provider's key, wherever it stands.
        r"(?<![\w-])(?P<secret>(?-i:eyJ[\w-]{8,}+\.[\w.-]+|sk-[\w*-]{20,}))",
    )
]
_MAY_HOLD_SECRET = re.compile(
    r"[@=]|%3|pass|pwd|secret|signature|credential|token|key|auth|cookie|bearer|basic|jdbc|port|header"
    r"|-u|/services/|/webhooks/|/bot|eyj|sk-"
)
"""No pattern can match a line that has none of these, and looking for them first is many times quicker."""


def hide(text: str) -> str:
    """Replace each password and key with `[hidden]`. Call this before the text is shortened."""
    if redact := also_redacting.get():
        try:
            text = redact(text)
        except Exception:  # This is called while an error is being reported, so it must not raise another.
            return HIDDEN
    return "\n".join(_hide_in_line(x) if _MAY_HOLD_SECRET.search(x.lower()) else x for x in text.split("\n"))


def _hide_in_line(text: str) -> str:
    text = _USERINFO.sub(_hide_userinfo, text)
    for pattern in _PATTERNS:
        text = pattern.sub(_hide_secret, text)
    return text


def _hide_userinfo(found: re.Match[str]) -> str:
    user, password = found["user"], found["password"]
    if len(user) > _LONGEST_USER_NAME or (found["web"] and not password):
        user = HIDDEN
    return f"{found['opening']}{user}{'' if password is None else ':'}{HIDDEN if password else ''}@"


def _hide_secret(found: re.Match[str]) -> str:
    start, end = found.span("secret")
    return found.string[found.start() : start] + HIDDEN + found.string[end : found.end()]


# This finds the password as libpq does: it runs up to the first @, unless a / comes first.
_STORE_PASSWORD = re.compile(r"(://[^:@/]*):[^@/]*@")
_STORE_PARAMETER = re.compile(r"(?<=[?&])([^?&=]*)=[^&]*&?")
_STORE_SECRET = re.compile(r"password|secret|scram_")


def without_password(url: str) -> str:
    """Remove the secrets from a store's URL.

    The result still leads to the store for someone who has the password in PGPASSWORD or ~/.pgpass.
    """
    bare = _STORE_PASSWORD.sub(r"\1@", url)
    safe = _STORE_PARAMETER.sub(lambda x: "" if _STORE_SECRET.search(unquote(x[1])) else x[0], bare)
    return bare if safe == bare else safe.rstrip("?&")


def _hide_in_log(record: logging.LogRecord) -> bool:
    """Hide credentials in a log record.

    If the traceback holds one, the record keeps only its text, because a handler could read the exception
    itself.
    """
    try:
        message = record.getMessage()
    except Exception:  # An exception's `__str__` may fail, and that must not reach whoever logs it.
        message, record.args = str(record.msg), ()
    if (safe := hide(message)) != message:
        record.msg, record.args = safe, ()
    if record.exc_info and (error := record.exc_info[1]):
        trace = "".join(traceback.format_exception(error)).rstrip()
        if (safe := hide(trace)) != trace or also_redacting.get():
            record.exc_info, record.exc_text = None, safe
    return True


# A logger's filters do not see the records of the loggers below it.
for _name in ("stepwell", "stepwell.mcp", "stepwell.models"):
    logging.getLogger(_name).addFilter(_hide_in_log)
