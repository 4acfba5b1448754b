"""One connection of pika's, on a Stream, by the interface that pika has for adapters."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

from pika.connection import Connection, Parameters
from pika.exceptions import StreamLostError
from pika.frame import Header, Heartbeat

from ..port import Inlet
from ._stream import CONNECT_SECONDS, Stream


class Pika(Connection):
    def __init__(self, stream: Stream, parameters: Parameters) -> None:
        self.stream = stream
        self._ending: BaseException | None = None
        super().__init__(parameters, None, self._note_end, self._note_end)

    async def start(self) -> None:
        self._on_stream_connected()
        await self._await(lambda: self.is_open)

    async def open_channel(self) -> Any:
        """Its end is the connection's, unless another is opened."""
        self._ending = None
        channel = self.channel()
        channel.add_on_close_callback(self._note_end)
        await self._await(lambda: channel.is_open)
        return channel

    async def call(self, method: Callable[..., object], *arguments: object, **more: object) -> None:
        answers: list[object] = []
        method(*arguments, callback=answers.append, **more)
        await self._await(lambda: bool(answers))

    async def run(self, until: Callable[[], bool] = bool, inlet: Inlet | None = None) -> None:
        """Handle frames. Raises when the connection or its channel ends."""
        while not until():
            if inlet and not inlet.free:
                await self.stream.wait_for_room(inlet, self._stay_alive)
            self._on_data_available(await self.stream.read())
            if self._ending:
                raise self._ending

    def end(self, why: str) -> None:
        self._ending = ConnectionError(why)

    def leave(self) -> None:
        if self.is_open:
            self._send_connection_close(200, "")
        if not self.is_closed:
            self._on_stream_terminated(StreamLostError("closed"))

    async def _await(self, is_true: Callable[[], bool]) -> None:
        deadline = monotonic() + CONNECT_SECONDS
        await self.run(lambda: is_true() or monotonic() > deadline)
        if not is_true():
            raise TimeoutError("the broker does not answer")

    def _stay_alive(self) -> None:
        """While nothing is read, neither side may take the other for dead."""
        self.stream.write(Heartbeat().marshal())
        self.bytes_received += 1

    def _note_end(self, _: object, error: BaseException) -> None:
        self._ending = self._ending or error

    def _process_frame(self, frame_value: Any) -> None:
        if isinstance(frame_value, Header):
            frame_value.decode_error = None  # for unreadable headers, pika discards the message
        super()._process_frame(frame_value)

    def _adapter_connect_stream(self) -> None:
        """It is connected already."""

    def _adapter_disconnect_stream(self) -> None:
        self._ending = self._ending or self._error

    def _adapter_emit_data(self, data: bytes) -> None:
        self.stream.write(data)

    def _adapter_call_later(self, delay: float, callback: Callable[[], object]) -> object:
        return asyncio.get_running_loop().call_later(delay, callback)

    def _adapter_remove_timeout(self, timeout_id: Any) -> None:
        timeout_id.cancel()

    def _adapter_add_callback_threadsafe(self, callback: Callable[..., object]) -> None:
        asyncio.get_running_loop().call_soon(callback)
