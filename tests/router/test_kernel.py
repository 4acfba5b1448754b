import asyncio
import json
import os
import tomllib

from tbus.router import journal
from tbus.router.loops import Repeats
from tbus.router.port import Message, Outcome, Rejected
from tbus.router.replay import replay
from tests.router.rig import HAND, Hand, event, in_loop, running, until
from tests.site.blocks import DOCS, blocks_of


@in_loop
async def test_the_source_is_acknowledged_after_every_destination(tmp_path):
    async with running(tmp_path, {}, [("a", ["b", "c"]), ("a", "b")]) as rig:
        rig["c"].is_held = True
        rig["c"].faults += [OSError("later"), OSError("later")]
        rig["a"].offer(event(1))
        await until(lambda: rig["b"].got)
        rig["c"].is_held = False
        await until(lambda: rig.retries() == 2)
        assert not rig["a"].outcomes and rig.link("c").fault == "later"
        await until(lambda: rig["a"].outcomes)
        assert rig["a"].outcomes == [Outcome.DELIVERED]
        assert rig["b"].ids == rig["c"].ids == ["1"] and rig.link("c").fault is None


@in_loop
async def test_dead_letters_are_synced_before_the_acknowledgement(tmp_path, monkeypatch):
    async with running(tmp_path, {}, [("a", ["b", "c"], {"exact": {"id": "1"}})]) as rig:
        acknowledged, sync = [], os.fsync
        monkeypatch.setattr(
            os, "fsync", lambda it: [sync(it), acknowledged.extend(rig["a"].outcomes)]
        )
        rig["b"].faults.append(Rejected("never"))
        rig["a"].offer(event(1))
        await until(lambda: rig["a"].outcomes)
        assert not acknowledged
        rig["a"].offer(event(2), b"\xff")
        await until(lambda: len(rig["a"].outcomes) == 3)
        assert rig["a"].outcomes == [Outcome.DEAD_LETTERED, Outcome.UNROUTED, Outcome.INVALID]
        rejected, invalid = rig.letters()
        known = {"version": 1, "from": "a", "to": "b", "reason": "rejected: never"}
        assert rejected == known | {"body": event(1).decode()}
        assert invalid["body_base64"] == "/w==" and rig["c"].ids == ["1"]
        assert rig.dead_letter_file.stat().st_mode & 0o777 == 0o600


@in_loop
async def test_while_no_dead_letter_can_be_written_the_source_keeps_the_message(tmp_path):
    async with running(tmp_path, {}) as rig:
        rig.dead_letter_file.mkdir()
        rig["a"].offer(b"junk")
        await until(lambda: rig.link("dead-letter").fault)
        assert not rig["a"].outcomes
        rig.dead_letter_file.rmdir()
        await until(lambda: rig["a"].outcomes)
        assert [each["body"] for each in rig.letters()] == ["junk"]


@in_loop
async def test_a_stuck_destination_stops_only_its_own_source(tmp_path):
    limits = {"max_pending": 5, "max_pending_bytes": 10_000}
    async with running(tmp_path, {}, [("a", "b"), ("big", "b"), ("c", "d")], limits=limits) as rig:
        rig["b"].is_held = True
        rig["a"].offer(*map(event, range(20)))
        rig["big"].offer(*(event(n, data="x" * 6000) for n in range(20, 30)))
        rig["c"].offer(*map(event, range(50)))
        await until(lambda: len(rig["c"].outcomes) == 50)
        assert rig["d"].ids == [str(n) for n in range(50)]
        assert (rig.link("a").pending, rig.link("big").pending) == (5, 2)
        rig["b"].is_held = False
        await until(lambda: len(rig["b"].got) == 30)


@in_loop
async def test_an_event_that_waits_too_long_is_a_dead_letter(tmp_path):
    async with running(tmp_path, {}, limits={"max_age": 0.05}) as rig:
        rig["b"].is_held = True
        rig["a"].offer(event(1))
        await until(lambda: rig["a"].outcomes)
        assert rig.letters()[0]["reason"].startswith("not confirmed within 0.05 s")


