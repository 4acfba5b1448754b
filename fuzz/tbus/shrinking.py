"""Making a failing script as short and as plain as it can be, before a deadline."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from .script import RUN, Message, Op, Option, Script, Step, defaults

# Plays a script. If it fails in the same way, gives it back cut down to the steps that were played.
Retry = Callable[[Script], Awaitable[Script | None]]

_NAMES = {"who", "name", "topic", "data", "messages", "words", "options"}  # no plainer value


class Shrinker:
    """`best` is valid at every moment, so the caller can cancel `run` whenever it must."""

    def __init__(self, script: Script, retry: Retry) -> None:
        self.best = script
        self._retry = retry
        self._tried: set[Script] = set()

    async def run(self) -> None:
        before = None
        while before != self.best:
            before = self.best
            await self._drop_history()
            await self._drop_steps()
            await self._simplify()

    async def _try(self, candidate: Script) -> bool:
        if candidate == self.best or candidate in self._tried or not candidate.steps:
            return False
        self._tried.add(candidate)
        played = await self._retry(candidate)
        self.best = played or self.best
        return played is not None

    async def _try_steps(self, steps: tuple[Step, ...]) -> bool:
        return await self._try(replace(self.best, steps=steps))

    async def _drop_history(self) -> None:
        size = (len(self.best.before) + 1) // 2
        while size:
            start = 0
            while start < len(earlier := self.best.before):
                shorter = earlier[:start] + earlier[start + size :]
                start += size * (not await self._try(replace(self.best, before=shorter)))
            size //= 2

    async def _drop_steps(self) -> None:
        for op in Op:  # most kinds of step have nothing to do with a given fault
            await self._try_steps(tuple(each for each in self.best.steps if each.op is not op))
        size = max(1, len(self.best.steps) // 2)
        while size:
            end = len(self.best.steps)
            while end > 0:
                steps = self.best.steps
                await self._try_steps(steps[: max(0, end - size)] + steps[end:])
                end = min(end - size, len(self.best.steps))
            size = size // 2 if size > 3 else size - 1
        for gone, heir in _pairs_of_clients(self.best):
            renamed = (replace(s, who=heir) if s.who == gone else s for s in self.best.steps)
            first = next((s for s in self.best.steps if s.who == gone), None)
            if first and first.op is Op.CONNECT:
                place = self.best.steps.index(first)
                await self._try_steps(tuple(s for n, s in enumerate(renamed) if n != place))

    async def _simplify(self) -> None:
        await self._try(replace(self.best, ids="plain"))
        await self._try(replace(self.best, dollar=False))
        await self._try(replace(self.best, words=()))
        await self._try_steps(tuple(map(_with_short_names, self.best.steps)))
        place = 0
        while place < len(self.best.steps):
            steps = self.best.steps
            for plainer in _plainer_steps(steps[place]):
                if await self._try_steps((*steps[:place], plainer, *steps[place + 1 :])):
                    break
            else:
                place += 1


def _pairs_of_clients(script: Script) -> list[tuple[str, str]]:
    """Whose steps another might take over."""
    names = sorted({step.who for step in script.steps})
    return [(b, a) for a in names for b in names if a != b and (a[0] == "n") == (b[0] == "n")]


def _with_short_names(step: Step) -> Step:
    def short(name: str) -> str:
        return RUN.sub(r"\1\2", name)

    messages = tuple(replace(each, topic=short(each.topic)) for each in step.messages)
    return replace(step, name=short(step.name), messages=messages)


def _plainer_steps(step: Step) -> Iterator[Step]:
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
        for plainer in _plainer_messages(message):
            yield replace(step, messages=(*before, plainer, *after))


def _lighter_workloads(step: Step) -> Iterator[Step]:
    """A workload that fails is cut at its round already, so the count has little further to go."""
    words, third = step.words, (len(step.words) + 2) // 3
    if len(words) > 1:  # the parts overlap, so that no pair is always parted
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
    # Limits are powers of two, more often than not, and the first round too many is one more.
    just_past = (1 << (step.repeat - 2).bit_length() - 1) + 1 if step.repeat > 2 else 1
    for repeat in (just_past - 1, just_past):
        if 1 < repeat < step.repeat:
            yield replace(step, repeat=repeat)


def _is_essential(step: Step, name: str) -> bool:
    return name == "how" and step.op in (Op.TOO_EARLY, Op.DAMAGE)


def _plainer_messages(message: Message) -> Iterator[Message]:
    for name, usual in defaults(message).items():
        if name not in _NAMES and getattr(message, name) != usual:
            yield replace(message, **{name: usual})
