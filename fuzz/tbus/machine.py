"""The Hypothesis state machine that writes conversations.

It uses no socket, so a seed always gives the same scripts, whatever the broker does and however
long that takes. Hypothesis picks the rules and the damage. The other details come from a random
generator that it seeds, because a Hypothesis draw for each would take longer than playing the step.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
)

from tbus.codec import wire
from tbus.conformance.suites.tbus.harness import values

from ..engine.batches import in_batches
from .choices import BAD_FILTERS, CLIENTS, NEIGHBOURS, NEWEST, Feature, Scope, Setting, damage_in
from .script import EVERYTHING, GENTLE_BURST, Life, Message, Op, Script, Step

_RULES_A_SCRIPT = 24
_RULES_WITH_TIMERS = 5


def _with(*features: Feature) -> Callable[[Any], Any]:
    return precondition(lambda self: self.setting.features.issuperset(features))


class Conversation(RuleBasedStateMachine):
    """It tracks just enough of the broker's state to choose steps that are likely to apply."""

    def __init__(self, scope: Scope, batch_seed: str, finished: list[Script]) -> None:
        super().__init__()
        self.scope, self.batch_seed, self.finished = scope, batch_seed, finished
        self.steps: list[Step] = []
        self.online: list[str] = []
        self.away: list[str] = []
        self.departed: set[str] = set()
        self.held: list[tuple[str, str]] = []
        self.requests = self.forwarded = 0
        self.rng = Random(0)
        self.setting = Setting(self.rng, self.scope)

    @initialize(number=st.integers(0, 1 << 32))
    def begin(self, number: int) -> None:
        self.rng = rng = Random(f"{self.batch_seed}/{number}")
        self.setting = setting = Setting(rng, self.scope)
        neighbours = NEIGHBOURS[: rng.randint(1, 2) * setting.has(Feature.MESH)]
        self.away = [*CLIENTS, *neighbours]
        if self.scope.disruptive and not self.scope.has_timers and rng.random() < 0.12:
            setting.filters.append(EVERYTHING)
        for who in (*CLIENTS[:3], *neighbours[: rng.randint(1, 2)]):
            self.arrive(who)
        if setting.has(Feature.LIMIT):
            self.add(Op.LIMIT, number=rng.choice((1, 2, 2, 0, 1, 2, 3)))

    def teardown(self) -> None:
        if self.steps:
            # Whatever is left in the store must be right too.
            self.pause(1)
            for who in [each for each in self.away if each in self.departed]:
                self.arrive(who)
            self.add(Op.CONNECT, who="z")
            self.add(Op.SUBSCRIBE, who="z", name="#")
            setting, dollar = self.setting, self.rng.random() < 0.1
            script = Script(ids=setting.ids, words=setting.id_words, dollar=dollar)
            self.finished.append(replace(script, steps=tuple(self.steps)))

    # What the rules are made of

    def add(self, op: Op, **values: Any) -> None:
        self.steps.append(Step(op=op, **values))

    def someone(self) -> str:
        return self.rng.choice(self.online)

    def some_filter(self) -> str:
        return self.rng.choice(self.setting.filters)

    def some_id(self) -> int:
        return self.rng.choice(self.setting.packet_ids)

    def candidate(self) -> int:
        return self.rng.randint(0, NEWEST)

    def has_neighbour(self) -> bool:
        return any(each in self.online for each in NEIGHBOURS)

    def arrive(self, who: str, **more: Any) -> None:
        seconds = self.rng.choice(values.KEEP_ALIVES) * (self.rng.random() < 0.5)
        self.add(Op.CONNECT, who=who, seconds=seconds, **more)
        self.away.remove(who)
        self.online.append(who)

    def depart(self, who: str) -> None:
        self.add(Op.LEAVE, who=who, how=self.rng.choice(self.setting.endings))
        self.online.remove(who)
        self.away.append(who)
        self.departed.add(who)
        self.held = [each for each in self.held if each[0] != who]

    def send(self, who: str, *messages: Message) -> None:
        self.requests += sum(each.request for each in messages)
        self.forwarded += self.has_neighbour() and any(it.life is Life.LONG for it in messages)
        self.add(Op.PUBLISH, who=who, messages=messages, **self.setting.framing())

    def answer(self, number: int) -> None:
        response = Message(**self.setting.content())
        self.add(Op.RESPOND, number=number, messages=(response,), **self.setting.framing())

    def pause(self, chance: float = 0.5) -> None:
        if self.scope.has_timers and self.rng.random() < chance:
            self.add(Op.WAIT, how=self.rng.choice(("before", "after", "after")))

    # The rules

    @precondition(lambda self: self.away)
    @rule()
    def connect(self) -> None:
        # The latest to leave is the likeliest to have something waiting.
        who = self.rng.choice([*self.away, self.away[-1]])
        cuts = self.setting.framing().get("cuts", ())
        self.arrive(who, clean_start=self.rng.random() < 0.35, cuts=cuts)

    @_with(Feature.ENDINGS)
    @rule()
    def leave(self) -> None:
        if len(self.online) > 2:
            self.depart(self.someone())

    @_with(Feature.ENDINGS)
    @rule()
    def step_out(self) -> None:
        """Leave, let the others answer, and return."""
        self.depart(who := self.someone())
        for _ in range(min(self.requests, 2)):
            self.answer(self.candidate())
        self.pause()
        self.arrive(who, clean_start=self.rng.random() < 0.35)

    @rule()
    def subscribe(self) -> None:
        who, name = self.someone(), self.some_filter()
        self.add(Op.SUBSCRIBE, who=who, name=name, number=self.some_id(), **self.setting.framing())
        self.held.append((who, name))
        self.send(self.someone(), self.setting.message())

    @_with(Feature.STORAGE)
    @rule()
    def subscribe_briefly(self) -> None:
        """Collects what is stored, and leaves the topic free to be stored again."""
        self.send(self.someone(), self.setting.message())
        self.pause()
        who, name = self.someone(), self.some_filter()
        if (who, name) not in self.held:
            self.add(Op.SUBSCRIBE, who=who, name=name)
            self.add(Op.UNSUBSCRIBE, who=who, name=name)

    @_with(Feature.UNSUBSCRIBING)
    @rule()
    def unsubscribe(self) -> None:
        who, name = self.someone(), self.some_filter()
        if self.held and self.rng.random() < 0.7:
            who, name = self.held.pop(self.rng.randrange(len(self.held)))
        self.add(Op.UNSUBSCRIBE, who=who, name=name, number=self.some_id())
        self.send(self.someone(), self.setting.message())

    @rule()
    def publish(self) -> None:
        messages = (self.setting.message() for _ in range(self.rng.choice((1, 1, 2, 3, 4))))
        self.send(self.someone(), *messages)

    @_with(Feature.REQUESTS)
    @rule()
    def call(self) -> None:
        """A request from start to end, as single random steps would seldom make one."""
        rng, setting, requester = self.rng, self.setting, self.someone()
        request = setting.message(request=True, life=Life.LONG)
        others = [each for each in self.online if each != requester and each in CLIENTS]
        responders, is_stored_first = (
            others[: rng.randint(1, 2)],
            setting.has(Feature.STORAGE, 0.4),
        )
        if is_stored_first:
            self.send(requester, request)
            self.pause(0.3)
        for who in responders:
            self.add(Op.SUBSCRIBE, who=who, name=request.topic)
        if not is_stored_first:
            self.send(requester, request)
        if rng.random() < 0.35:  # its PacketId is used again
            self.add(rng.choice((Op.CANCEL, Op.RESPOND)), number=NEWEST, **setting.framing())
            self.send(requester, replace(request, timeout=0))
            if self.scope.has_timers:
                self.add(Op.WAIT, seconds=min(4, request.timeout + 1))
        is_away = requester in CLIENTS and setting.has(Feature.ENDINGS, 0.7)
        if is_away:
            self.depart(requester)
        self.pause(0.3)
        if is_away or rng.random() < 0.6:
            self.answer(NEWEST)
        else:
            self.add(Op.CANCEL, number=NEWEST, **setting.framing())
        for who in responders:
            self.add(Op.UNSUBSCRIBE, who=who, name=request.topic)
        if is_away:
            self.send(self.someone(), setting.message())
            self.add(Op.CONNECT, who=rng.choice((self.someone(), "e")), clean_start=True)
            self.pause()
            self.arrive(requester, clean_start=rng.random() < 0.25)

    @_with(Feature.STORAGE)
    @rule()
    def pile_up(self) -> None:
        """Stored items that are alike, of which one is then taken away."""
        for _ in range(self.rng.randint(2, 3)):
            self.send(self.someone(), self.setting.message(topic="unheard", life=Life.LONG))
        is_acknowledged = self.has_neighbour() and self.rng.random() < 0.7
        self.add(Op.ACKNOWLEDGE if is_acknowledged else Op.CANCEL, number=self.candidate())
        self.pause()
        self.add(Op.SUBSCRIBE, who=(who := self.someone()), name="unheard")
        self.add(Op.UNSUBSCRIBE, who=who, name="unheard")

    @precondition(lambda self: self.requests)
    @rule()
    def respond_or_cancel(self) -> None:
        self.pause(0.3)
        if self.rng.random() < 0.5:
            self.answer(self.candidate())
        else:
            self.add(Op.CANCEL, number=self.candidate(), **self.setting.framing())

    @precondition(lambda self: self.forwarded)
    @rule()
    def acknowledge(self) -> None:
        self.add(Op.ACKNOWLEDGE, number=self.candidate(), **self.setting.framing())

    @_with(Feature.LIMIT)
    @rule()
    def limit(self) -> None:
        self.add(Op.LIMIT, number=self.rng.choice((0, 1, 2, 2, 3, 3, 10)))

    @_with(Feature.RARE_STEPS)
    @rule()
    def something_rare(self) -> None:
        rng, who, name = self.rng, self.someone(), self.some_filter()
        heard = [each for _, each in self.held if each in self.setting.topics]
        topic = rng.choice(heard or self.setting.topics)
        message, choice = Message(topic=topic, priority=rng.random() < 0.3), rng.randrange(23)
        if choice < 3:
            self.add(Op.PING, who=who, **self.setting.framing())
        elif choice < 6:
            for _ in range(2):
                self.send(who, replace(message, payload="same"))
        elif choice < 10:
            self.add(Op.CONNECT, who=who, clean_start=rng.random() < 0.5)
        elif choice < 15:
            self.add(Op.SUBSCRIBE, who=who, name=rng.choice(BAD_FILTERS))
        elif choice < 17:
            self.add(Op.SUBSCRIBE, who=who, name=name, repeat=20)
            self.held.append((who, name))
        elif choice < 20:
            repeat = rng.choice((20, 20, 20, 70, GENTLE_BURST))
            self.add(Op.PUBLISH, who=who, messages=(message,), repeat=repeat, bulk=choice == 17)
        elif choice == 20:
            self.add(Op.CROWD, name=topic, repeat=10)
            self.send(who, message)
            self.add(Op.CROWD, repeat=0)
        elif self.scope.disruptive and choice == 21:
            length = rng.choice((*values.LARGE_SIZES, wire.GUARANTEED_PACKET_BYTES - 5))
            self.add(Op.PUBLISH, who=who, messages=(replace(message, length=length),))

    @_with(Feature.BAD_TRAFFIC)
    @rule()
    def misbehave(self) -> None:
        how = self.rng.choice(("publish", "subscribe", "ping", "a/#", "a/#/b", "a#"))
        if wire.WILDCARD in how:
            self.add(Op.WILD_TOPIC, name=how, bulk=self.rng.random() < 0.3)
        else:
            self.add(Op.TOO_EARLY, how=how)

    @_with(Feature.BAD_TRAFFIC)
    @rule(data=st.data())
    def damage(self, data: st.DataObject) -> None:
        for is_first in (False, False, True):
            damaged = data.draw(damage_in(self.scope.dialect, is_first))
            how = "instead-of-connect" if is_first else ""
            self.add(Op.DAMAGE, name=damaged.kind, data=damaged.data.hex(), how=how)


def scripts(first_seed: int, scope: Scope) -> Iterator[Script]:
    most_rules = _RULES_WITH_TIMERS if scope.has_timers else _RULES_A_SCRIPT
    return in_batches(partial(Conversation, scope), f"{first_seed}/{scope.has_timers}", most_rules)
