"""HTTP webhooks. A source listens at its URL, and a destination posts to it."""

import asyncio
import base64
import email.utils
import hmac
import time
from functools import partial
from typing import Annotated, ClassVar

import aiohttp
from aiohttp import hdrs, web
from msgspec import Meta
from yarl import URL

from ..port import (
    Binding,
    Context,
    Event,
    Inlet,
    Link,
    Message,
    NetworkPort,
    NetworkSettings,
    Outcome,
    Port,
    Rejected,
    RetryAfter,
    Role,
    Secret,
)

_ANSWERS = {
    Outcome.DELIVERED: (200, "delivered"),
    Outcome.UNROUTED: (200, "no route matches"),
    Outcome.DEAD_LETTERED: (202, "kept as a dead letter"),
    Outcome.INVALID: (400, "not a CloudEvent, and kept as a dead letter"),
}
_PASSING_STATUSES = (408, 425, 429)  # and all from 500
_LONGEST_RETRY_AFTER = 3600
_MOST_UPLOADS = 32


class HttpSettings(NetworkSettings, kw_only=True, frozen=True):
    username: str | Secret | None = None
    password: Secret | None = None
    token: Secret | None = None
    timeout: Annotated[float, Meta(gt=0, le=1e6)] = 30.0
    concurrency: Annotated[int, Meta(ge=1, le=1000)] = 16
    max_body: Annotated[int, Meta(ge=1)] = 4 << 20


class HttpPort(NetworkPort):
    SETTINGS = HttpSettings
    DEFAULT_PORTS: ClassVar = {"http": 80, "https": 443}
    TLS_SCHEME = "https"
    HAS_PATH = True
    settings: HttpSettings
    binding = Binding(("ce-",), is_percent_encoded=True)

    def __init__(self, settings: HttpSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.window = settings.concurrency
        self._target = URL(self.url.geturl()).with_user(None).with_port(self.port)
        if self.tls:
            self._target = self._target.with_scheme("https").with_port(self.port)
        # A webhook's secret is often its path or its query.
        self.secrets += [it for it in (self.url.path[1:], self.url.query) if len(it) > 8]
        name, password = self.login()
        self._authorization = ""
        if token := self.secret("token"):
            self._authorization = f"Bearer {token}"
        elif name or password:
            pair = f"{name or ''}:{password or ''}".encode()
            self._authorization = f"Basic {base64.b64encode(pair).decode()}"

    def check(self, role: Role) -> None:
        if role == "source":
            self._server_tls = self.tls and self.tls_files.for_server(self.context.folder)

    def feeds(self, source: Port) -> bool:
        assert isinstance(source, HttpPort)
        return self._target.path == source._target.path and self.has_server_of(source)

    def claim(self) -> object:
        return "tcp", self.host, self.port

    async def receive(self, inlet: Inlet) -> None:
        app = web.Application(client_max_size=self.settings.max_body)
        app.router.add_route("*", "/{path:.*}", partial(self._answer, inlet))
        self._uploads = asyncio.Semaphore(_MOST_UPLOADS)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, self.host, self.port, ssl_context=self._server_tls).start()
            inlet.up()
            await asyncio.Future()
        finally:
            await runner.cleanup()

    async def connect(self, link: Link) -> None:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.tls or True, limit=0),
            timeout=aiohttp.ClientTimeout(self.settings.timeout),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={hdrs.AUTHORIZATION: self._authorization} if self._authorization else None,
            skip_auto_headers=[hdrs.CONTENT_TYPE],  # it would become the event's datacontenttype
        ) as self._session:
            await super().connect(link)

    async def send(self, event: Event) -> None:
        message = self.encode(event)
        headers = dict(message.headers)
        if message.content_type:
            headers[hdrs.CONTENT_TYPE] = message.content_type
        try:
            # A redirect could turn the POST into a GET, or take the token elsewhere.
            async with self._session.post(
                self._target, data=message.body, headers=headers, allow_redirects=False
            ) as response:
                status, retry_after = response.status, response.headers.get(hdrs.RETRY_AFTER)
        except aiohttp.ClientConnectorError as error:
            raise ConnectionError(f"cannot connect: {error.os_error}") from None
        except aiohttp.ClientError as error:  # whose text has the URL
            raise ConnectionError(f"no answer: {type(error).__name__}") from None
        except TimeoutError:
            raise TimeoutError(f"no answer within {self.settings.timeout:g} s") from None
        if 200 <= status < 300:
            return
        why = f"the webhook answers {status}"
        if status < 500 and status not in _PASSING_STATUSES:
            raise Rejected(why)
        raise RetryAfter(why, _seconds(retry_after)) if retry_after else ConnectionError(why)

    async def _answer(self, inlet: Inlet, request: web.Request) -> web.Response:
        if request.path != self._target.path:
            raise web.HTTPNotFound
        shown = request.headers.get(hdrs.AUTHORIZATION, "").encode(errors="replace")
        if self._authorization and not hmac.compare_digest(shown, self._authorization.encode()):
            scheme = self._authorization.split()[0]
            raise web.HTTPUnauthorized(headers={hdrs.WWW_AUTHENTICATE: f'{scheme} realm="events"'})
        if request.method == hdrs.METH_OPTIONS:  # the handshake of CloudEvents webhooks
            return web.Response(headers={"Allow": "POST", "WebHook-Allowed-Origin": "*"})
        if request.method not in (hdrs.METH_POST, hdrs.METH_PUT):
            raise web.HTTPMethodNotAllowed(request.method, [hdrs.METH_POST, hdrs.METH_PUT])
        async with self._uploads, asyncio.timeout(self.settings.timeout):
            body = await request.read()
        if not inlet.free:
            raise web.HTTPServiceUnavailable(headers={hdrs.RETRY_AFTER: "1"})
        headers = [  # no others, since a dead letter would keep a cookie or a token
            (name.lower(), value)
            for name, value in request.headers.items()
            if name.lower().startswith(("ce-", "tbus-"))
        ]
        outcomes: asyncio.Queue[Outcome] = asyncio.Queue()
        inlet.take(
            Message(body, request.headers.get(hdrs.CONTENT_TYPE), headers), outcomes.put_nowait
        )
        status, text = _ANSWERS[await outcomes.get()]
        return web.Response(status=status, text=f"{text}\n")


def _seconds(retry_after: str) -> float:
    """The header is a number of seconds or a date."""
    if retry_after.isdecimal():
        return min(float(retry_after), _LONGEST_RETRY_AFTER)
    date = email.utils.parsedate_tz(retry_after)
    return min(email.utils.mktime_tz(date) - time.time(), _LONGEST_RETRY_AFTER) if date else 0
