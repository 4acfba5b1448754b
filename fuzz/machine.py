"""The Hypothesis state machine that writes scripts.

It touches no socket. So a seed always gives the same scripts, whatever the broker does and
however long it takes, and a deadline never interrupts Hypothesis inside a step.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any, ClassVar

from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tbus.codec import wire
from tbus.spec import Dialect

from .choices import (
    BAD_FILTERS,
    CLIENTS,
    CONTENT,
    ID_STYLES,
    KIND,
    NEIGHBOURS,
    NEWEST,
    NUMBER,
    PACKET_ID,
    PACKET_IDS,
    TRAVEL,
    VOCABULARIES,
    damage_in,
)
from .script import (
    EVERYTHING,
    GENTLE_BURST,
    Life,
    Message,
    Op,
    Script,
    Step,
)

_SCRIPTS_A_BATCH = 12
_RULES_A_SCRIPT = 30


class Conversation(RuleBasedStateMachine):
    """Knows just enough of the broker's state to choose steps that are likely to apply."""

    finished: ClassVar[list[Script]]
    disruptive: ClassVar[bool]
    dialect: ClassVar[Dialect]

    def __init__(self) -> None:
        super().__init__()
        self.script = Script()
        self.steps: list[Step] = []
        self.online: list[str] = []
        self.away: list[str] = []
        self.departed: set[str] = set()
        self.held: list[tuple[str, str]] = []
        self.requests = self.forwarded = 0

    def teardown(self) -> None:
        if self.steps:
            # Whatever is left in the store must be right too.
            for who in [each for each in self.away if each in self.departed]:
                self.arrive(who)
            self.add(Op.CONNECT, who="z")
            self.add(Op.SUBSCRIBE, who="z", name="#")
            self.finished.append(replace(self.script, steps=tuple(self.steps)))

    def add(self, op: Op, **values: Any) -> None:
        self.steps.append(Step(op=op, **values))

    def someone(self, number: int) -> str:
        return self.online[number % len(self.online)]

    def has_neighbour(self) -> bool:
        return any(each in self.online for each in NEIGHBOURS)

    @initialize(
        vocabulary=st.sampled_from(VOCABULARIES),
        ids=st.sampled_from(ID_STYLES),
        setting=NUMBER,
    )
    def begin(self, vocabulary: tuple[tuple[str, ...], ...], ids: str, setting: int) -> None:
        self.topics = vocabulary[0]
        self.filters = [*vocabulary[0], *vocabulary[1]]
        self.script = Script(ids=ids, dollar=setting % 9 == 8)
        self.is_hostile = setting % 7 in (5, 6)
        neighbours = NEIGHBOURS[: (0, 2, 0, 1, 2)[setting % 5]] if self.disruptive else ()
        self.has_limit = self.disruptive and setting % 4 == 3
        self.away = [*CLIENTS, *neighbours]
        if self.disruptive and setting % 8 == 2:
            self.filters.append(EVERYTHING)
        for who in (*CLIENTS[:3], *neighbours[: 1 + setting % 2]):
            self.arrive(who)
        if self.has_limit:
            self.add(Op.LIMIT, number=(1, 2, 2, 0, 1, 2, 3)[setting % 7])

    def arrive(self, who: str, **values: Any) -> None:
        self.add(Op.CONNECT, who=who, **values)
        self.away.remove(who)
        self.online.append(who)

    def depart(self, who: str) -> None:
        self.online.remove(who)
        self.away.append(who)
        self.departed.add(who)
        self.held = [each for each in self.held if each[0] != who]

    @precondition(lambda self: self.away)
    @rule(pick=NUMBER, travel=TRAVEL)
    def connect(self, pick: int, travel: dict[str, Any]) -> None:
        # The latest to leave is the likeliest to have something waiting.
        who = self.away[-1 if pick % 2 else pick // 2 % len(self.away)]
        self.arrive(who, clean_start=pick % 3 == 2, number=pick % 5, cuts=travel.get("cuts", ()))

    @precondition(lambda self: len(self.online) > 3)
    @rule(pick=NUMBER, how=st.sampled_from(["", "close", "reset"]))
    def leave(self, pick: int, how: str) -> None:
        self.add(Op.LEAVE, who=self.someone(pick), how=how)
        self.depart(self.someone(pick))

    @precondition(lambda self: len(self.online) > 2)
    @rule(pick=NUMBER, how=st.sampled_from(["", "close", "reset"]), then=NUMBER)
    def step_out(self, pick: int, how: str, then: int) -> None:
        """Leave, let the others answer, and return."""
        who = self.someone(pick)
        self.add(Op.LEAVE, who=who, how=how)
        self.depart(who)
        for each in range(min(self.requests, 2)):
            self.add(Op.RESPOND, number=then + each, messages=(Message(),))
        self.arrive(who, clean_start=then % 3 == 2)

    @rule(pick=NUMBER, which=NUMBER, number=PACKET_ID, travel=TRAVEL)
    def subscribe(self, pick: int, which: int, number: int, travel: dict[str, Any]) -> None:
        who, name = self.someone(pick), self.filters[which % len(self.filters)]
        self.add(Op.SUBSCRIBE, who=who, name=name, number=number, **travel)
        self.held.append((who, name))

    @rule(pick=NUMBER, which=NUMBER)
    def subscribe_briefly(self, pick: int, which: int) -> None:
        """Collects what is stored, and leaves the topic free to be stored again."""
        who, name = self.someone(pick), self.filters[which % len(self.filters)]
        if (who, name) not in self.held:
            self.add(Op.SUBSCRIBE, who=who, name=name)
            self.add(Op.UNSUBSCRIBE, who=who, name=name)

    @rule(pick=NUMBER, which=NUMBER, number=PACKET_ID)
    def unsubscribe(self, pick: int, which: int, number: int) -> None:
        who, name = self.someone(pick), self.filters[which % len(self.filters)]
        if self.held and which % 7 < 5:
            who, name = self.held.pop(pick % len(self.held))
        self.add(Op.UNSUBSCRIBE, who=who, name=name, number=number)

    def message(self, which: int, *choices: dict[str, Any]) -> Message:
        values = {name: value for choice in choices for name, value in choice.items()}
        message = Message(topic=self.topics[which % len(self.topics)], **values)
        self.requests += message.request
        self.forwarded += message.life is Life.LONG and self.has_neighbour()
        return message

    @rule(pick=NUMBER, which=NUMBER, kind=KIND, content=CONTENT, travel=TRAVEL)
    def publish(
        self,
        pick: int,
        which: int,
        kind: dict[str, Any],
        content: dict[str, Any],
        travel: dict[str, Any],
    ) -> None:
        message = self.message(which, kind, content)
        self.add(Op.PUBLISH, who=self.someone(pick), messages=(message,), **travel)

    @rule(pick=NUMBER, which=NUMBER, number=PACKET_ID, content=CONTENT, travel=TRAVEL)
    def request(
        self, pick: int, which: int, number: int, content: dict[str, Any], travel: dict[str, Any]
    ) -> None:
        life = Life.NONE if pick % 7 == 6 else Life.LONG
        kind = {"request": True, "packet_id": number, "priority": which % 5 == 4, "life": life}
        message = self.message(which, kind, content)
        self.add(Op.PUBLISH, who=self.someone(pick), messages=(message,), **travel)

    @rule(pick=NUMBER, parts=st.lists(st.tuples(NUMBER, KIND), min_size=2, max_size=4))
    def publish_several(self, pick: int, parts: list[tuple[int, dict[str, Any]]]) -> None:
        messages = tuple(
            self.message(
                which, kind, {"request": which % 7 > 4, "packet_id": PACKET_IDS[which % 10]}
            )
            for which, kind in parts
        )
        cuts = (1,) if pick % 5 == 4 else ()
        bulk = pick % 7 < 3
        self.add(Op.PUBLISH, who=self.someone(pick), messages=messages, bulk=bulk, cuts=cuts)

    @rule(pick=NUMBER, which=NUMBER, kind=KIND, ending=st.integers(0, 7))
    def call(self, pick: int, which: int, kind: dict[str, Any], ending: int) -> None:
        """A request with its responders, which single steps seldom bring together."""
        requester, topic = self.someone(pick), self.topics[which % len(self.topics)]
        responders = [each for each in self.online if each != requester and each in CLIENTS]
        if self.has_neighbour() and ending < 4 and which % 5 < 3:
            requester = max(self.online)  # the last neighbour
        for who in responders[: 1 + which % 2]:
            self.add(Op.SUBSCRIBE, who=who, name=topic)
        values = {"request": True, "life": Life.LONG, "packet_id": PACKET_IDS[pick % 10]}
        request = self.message(which, kind, values)
        self.add(Op.PUBLISH, who=requester, messages=(request,))
        if ending >= 4:
            self.add(Op.LEAVE, who=requester, how=("", "close", "reset")[which % 3])
            self.depart(requester)
        self.add(Op.CANCEL if ending in (1, 2) else Op.RESPOND, number=NEWEST, bulk=ending == 3)
        if ending == 2:
            self.add(Op.PUBLISH, who=requester, messages=(request,))
        for who in responders[: 1 + which % 2]:
            self.add(Op.UNSUBSCRIBE, who=who, name=topic)
        if ending >= 4:
            self.add(Op.PUBLISH, who=self.someone(0), messages=(self.message(which, kind),))
            self.add(Op.CONNECT, who=self.someone(1) if ending == 5 else "d", clean_start=True)
            self.arrive(requester, clean_start=ending == 7)

    @rule(pick=NUMBER, kinds=st.lists(KIND, min_size=2, max_size=3), then=NUMBER)
    def pile_up(self, pick: int, kinds: list[dict[str, Any]], then: int) -> None:
        """Stored items that are alike, of which one is then taken away."""
        for place, kind in enumerate(kinds):
            message = self.message(0, kind, {"life": Life.LONG, "request": bool(then >> place & 1)})
            message = replace(message, topic="unheard")
            self.add(Op.PUBLISH, who=self.someone(pick + place), messages=(message,))
        self.add(Op.ACKNOWLEDGE if self.has_neighbour() and pick % 3 else Op.CANCEL, number=then)
        self.add(Op.SUBSCRIBE, who=self.someone(pick + 3), name="unheard")
        self.add(Op.UNSUBSCRIBE, who=self.someone(pick + 3), name="unheard")

    @precondition(lambda self: self.requests)
    @rule(which=NUMBER, content=CONTENT, travel=TRAVEL)
    def respond(self, which: int, content: dict[str, Any], travel: dict[str, Any]) -> None:
        self.add(Op.RESPOND, number=which, messages=(Message(**content),), **travel)

    @precondition(lambda self: self.requests)
    @rule(which=NUMBER, travel=TRAVEL)
    def cancel(self, which: int, travel: dict[str, Any]) -> None:
        self.add(Op.CANCEL, number=which, **travel)

    @precondition(lambda self: self.forwarded)
    @rule(which=NUMBER, travel=TRAVEL)
    def acknowledge(self, which: int, travel: dict[str, Any]) -> None:
        self.add(Op.ACKNOWLEDGE, number=which, **travel)

    @precondition(lambda self: self.has_limit)
    @rule(limit=st.sampled_from([0, 1, 2, 2, 3, 3, 10]))
    def limit(self, limit: int) -> None:
        self.add(Op.LIMIT, number=limit)

    @rule(pick=NUMBER, which=NUMBER, oddity=st.integers(0, 23))
    def something_rare(self, pick: int, which: int, oddity: int) -> None:
        who, name = self.someone(pick), self.filters[which % len(self.filters)]
        heard = [each for _, each in self.held if each in self.topics] or self.topics
        message = Message(topic=heard[which % len(heard)], priority=which % 3 == 2)
        burst = wire.GUARANTEED_BURST if self.disruptive and pick % 7 > 3 else GENTLE_BURST
        largest = (2097152, wire.GUARANTEED_PACKET_BYTES - 5)[which % 2]
        if oddity < 3:
            self.add(Op.PING, who=who)
        elif oddity < 6:
            for _ in range(2):
                self.add(Op.PUBLISH, who=who, messages=(replace(message, payload="same"),))
        elif oddity < 10:
            self.add(Op.CONNECT, who=who, clean_start=bool(which % 2))
        elif oddity < 15:
            self.add(Op.SUBSCRIBE, who=who, name=BAD_FILTERS[which % len(BAD_FILTERS)])
        elif oddity < 17:
            self.add(Op.SUBSCRIBE, who=who, name=name, repeat=20)
            self.held.append((who, name))
        elif oddity < 20:
            repeat = 20 if which % 5 < 3 else burst
            self.add(Op.PUBLISH, who=who, messages=(message,), repeat=repeat, bulk=bool(pick % 2))
        elif oddity == 20:
            self.add(Op.CROWD, name=message.topic, repeat=10)
            self.add(Op.PUBLISH, who=who, messages=(message,))
            self.add(Op.CROWD, repeat=0)
        elif self.disruptive and oddity == 21 and pick % 3 == 0:
            self.add(Op.PUBLISH, who=who, messages=(replace(message, length=largest),))
        elif self.disruptive:
            self.add(Op.PUBLISH, who=who, messages=(replace(message, life=Life.LONGEST),))

    @precondition(lambda self: self.is_hostile)
    @rule(how=st.sampled_from(["publish", "subscribe", "ping", "a/#", "a/#/b", "a#"]), which=NUMBER)
    def misbehave(self, how: str, which: int) -> None:
        if wire.WILDCARD in how:
            self.add(Op.WILD_TOPIC, name=how, bulk=which % 3 == 2)
        else:
            self.add(Op.TOO_EARLY, how=how)

    @precondition(lambda self: self.is_hostile)
    @rule(data=st.data())
    def damage(self, data: st.DataObject) -> None:
        for is_first in (False, False, True):
            damaged = data.draw(damage_in(self.dialect, is_first))
            how = "instead-of-connect" if is_first else ""
            self.add(Op.DAMAGE, name=damaged.kind, data=damaged.data.hex(), how=how)


def scripts(first_seed: int, dialect: Dialect, *, disruptive: bool) -> Iterator[Script]:
    """Scripts without end, made in short seeded batches."""
    finished: list[Script] = []
    options = {"finished": finished, "disruptive": disruptive, "dialect": dialect}
    machine = type("Conversation", (Conversation,), options)
    batch_settings = settings(
        max_examples=_SCRIPTS_A_BATCH,
        stateful_step_count=_RULES_A_SCRIPT,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    for batch in count():
        seeded = seed(f"{first_seed}/{batch}")(machine)
        run_state_machine_as_test(seeded, settings=batch_settings)
        yield from finished[1:]  # the first of a batch is always the same, simplest one
        finished.clear()
