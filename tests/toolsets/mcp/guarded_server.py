"""A loopback MCP server that needs OAuth, with its authorization server. A refresh token works only once."""

import base64
import hashlib
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
import jwt

CLIENT_SECRET = "the-secret-of-the-client"


class Guarded(ThreadingHTTPServer):
    """Its tool `whoami` quotes the token. Its tool `erase` needs the scope in `needed`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issuer = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.issuer}/mcp"
        self.metadata = {
            "issuer": self.issuer,
            **{f"{x}_endpoint": f"{self.issuer}/{x}" for x in ("authorization", "token", "registration")},
            "revocation_endpoint": f"{self.issuer}/revocation",
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none", "client_secret_post"],
            "client_id_metadata_document_supported": True,
            "authorization_response_iss_parameter_supported": True,
        }
        self.needed, self.is_down, self.declines, self.public_key = "write", False, False, None
        self.access, self.refresh, self.codes = {}, {}, {}
        self.issued, self.grants, self.authorizations, self.calls = [], [], [], []
        self.on_refusal = lambda: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def authorization(self, query):
        self.authorizations.append(query)
        self.codes[code := secrets.token_hex()] = query
        outcome = {"error": "access_denied"} if self.declines else {"code": code}
        back = urlencode({**outcome, "state": query["state"], "iss": self.issuer})
        return 302, {}, {"Location": f"{query['redirect_uri']}?{back}"}

    def token(self, form):
        self.grants.append(form["grant_type"])
        if self.is_down:
            return 503, {}
        if form.get("client_id", "ours") == "ours" and not self._is_our_client(form):
            return 401, {"error": "invalid_client", "error_description": json.dumps(form)}
        if form["grant_type"] == "authorization_code":
            asked = self.codes.pop(form["code"])
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            scope = asked["scope"] if proof.decode().rstrip("=") == asked["code_challenge"] else None
        else:
            scope = (
                self.refresh.pop(form["refresh_token"], None) if "refresh_token" in form else form["scope"]
            )
        if scope is None or form["resource"] != self.url:
            return 400, {"error": "invalid_grant", "error_description": json.dumps(form)}
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.access[access] = self.refresh[refresh] = scope
        self.issued += [access, refresh]
        return 200, {"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "scope": scope}

    def _is_our_client(self, form):
        if "client_assertion" in form:
            algorithms = ["RS256", "ES256", "EdDSA"]
            return jwt.decode(form["client_assertion"], self.public_key, algorithms, audience=self.issuer)
        return form.get("client_secret") == CLIENT_SECRET

    def mcp(self, message, token):
        method, name = message.get("method"), message.get("params", {}).get("name")
        if token not in self.access:
            self.on_refusal()
            return 401, {}, {"WWW-Authenticate": f'Bearer resource_metadata="{self.issuer}/resource"'}
        if name == "erase" and self.needed not in self.access[token].split():
            return 403, {}, {"WWW-Authenticate": f'Bearer error="insufficient_scope", scope="{self.needed}"'}
        self.calls += [name] if name else []
        results = {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
            "tools/list": {
                "tools": [{"name": x, "inputSchema": {"type": "object"}} for x in ("whoami", "erase")]
            },
            "tools/call": {"content": [{"type": "text", "text": f"{name} by {token}"}]},
        }
        result = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **results[method]}
        return 200, {"jsonrpc": "2.0", "id": message["id"], "result": result}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        if address.path == "/authorization":
            self._reply(*server.authorization(dict(parse_qsl(address.query))))
        elif address.path == "/resource":
            about = {"authorization_servers": [server.issuer], "scopes_supported": ["read"]}
            self._reply(200, {"resource": server.url, **about})
        else:
            self._reply(200 if address.path.endswith("authorization-server") else 404, server.metadata)

    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/token":
            self._reply(*server.token(dict(parse_qsl(body))))
        elif self.path == "/registration":
            self._reply(201, {**json.loads(body), "client_id": "registered"})
        elif self.path == "/revocation":
            del server.refresh[dict(parse_qsl(body))["token"]]
            self._reply(200, {})
        else:
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            self._reply(*server.mcp(json.loads(body), token))

    def _reply(self, status, document, headers=None):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *words):
        pass


def visit(url):
    """What a browser does for a person who agrees."""
    httpx2.get(url, follow_redirects=True, trust_env=False)
