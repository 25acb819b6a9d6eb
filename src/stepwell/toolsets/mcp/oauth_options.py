"""`OAuth`: how to log in to one server. No error here quotes a value, since it may be a misplaced secret."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Literal, get_args

from stepwell.errors import UsageError

Grant = Literal["authorization_code", "client_credentials"]


@dataclass(frozen=True, kw_only=True)
class OAuth:
    """The OAuth settings of an MCP server. One that registers its clients by itself needs none.

    Args:
        grant: With "authorization_code" a person logs in. With "client_credentials" the client acts for
            itself, and nobody does.
        issuer: The authorization server, which alone is sent the client's credentials. Default: the one
            that the MCP server names.
        client_id: A client that you have registered with `issuer`.
        client_secret: That client's secret.
        private_key: That client's RSA, EC or Ed25519 key in PEM, instead of a secret.
        client_metadata_url: The https address of your client metadata document, instead of a `client_id`.
            It should list `http://127.0.0.1/cimd/callback`. It is used if the authorization server supports
            such documents, and either supports RFC 9207 or is your `issuer`.
        scopes: What to ask for. Default: what the server suggests, or none with "client_credentials".
        redirect_uri: The loopback address, with a port, that the browser comes back to. Default: a free port.
        resource: What the tokens are for, if the server calls itself something other than its `url`.
    """

    grant: Grant = "authorization_code"
    issuer: str | None = None
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    private_key: str | None = field(default=None, repr=False)
    client_metadata_url: str | None = None
    scopes: Sequence[str] | None = None
    redirect_uri: str | None = None
    resource: str | None = None

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self) if each.name != "scopes"):
            if (value := getattr(self, name)) is not None and not (isinstance(value, str) and value):
                raise UsageError(
                    f"The OAuth setting `{name}` is empty or is not text. Give text, or omit it."
                )
        if self.scopes is not None:
            object.__setattr__(self, "scopes", checked_scopes(self.scopes))
        if problem := self._contradiction():
            raise UsageError(problem)

    def _contradiction(self) -> str | None:
        has_credential = bool(self.client_secret or self.private_key)
        if self.grant not in get_args(Grant):
            return 'The OAuth `grant` is unknown. Give "authorization_code" or "client_credentials".'
        if self.client_secret and self.private_key:
            return "An OAuth client has a `client_secret` or a `private_key`. Give one of the two."
        if self.client_id and self.client_metadata_url:
            return "An OAuth client has a `client_id` or a `client_metadata_url`. Give one of the two."
        if has_credential and not self.client_id:
            return "An OAuth `client_secret` or `private_key` belongs to a client. Give its `client_id`."
        if self.client_id and not self.issuer:
            return (
                "An OAuth `client_id` needs an `issuer`, or the MCP server could choose who is sent the "
                "client's credentials. Give the address of the authorization server that registered it."
            )
        if self.redirect_uri and not self.issuer:
            return "An OAuth `redirect_uri` is safe only with a known authorization server. Give `issuer`."
        if self.grant == "client_credentials" and not has_credential:
            return "The grant client_credentials needs a `client_secret` or a `private_key`. Give one."
        if self.grant == "client_credentials" and self.redirect_uri:
            return "The grant client_credentials uses no browser. Remove `redirect_uri`."
        return None


def checked_scopes(given: object) -> tuple[str, ...]:
    if not isinstance(given, list | tuple) or not all(isinstance(x, str) and x.split() == [x] for x in given):
        raise UsageError("OAuth scopes are a list with one word for each. Give one like ['read', 'write'].")
    return tuple(given)
