"""Shrinking that knows TBus's steps: fewer clients, shorter names and default values."""

from collections.abc import Iterator
from dataclasses import replace

from ..engine.shrinking import Shrinker
from .script import RUN, Message, Op, Option, Script, Step, defaults

_NAMES = {"who", "name", "topic", "data", "messages", "words", "options"}  # no simpler value


class StepShrinker(Shrinker[Script]):
    async def shrink_steps(self) -> None:
        for op in Op:  # most kinds of step have nothing to do with a given fault
            await self.try_steps(tuple(each for each in self.best.steps if each.op is not op))
        await super().shrink_steps()
        await self._merge_clients()
        await self._simplify()

    async def _merge_clients(self) -> None:
        for gone, other in _pairs_of_clients(self.best):
            renamed = (replace(s, who=other) if s.who == gone else s for s in self.best.steps)
            first = next((s for s in self.best.steps if s.who == gone), None)
            if first and first.op is Op.CONNECT:
                place = self.best.steps.index(first)
                await self.try_steps(tuple(s for n, s in enumerate(renamed) if n != place))

    async def _simplify(self) -> None:
        await self.try_script(replace(self.best, ids="plain"))
        await self.try_script(replace(self.best, dollar=False))
        await self.try_script(replace(self.best, words=()))
        await self.try_steps(tuple(map(_with_short_names, self.best.steps)))
        place = 0
        while place < len(self.best.steps):
            steps = self.best.steps
            for simpler in _simpler_steps(steps[place]):
                if await self.try_steps((*steps[:place], simpler, *steps[place + 1 :])):
                    break
            else:
                place += 1


def _pairs_of_clients(script: Script) -> list[tuple[str, str]]:
    """Each pair is a client, and another that could take over its steps."""
    names = sorted({step.who for step in script.steps})
    return [(b, a) for a in names for b in names if a != b and (a[0] == "n") == (b[0] == "n")]


def _with_short_names(step: Step) -> Step:
    def short(name: str) -> str:
        return RUN.sub(r"\1\2", name)

    messages = tuple(replace(each, topic=short(each.topic)) for each in step.messages)
    return replace(step, name=short(step.name), messages=messages)


def _simpler_steps(step: Step) -> Iterator[Step]:
    if step.is_workload:
        yield from _lighter_workloads(step)
        return
    for name, usual in defaults(step).items():
        if name not in _NAMES and getattr(step, name) != usual and not _is_essential(step, name):
            yield replace(step, **{name: usual})
    if step.repeat > 2:
        yield replace(step, repeat=step.repeat // 2)
    for place, message in enumerate(step.messages):
        before, after = step.messages[:place], step.messages[place + 1 :]
        if before or after:
            yield replace(step, messages=before + after)
        for simpler in _simpler_messages(message):
            yield replace(step, messages=(*before, simpler, *after))


def _lighter_workloads(step: Step) -> Iterator[Step]:
    """A workload that fails already ends at the failing round, so few counts are tried."""
    words, third = step.words, (len(step.words) + 2) // 3
    if len(words) > 1:  # the parts overlap, so that any two neighbours are together in one
        for start in range(0, len(words), third):
            if len(part := words[start : start + third + (len(words) > 2)]) < len(words):
                yield replace(step, words=part)
    if step.repeat > 1:
        yield replace(step, repeat=1)
    optional = [each for each in step.options if each is not Option.NEIGHBOUR]
    if len(optional) > 1:
        yield replace(step, options=tuple(it for it in step.options if it not in optional))
    for option in step.options:
        yield replace(step, options=tuple(each for each in step.options if each is not option))
    for name in ("name", "ending", "size", "number"):
        if getattr(step, name) != (usual := defaults(step)[name]):
            yield replace(step, **{name: usual})
    # Most limits are powers of two, so try the nearest one below, and one round more.
    just_past = (1 << (step.repeat - 2).bit_length() - 1) + 1 if step.repeat > 2 else 1
    for repeat in (just_past - 1, just_past):
        if 1 < repeat < step.repeat:
            yield replace(step, repeat=repeat)


def _is_essential(step: Step, name: str) -> bool:
    return name == "how" and step.op in (Op.TOO_EARLY, Op.DAMAGE)


def _simpler_messages(message: Message) -> Iterator[Message]:
    for name, usual in defaults(message).items():
        if name not in _NAMES and getattr(message, name) != usual:
            yield replace(message, **{name: usual})