@in_loop
async def test_a_stop_leaves_pending_events_with_their_source_or_as_dead_letters(tmp_path):
    ports = {"plain": HAND | {"delivery": "best-effort"}}
    async with running(tmp_path, ports, [("a", "b"), ("plain", "b")]) as rig:
        rig["b"].is_held = True
        rig["a"].offer(event(1))
        rig["plain"].offer(event(2))
        await until(lambda: rig.link("b").waiting == 2)
    assert not rig["a"].outcomes
    assert [each["body"] for each in rig.letters()] == [event(2).decode()]


@in_loop
async def test_a_reload_keeps_the_events_that_are_on_their_way(tmp_path):
    async with running(tmp_path, {}, [("a", ["b", "gone"])]) as rig:
        source, gone = rig["a"], rig["gone"]
        gone.is_held = True
        rig.link("b").down("wrong address")
        source.offer(event(1))
        await until(lambda: rig.link("b").waiting)
        await rig.reload({"a": HAND, "b": {"url": "hand:right"}, "c": HAND}, [("a", ["b", "c"])])
        await rig.kernel.tick()
        source.offer(event(2))
        gone.is_held = False
        await until(lambda: len(source.outcomes) == 2)
        assert (rig["b"].ids, rig["c"].ids, gone.ids) == (["1", "2"], ["2"], ["1"])
        await rig.kernel.tick()
        assert rig["a"] is source and "gone" not in rig.kernel.destinations


@in_loop
async def test_a_loop_outside_the_file_ends_even_if_it_branches(tmp_path):
    async with running(tmp_path, {}, limits={"max_repeats": 4}) as rig:

        async def back_twice(sent):
            rig["a"].offer(sent.to_json(), sent.to_json())

        rig["b"].send = back_twice
        rig["a"].offer(event(1))
        await until(
            lambda: rig.letters() and not rig.link("a").pending and rig["a"].offered.empty()
        )
        assert rig.letters()[0]["reason"].startswith("a loop") and len(rig["a"].outcomes) < 40


@in_loop
async def test_a_loop_of_unwrapped_messages_ends(tmp_path):
    ports = {"a": HAND | {"wrap": {"type": "t", "source": "/s"}}, "b": HAND | {"unwrap": True}}
    async with running(tmp_path, ports) as rig:

        async def back(sent):
            rig["a"].offer(rig["b"].encode(sent))

        rig["b"].send = back
        rig["a"].offer(b"on")
        await until(lambda: Outcome.DEAD_LETTERED in rig["a"].outcomes)
        assert rig["a"].outcomes.count(Outcome.DELIVERED) == 16


@in_loop
async def test_another_dead_letter_port_has_the_file_behind_it(tmp_path):
    async with running(tmp_path, {"grave": HAND}, dead_letter="grave") as rig:
        rig["grave"].faults.append(Rejected("too large"))
        rig["a"].offer(b"large", b"junk")
        await until(lambda: len(rig["a"].outcomes) == 2)
        [letter] = rig["grave"].got
        assert json.loads(letter.data)["body"] == "junk"
        rig["b"].faults.append(Rejected("no"))
        rig["a"].offer(letter.to_json())
        await until(lambda: len(rig["a"].outcomes) == 3)
        assert [each["body"] for each in rig.letters()] == ["large", letter.to_json().decode()]


