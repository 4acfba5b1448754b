"""What the application's calls put on disk."""

import contextlib
import random
from dataclasses import replace

from ... import wire
from ..._connection import Options, State
from ..._errors import Disconnected, TBusError
from ..._inbox import Handler, Lane, Message
from ..._outcome import Outcome
from ..._requests import LAST_ID, Request
from ..._topics import check_filter
from .inbox import KeptInbox
from .kept import Kept
from .link import Linked
from .store import StoreError


class Resilient(Linked):
    """The file is held from the constructor, and from each `start`, until the connection ends."""

    def __init__(self, options: Options) -> None:
        super().__init__(
            replace(options, reconnect=True, follow_redirects=False, bulk_window=False)
        )
        validity = options.session_validity or 0
        if not (isinstance(validity, int) and 0 <= validity <= 0xFFFF_FFFF):
            raise ValueError(f"session_validity must be whole seconds from 0, not {validity!r}")
        self._kept, self._is_held = self._open(), True
        self._queue_message = self._add_draft
        self.inbox = KeptInbox(options.max_queued_bytes, self._kept.store)
        self._subscriptions = self._new_subscriptions()
        # An earlier run's SUBACK may yet come, and should not be taken for one of ours.
        self._subscriptions._last_id = random.SystemRandom().randrange(LAST_ID)

    @property
    def published(self) -> int:
        return self._kept.published

    def may_publish(self) -> bool:
        session = self._kept.session
        unsent = self.outbox.size + (session.backlog if session else 0)
        return unsent < self.options.max_queued_bytes or not self.is_usable

    def start(self, clean_start: bool, keep_alive: int) -> None:
        if self.state is State.CLOSED and not self._is_held:
            name, self._kept, self._is_held = self._kept.name, self._open(), True
            self.inbox.store = self._kept.store
            if self.options.session_store is None:
                self._kept.name = name  # so that a session left behind is replaced
        session = self._kept.session
        is_resuming = self._kept.is_connected and session and not session.is_closing
        super().start(clean_start, keep_alive)
        if is_resuming:
            self.requests.begin(False)
        self._leave_by, self._ending, self._is_suspending = None, None, False
        with self._guarded():
            if not self._kept.is_connected:
                self._kept.forget()
            self._kept.commit()
            self._kept.load_drafts(self.outbox)
            self.inbox.load_filters()

    def stop(self, code: int, reason: str, now: float, keep_session: bool = False) -> None:
        farewell = wire.Disconnect(reason=code, reason_string=reason or None)
        wire.CODEC.encode(farewell)  # a bad argument raises here, in the caller
        session = self._kept.session
        if self.state is State.CLOSED:
            return self._release()
        if self._leave_by is not None:
            return None
        if not (self.is_usable and session):
            return self.close(None)
        self._why_unusable = Disconnected("the client has disconnected")
        self._is_suspending = keep_session and self.options.session_store is not None
        self._begin_leaving(now)
        with self._guarded():
            if not self._is_suspending:
                self.outbox.add(farewell)
            self._kept.spool(self.outbox)
            if not self._is_suspending:
                session.close()
            self._kept.commit()
        if self._is_suspending and self.state is State.DIALING:
            self.close(None)

    def close(self, error: TBusError | None) -> None:
        self.inbox.unload()
        super().close(error or self._ending)
        self._release()

    def subscribe(
        self, topic_filter: str, handler: Handler, now: float, answers: bool = True
    ) -> Outcome:
        check_filter(topic_filter)
        self.check_usable()
        self.inbox.claim(topic_filter, handler, answers)
        outcome = super().subscribe(topic_filter, handler, now, answers)

        def note_answer() -> None:
            if outcome.error is None:
                self.inbox.grant(topic_filter)

        if not outcome.done:
            outcome.waiters.append(note_answer)
            self._save()
        return outcome

    def unsubscribe(self, topic_filter: str, now: float) -> Outcome:
        check_filter(topic_filter)
        self.check_usable()
        outcome = self._subscriptions.unsubscribe(topic_filter, now, is_online=True)
        self.inbox.discard(topic_filter)
        self._save()
        return outcome

    def retire(self, topic_filter: str, now: float) -> Outcome:
        return self._subscriptions.unsubscribe(topic_filter, now, is_online=True, retire=True)

    def request(
        self,
        topic: str,
        payload: bytes,
        priority: bool,
        timeout: float,
        now: float,
        store: bool = True,
    ) -> Request:
        request = super().request(topic, payload, priority, timeout, now, store)
        self._save()
        return request

    def handler_cut_short(self, lane: Lane, message: Message) -> None:
        super().handler_cut_short(lane, message)
        self.inbox.keep(lane, message)

    def finish(self, lane: Lane, message: Message, result: object, now: float) -> bool:
        """The response and the deletion are one commit, which comes before the next message."""
        self.inbox.handled(lane, message)
        has_responded = super().finish(lane, message, result, now)
        try:
            if has_responded:
                self._kept.spool(self.outbox)
            self._kept.commit()
        except StoreError as error:
            if self.state is not State.CLOSED:
                self.close(Disconnected(str(error)))
        if self.state is State.CLOSED:
            self._release()
        return has_responded

    def _add_draft(self, frame: bytes, now: float) -> None:
        try:
            self._kept.add_draft(frame, self.outbox)
        except StoreError as error:
            self.close(Disconnected(str(error)))
            raise self.why_unusable() from None

    def _on_open(self) -> None:
        super()._on_open()
        self.inbox.load_messages()

    def _save(self) -> None:
        with self._guarded():
            self._kept.spool(self.outbox)
            self._kept.commit()
        self.check_usable()

    def _open(self) -> Kept:
        try:
            return Kept(self.options.session_store, self.options.client_id)
        except StoreError as error:
            raise TBusError(str(error)) from None

    def _release(self) -> None:
        """A handler that is still running has yet to be recorded."""
        if self._is_held and not self.inbox.running:
            with contextlib.suppress(StoreError):  # it has been reported
                self._kept.commit()
            self._kept.store.close()
            self._is_held = False
