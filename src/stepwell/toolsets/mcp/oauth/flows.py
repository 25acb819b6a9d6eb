"""Sets up the SDK's OAuth client for a server, and puts its errors in our words.

The SDK's store holds a lock beside each token, so of several processes only one uses a refresh token.
"""

import asyncio
import shutil
import ssl
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cache

import httpx2
from mcp.client import oauth as sdk

from stepwell.errors import UsageError
from stepwell.toolsets.mcp.failures import LoginNeeded, MCPFailure, NotSent, Refused
from stepwell.toolsets.mcp.oauth import logins
from stepwell.toolsets.mcp.oauth_options import OAuth
from stepwell.toolsets.mcp.target import Target

LOGIN_SECONDS = 300
_MAX_ERROR_CHARACTERS = 500
_NO_PROXY = ("all://localhost", "all://127.0.0.1", "all://[::1]")
# The SDK's own messages for these name its classes, which a user of Stepwell never sees.
_WORDS_BY_REASON = {
    "insecure_server_url": "Tokens are sent only over https, or to this machine. Give an https address",
    "resource_mismatch": "Its metadata is for another server. Check its `url`, or set the OAuth `resource`",
}


def authorizer(target: Target) -> sdk.UserAuth:
    """Returns what adds a token to a request. It has no way to ask a person, so it never opens a browser."""
    options = target.oauth or OAuth()
    store = (
        sdk.InMemoryOAuthStore()  # Such a token can be asked for again, so it is not worth a file.
        if options.grant == "client_credentials"
        else sdk.FileOAuthStore(logins.folder(target), encryption_key=None)
    )
    context = cache(httpx2.create_ssl_context)
    try:
        return sdk.OAuthApp(
            "Stepwell",
            store=store,
            client_metadata_url=options.client_metadata_url,
            server_settings={target.url: _settings(options)},
            http_client_factory=lambda: _http_client(context()),
        ).auth(target.url, user_id="local")
    except (ValueError, sdk.OAuthError) as error:
        why = target.mask.text(str(error), _MAX_ERROR_CHARACTERS).rstrip(".")
        raise Refused(f"The OAuth settings of {target.label} cannot be used: {why}. Correct them.") from None


def _http_client(context: ssl.SSLContext) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(verify=context, mounts=dict.fromkeys(_NO_PROXY))


def _settings(options: OAuth) -> sdk.ServerSettings:
    client = None
    if options.client_id and options.issuer:
        client = sdk.RegisteredClient(
            issuer=options.issuer,
            client_id=options.client_id,
            client_secret=options.client_secret,
            assertion_provider=_signer(options.client_id, options.private_key)
            if options.private_key
            else None,
        )
    acts_for_itself = options.grant == "client_credentials"
    return sdk.ServerSettings(
        client=client,
        issuer=options.issuer,
        resource=options.resource,
        grant=sdk.client_credentials if acts_for_itself else None,
        scopes=(options.scopes or ()) if acts_for_itself else options.scopes,
        redirect_uri=options.redirect_uri,
        # An address for each issuer keeps one from passing for another. A user who names it needs none.
        allow_fixed_redirect_uri=options.issuer is not None,
    )


def _signer(client_id: str, pem: str) -> sdk.AssertionProvider:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_private_key
    from mcp.client.auth.extensions.client_credentials import SignedJWTParameters

    algorithm = None
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        match key := load_pem_private_key(pem.encode(), password=None):
            case rsa.RSAPrivateKey():
                algorithm = "RS256"
            case ec.EllipticCurvePrivateKey():
                algorithm = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}.get(
                    key.curve.name
                )
            case ed25519.Ed25519PrivateKey():
                algorithm = "EdDSA"
    if algorithm is None:
        raise ValueError("`private_key` is not an RSA, EC or Ed25519 key in PEM with no password")
    return SignedJWTParameters(
        issuer=client_id, subject=client_id, signing_key=pem, signing_algorithm=algorithm
    ).create_assertion_provider()


async def login(
    target: Target, scopes: Sequence[str], open_url: Callable[[str], Awaitable[object]] | None
) -> tuple[str, ...]:
    """Returns the scopes that were granted."""
    auth = await asyncio.to_thread(authorizer, target)
    wanted = {"error": "insufficient_scope", "scope": " ".join(scopes)}
    challenge = sdk.Challenge(server_url=target.url, params=wanted) if scopes else None
    folder, is_first = logins.folder(target), not logins.exists(target)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    except OSError as error:
        raise UsageError(f"{folder} cannot hold a login ({error.strerror}). Set STEPWELL_LOGINS.") from None
    try:
        await sdk.authorize_in_browser(auth, challenge, open_url=open_url, timeout=LOGIN_SECONDS)
        return (await auth.status()).scopes
    except sdk.OAuthError as error:
        raise MCPFailure(f"The login to {target.label} failed. {_reason(target, error)}") from None
    finally:
        with suppress(sdk.OAuthError, OSError):
            if is_first and await auth.get_tokens() is None:  # The folder would say that there is a login.
                shutil.rmtree(folder)


async def logout(target: Target) -> bool:
    """Returns whether the authorization server revoked the tokens too."""
    revoked = False
    with suppress(sdk.OAuthError, Refused):  # A login that cannot be read must still be removed.
        revoked = await (await asyncio.to_thread(authorizer, target)).delete_tokens()
    with suppress(FileNotFoundError):
        shutil.rmtree(logins.folder(target))
    return revoked


def explain(target: Target, error: sdk.OAuthError, max_wait_seconds: float) -> NotSent | Refused:
    """Says why a request of a run got no token, or was refused with one."""
    if isinstance(error, sdk.AuthorizationRequiredError):
        if error.challenge and error.challenge.insufficient_scope:
            remedy = logins.remedy(target, error.challenge.scopes)
            return LoginNeeded(f"{target.label} needs more permissions than its login has. {remedy}")
        return LoginNeeded(f"{target.label} needs a login. {logins.remedy(target)}")
    problem = f"{target.label} cannot be given a token. {_reason(target, error)}"
    if error.reason == "store_failed":
        return NotSent(f"{problem} Check that this user can write to the folder of logins, or log out.")
    if isinstance(error, sdk.OAuthUnavailableError):
        return NotSent(problem, error.retry_after and min(error.retry_after, max_wait_seconds))
    return Refused(f"{problem} Check its `oauth` settings.")


def _reason(target: Target, error: sdk.OAuthError) -> str:
    """This leaves out the server's own description, which may quote a credential."""
    words = _WORDS_BY_REASON.get(error.reason, str(error))
    if isinstance(error, sdk.PreRegistrationRequiredError):
        words = (
            f"{error.issuer} does not register clients by itself. Register one there, and give the server "
            "`oauth` settings with its `issuer`, `client_id` and `redirect_uri`"
        )
    return f"{target.mask.text(words, _MAX_ERROR_CHARACTERS).rstrip('.')}."