@in_loop
async def test_a_replay_removes_only_what_it_has_delivered(tmp_path, monkeypatch):
    headers = [(f"ce-{name}", value) for name, value in json.loads(event(2)).items()]
    async with running(tmp_path, {}, [("a", ["b", "c"])]) as rig:
        rig.dead_letter_file.write_bytes(b'{"torn')
        rig["b"].faults += [Rejected("no")] * 3
        rig["a"].offer(event(1), Message(b"\xff", "a/b", headers), event(3), b"junk")
        await until(lambda: len(rig["a"].outcomes) == 4)
    before, send = rig.dead_letter_file.read_bytes().splitlines(), Hand.send

    async def send_while_a_router_writes(self, sent):
        if sent.attributes["id"] == "3":
            await asyncio.to_thread(journal.append, rig.dead_letter_file, [b"later"])
            raise Rejected("still no")
        await send(self, sent)

    monkeypatch.setattr(Hand, "send", send_while_a_router_writes)
    sent, kept = await replay(rig.kernel.config, rig.dead_letter_file)
    assert (sent, kept.total(), kept["b: still no"]) == (2, 3, 1)
    assert (rig["b"].ids, rig["b"].got[1].data, len(rig["c"].got)) == (["1", "2"], b"\xff", 3)
    stay = [line for line in before if b"torn" in line or b"junk" in line or b'\\"3\\"' in line]
    assert rig.dead_letter_file.read_bytes().splitlines() == [*stay, b"later"]


@in_loop
async def test_a_replay_to_a_destination_that_is_down_changes_nothing(tmp_path):
    ports = {"b": {"url": "unix:nobody", "acknowledge": True}}
    async with running(tmp_path, ports, is_up=False, limits={"max_age": 0.05}) as rig:
        rig["a"].offer(event(1), event(2))
        await until(lambda: len(rig["a"].outcomes) == 2)
    before = rig.dead_letter_file.read_bytes()
    sent, kept = await replay(rig.kernel.config, rig.dead_letter_file)
    assert (sent, kept.total(), rig.dead_letter_file.read_bytes()) == (0, 2, before)


@in_loop
async def test_the_validator_tells_missing_events_from_duplicates(tmp_path):
    ports = {"numbers": {"url": "generator:", "count": 9}, "b": {"url": "validator:", "count": 12}}
    async with running(tmp_path, ports, [("a", "b"), ("numbers", "b")]) as rig:
        rig["a"].offer(event(9), event(12), event(13))
        await until(
            lambda: len(rig["a"].outcomes) == 3 and rig["numbers"].details()["generated"] == 9
        )
    assert rig["b"].details() == {"missing": 2, "duplicates": 1} and len(rig.letters()) == 1


@in_loop
async def test_the_manuals_port_plugs_in(tmp_path, monkeypatch, capsys):
    blocks = blocks_of(DOCS / "manual/route-ports.md")
    (tmp_path / "console_port.py").write_text(
        next(b.text for b in blocks if b.language == "python")
    )
    project = tomllib.loads(next(b.text for b in blocks if b.text.startswith("[project")))
    [(group, names)] = project["project"]["entry-points"].items()
    (package := tmp_path / "console_port-1.dist-info").mkdir()
    (package / "entry_points.txt").write_text(f"[{group}]\nconsole = {names['console']}\n")
    monkeypatch.syspath_prepend(tmp_path)
    async with running(tmp_path, {"b": {"url": "console:", "label": "seen"}}) as rig:
        rig["a"].offer(event(1))
        await until(lambda: rig["a"].outcomes)
    assert capsys.readouterr().out == f"seen {event(1).decode()}\n"


def test_an_event_that_is_repeated_now_and_then_is_no_loop():
    repeats = Repeats()
    for now in range(0, 36_000, 600):
        repeats.note(7, now)
        assert repeats.count(7, now) == 1
    for _ in range(20):
        repeats.note(7, 40_000)
    assert [repeats.count(7, 40_000 + later) for later in (0, 61, 122)] == [20, 20, 0]


@in_loop
async def test_a_frozen_destination_is_down_until_it_confirms(tmp_path, monkeypatch):
    monkeypatch.setattr("tbus.router.links._SILENT_SECONDS", 0)
    async with running(tmp_path, {}) as rig:
        await rig.kernel.tick()
        assert rig.link("b").fault is None
        rig["b"].is_held = True
        rig["a"].offer(event(1))
        await until(lambda: rig.link("b")._sending)
        await rig.kernel.tick()
        assert "confirmed nothing" in rig.link("b").fault
        rig["b"].is_held = False
        await rig.up()
