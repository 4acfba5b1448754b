"""The core of a client with a session: what the application's calls put on disk."""

import contextlib
import math
import random
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tbus.codec import wire
from tbus.sessions.store import StoreError
from tbus.spec.protocols.tbus.extensions.shared import SHARE_PREFIX

from ...core.additions import Properties
from ...core.connection import State
from ...core.failed import FailedMessage
from ...core.hooks import Hooks
from ...core.inbox import Handler, HandlerQueue, Message
from ...core.options import Options
from ...core.outbox import BATCH_BYTES
from ...core.outcome import Outcome
from ...core.requests import LAST_ID, Request
from ...core.topics import check_filter
from ...errors import Disconnected, InvalidPayload, InvalidTopic, TBusError
from ..errors import ErrorReplies
from .client_store import ClientStore, open_store
from .inbox import DurableInbox
from .link import LinkCore

_DEFAULT_ATTEMPTS = 5


class ResilientCore(LinkCore):
    """The store is open from each `start` until the connection ends, otherwise only briefly."""

    def __init__(self, options: Options, hooks: Hooks) -> None:
        # A frame joins packets as a BULK would, and is not bound by the broker's largest packet.
        options = replace(options, reconnect=True, follow_redirects=False, bulking=False)
        super().__init__(options, hooks)
        validity, attempts = options.session_validity or 0, options.handler_attempts
        if not (isinstance(validity, int) and 0 <= validity <= 0xFFFF_FFFF):
            raise ValueError(f"session_validity must be whole seconds from 0, not {validity!r}")
        if attempts is not None and not (isinstance(attempts, int) and attempts > 0):
            raise ValueError(f"handler_attempts must be a whole number from 1, not {attempts!r}")
        self._most_attempts = attempts or _DEFAULT_ATTEMPTS
        self._blocked_since: float | None = None
        self._raised: dict[HandlerQueue, BaseException] = {}
        self._queue_message = self._add_draft
        self._store, self._is_store_open = self._open(), True
        self.inbox = DurableInbox(
            options.max_queued_bytes,
            hooks.read_filter,
            self._store,
            self._most_attempts,
            self._commit,
            self.log.error,
        )
        self._subscriptions = self._new_subscriptions()
        # An earlier run's SUBACK may yet come, and should not be taken for one of ours.
        self._subscriptions._last_id = random.SystemRandom().randrange(LAST_ID)
        if not self._error_replies:  # an earlier run may have asked for them
            self._decoder = decoder = ErrorReplies(options.wire_format)
            decoder.is_confirmed = True
        self._close_store_if_unused()

    @property
    def published(self) -> int:
        return self._store.db.drafted

    def failed_messages(self) -> list[FailedMessage]:
        with self._with_store():
            return self._store.failures.listed()

    def replay_failed(self, ids: Iterable[int] | None) -> int:
        with self._with_store():
            for row in (chosen := self._store.failures.choose(ids)):
                self._store.failures.mark_due(row)
        if self.is_usable:
            self._replay_due()
        return len(chosen)

    def discard_failed(self, ids: Iterable[int] | None) -> int:
        with self._with_store():
            for row in (chosen := self._store.failures.choose(ids)):
                self._store.failures.remove(row)
        return len(chosen)

    def hold(self, message: Message, topic_filter: str) -> int:
        return self.inbox.hold(message, topic_filter)

    def release(self, ids: Iterable[int]) -> None:
        if self.inbox.is_delivering:  # if not, they come again
            self.inbox.release(ids)
            self._commit()

    def may_publish(self) -> bool:
        session = self._store.session
        unsent = self.outbox.size + (session.backlog if session else 0)
        return unsent < self.options.max_queued_bytes or not self.is_usable

    def is_kept(self, keep_session: bool) -> bool:
        return keep_session and self._store.db.is_on_disk

    def has_backlog(self) -> bool:
        return False  # `stop` waits for a link if it needs one

    def start(self, clean_start: bool, keep_alive: int) -> None:
        if self.state is State.CLOSED:
            self._ensure_open()
        session = self._store.session
        is_resuming = self._store.is_connected and session and not session.is_closing
        try:
            super().start(clean_start, keep_alive)
        finally:
            self._close_store_if_unused()
        if is_resuming:
            self.requests.begin(False)
        with self._closing_on_store_error():
            if not self._store.is_connected:
                self._store.forget()
            self._store.commit()
            self._store.load_drafts(self.outbox)
            self.inbox.load_filters()

    def stop(self, code: int, reason: str, now: float, keep_session: bool = False) -> None:
        disconnect = wire.Disconnect(reason=code, reason_string=reason or None)
        frame = self.codec.encode(disconnect)  # a bad argument raises here, in the caller
        session = self._store.session
        if self.state is State.CLOSED:
            return self._close_store_if_unused()
        if self._leave_by is not None:
            return None
        if not (self.is_usable and session):
            return self.close(None)
        self._why_unusable = Disconnected("the client has disconnected")
        self._is_suspending = self.is_kept(keep_session)
        self._begin_leaving(now)
        with self._closing_on_store_error():
            if not self._is_suspending:
                self.outbox.add_last(frame)
            self._store.spool(self.outbox)
            if not self._is_suspending:
                session.close()
            self._store.commit()
        if self._is_suspending and self.state is State.DIALING:
            self.close(None)

    def close(self, error: TBusError | None) -> None:
        self.inbox.unload()
        super().close(error or self._ending)
        self._close_store_if_unused()

    def subscribe(
        self, topic_filter: str, handler: Handler, now: float, answers: bool = True
    ) -> Outcome:
        self._check_new_filter(topic_filter)
        self.check_usable()
        earlier = self.inbox.queues.get(topic_filter)
        is_granted = self.inbox.claim(topic_filter, handler, answers)
        if earlier and earlier is not self.inbox.queues.get(topic_filter):
            self._subscriptions.take_over(earlier, answers, is_granted=is_granted)
        outcome = super().subscribe(topic_filter, handler, now, answers)
        self.inbox.save_filter(topic_filter)

        def note_answer() -> None:
            if outcome.error is None:
                self.inbox.save_filter(topic_filter, is_granted=True)

        if not outcome.done:
            outcome.waiters.append(note_answer)
        self._save()
        return outcome

    def unsubscribe(self, topic_filter: str, now: float) -> Outcome:
        check_filter(topic_filter)
        self.check_usable()
        if topic_filter.startswith(SHARE_PREFIX):
            return self.retire(topic_filter, now)
        outcome = self._subscriptions.unsubscribe(topic_filter, now, is_online=True)
        self.inbox.discard(topic_filter)
        self._save()
        return outcome

    def retire(self, topic_filter: str, now: float) -> Outcome:
        outcome = self._subscriptions.unsubscribe(topic_filter, now, is_online=True, retire=True)
        self.inbox.save_filter(topic_filter, is_granted=False)
        self._save()
        return outcome

    def publish(
        self,
        topic: str,
        payload: bytes,
        priority: bool,
        timeout: float,
        now: float,
        properties: Properties = None,
    ) -> bool:
        """In a burst, it leaves with the others at the next acknowledgement or batch timer."""
        is_burst, session = self.outbox.size, self._store.session
        super().publish(topic, payload, priority, timeout, now, properties)
        will_be_sent = is_burst and session and (session.backlog or now < self._batch_until)
        return not will_be_sent or self.outbox.size >= BATCH_BYTES

    def request(
        self,
        topic: str,
        payload: bytes,
        priority: bool,
        timeout: float,
        now: float,
        store: bool = True,
        properties: Properties = None,
    ) -> Request:
        request = super().request(topic, payload, priority, timeout, now, store, properties)
        self._save()
        return request

    def handler_raised(self, queue: HandlerQueue, message: Message, error: BaseException) -> None:
        if queue.is_callback:
            return super().handler_raised(queue, message, error)
        self._raised[queue] = error

    def handler_canceled(self, queue: HandlerQueue, message: Message) -> None:
        queue.ended = True
        if not queue.is_callback:
            self.inbox.keep(queue, message)

    def finish(self, queue: HandlerQueue, message: Message, result: object, now: float) -> bool:
        """The response and the deletion are one commit, which comes before the next message."""
        if queue.is_callback:
            return super().finish(queue, message, result, now)
        error = self._raised.pop(queue, None)
        if error is not None and self._is_retried(queue, message, error):
            self.inbox.retry(queue, message, now)
            return False
        self.inbox.handled(queue, message)
        has_responded = super().finish(queue, message, result, now)
        with self._closing_on_store_error():
            if has_responded:
                self._store.spool(self.outbox)
            self._store.commit()
        self._close_store_if_unused()
        return has_responded

    def next_deadline(self) -> float:
        return min(super().next_deadline(), self.inbox.next_retry)

    def tick(self, now: float) -> None:
        super().tick(now)
        self.inbox.end_backoffs(now)
        if not (self.inbox.is_full and self.inbox.is_idle):
            self._blocked_since = None
        elif self._blocked_since is None:
            self._blocked_since = now
        elif now > self._blocked_since + wire.CLIENT_REPLY_SECONDS:
            self._blocked_since = math.inf  # log it only once
            names = ", ".join(repr(name[:80]) for name in self.inbox.unclaimed[:3])
            why = f"an earlier run's messages fill the inbox: subscribe to {names}, or unsubscribe"
            self.log.error(f"nothing more is delivered, for {why}")

    def _is_retried(self, queue: HandlerQueue, message: Message, error: BaseException) -> bool:
        """If not, it is reported to its requester, kept for the next run, or kept as failed."""
        inbox, replies = self.inbox, self._error_replies
        is_deliberate = ErrorReplies.is_deliberate(error)
        is_awaited = message._packet.response_destination is not None and message.is_request
        is_reported = is_awaited and (
            is_deliberate or (replies is not None and replies.is_confirmed)
        )
        is_last = is_deliberate or queue.ended or inbox.attempts(queue) >= self._most_attempts
        why = traceback.format_exception_only(error)[-1].strip()
        if not inbox.is_delivering and not is_last:
            inbox.keep(queue, message)
        elif is_reported or (message.canceled and inbox.is_delivering):
            pass
        elif is_last:
            inbox.give_up(queue, message, why)
        else:
            if inbox.attempts(queue) == 1:
                self.log.error(f"the handler of {queue.topic_filter!r} will be tried again: {why}")
            return True
        super().handler_raised(queue, message, error)
        return False

    def _cannot_respond(self, queue: HandlerQueue, message: Message, error: Exception) -> None:
        super()._cannot_respond(queue, message, error)
        self.inbox.give_up(queue, message, f"cannot respond: {error}")

    def _encode(self, packet: wire.Publish) -> bytes:
        if self._limits:
            self._limits.check_topic(packet.topic or "")
        return super()._encode(packet)

    def _add_draft(self, frame: bytes, now: float) -> None:
        try:
            self._store.add_draft(frame, self.outbox)
        except StoreError as error:
            self.close(Disconnected(str(error)))
            raise self.why_unusable() from None

    def _on_open(self) -> None:
        super()._on_open()
        self.inbox.load_messages()

    def _on_connected(self) -> None:
        self._replay_due()

    def _replay_due(self) -> None:
        failures = self._store.failures
        with self._closing_on_store_error():
            for row, topic_filter, packet in failures.due():
                if topic_filter is not None:
                    self.inbox.replay(topic_filter, packet)
                else:
                    try:
                        self.outbox.add_message(self._encode(packet), 0)
                    except (InvalidPayload, InvalidTopic) as error:
                        self.log.error(f"the failed message {row} cannot be replayed: {error}")
                        failures.fail_again(row, str(error))
                        continue
                failures.remove(row)
            self._store.spool(self.outbox)
            self._store.commit()

    def _save(self) -> None:
        with self._closing_on_store_error():
            self._store.spool(self.outbox)
            self._store.commit()
        self.check_usable()

    def _commit(self) -> None:
        with self._closing_on_store_error():
            self._store.commit()

    def _open(self) -> ClientStore:
        try:
            store = open_store(self.options)
            if store.warning:
                self.log.error(store.warning)
            return ClientStore(store, self.options.wire_format)
        except StoreError as error:
            raise TBusError(str(error)) from None

    def _ensure_open(self) -> None:
        if not self._is_store_open:
            self._store = self.inbox.store = self._open()
            self._is_store_open = True

    @contextlib.contextmanager
    def _with_store(self) -> Iterator[None]:
        """For a call that needs the store and no connection."""
        self._ensure_open()
        try:
            self._store.commit()
            yield
            self._store.commit()
        except StoreError as error:
            raise TBusError(str(error)) from None
        finally:
            self._close_store_if_unused()

    def _close_store_if_unused(self) -> None:
        """A running handler's end has yet to be recorded. A store in memory is never closed."""
        if self.state is State.CLOSED and self._is_store_open and not self.inbox.running:
            with contextlib.suppress(StoreError):  # it has been reported
                self._store.commit()
                if not self._store.db.is_on_disk:
                    return
            self._store.db.close()
            self._is_store_open = False
