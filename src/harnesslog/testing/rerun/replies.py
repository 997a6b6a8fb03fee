"""Turns a recorded step into what a scripted model serves. No I/O."""

import re
from dataclasses import replace

from harnesslog.analysis.differences import Difference
from harnesslog.record import MAIN_ACTOR, Message, Run
from harnesslog.testing.rerun.adapter import Adapter, Ask
from harnesslog.testing.rerun.pair import Pair
from harnesslog.testing.rerun.steps import Step, asked_for, tokens_of
from harnesslog.testing.script import Block, HttpError, Reply, Request, Thinking, Tokens

_AROUND_A_NAME = re.compile(
    r"\A.*(?:/|[a-z]\.(?=[a-z]))|[-@]\d{4}-?\d\d-?\d\d|-v\d+(?::\d+)?\Z|-latest\Z|-0\Z|\[\w+\]\Z"
)
_UNFINISHED = "…"  # A fault breaks a reply inside its last block, so this filler goes there.


def reply(pair: Pair, step: Step, request: Request) -> Reply | HttpError:
    if step.error:
        return step.error
    run, call = pair.recorded, step.call
    pair.varying.rename(pair.adapter.ids_in(request, run, step.calls))
    blocks: list[Block] = []
    for part in step.parts:
        if isinstance(part, Message):
            text = pair.varying.now(part.content)
            blocks.append(Thinking(text) if part.kind == "reasoning" else text)
        elif not pair.adapter.is_nested(part):
            blocks += pair.adapter.blocks(part, pair.varying.now(asked_for(part)), request)
    if nested := [
        (each.name, pair.varying.now(asked_for(each))) for each in step.calls if pair.adapter.is_nested(each)
    ]:
        blocks.append(pair.adapter.code(nested))
    served = Reply(blocks, tokens_of(call) if call else _unattributed(pair), model=call.model if call else None)
    is_last = step is [each for each in pair.steps if each.actor == step.actor][-1]
    if step.is_cut:
        return replace(served, blocks=[*blocks, _UNFINISHED], fault="cut")
    if call and is_last and not (call.complete or step.calls) and was_cut_off(run, step.actor):
        return replace(served, blocks=[*blocks, *last_words(pair)] or [_UNFINISHED], fault="hang")
    reason = call and call.stop_reason
    if is_last and step.actor == MAIN_ACTOR and run.error:
        reason = run.error.type
    if reason in ("max_tokens", "max_output_tokens", "refusal"):
        return replace(served, stop_reason="refusal" if reason == "refusal" else "max_tokens")
    return served


def aside(adapter: Adapter, pair: Pair | None, ask: Ask, request: Request) -> Reply:
    """Answers the request of a compaction or a helper."""
    if pair is None:
        return adapter.aside(ask, request, None, 0, None)
    number = pair.asides[ask.purpose]
    pair.asides[ask.purpose] += 1
    own = [call for call in pair.recorded.model_calls if call.purpose == ask.purpose][number:]
    served = adapter.aside(ask, request, pair.recorded, number, tokens_of(own[0]) if own else _unattributed(pair, ask))
    return replace(served, blocks=pair.varying.now(list(served.blocks)))


def last_words(pair: Pair) -> list[Block]:
    """Returns what the model was saying when the run was cut off, which the program may wait for. Only once."""
    pair.asides["last words"] += 1
    begun = [each.content for each in pair.recorded.messages if each.abandoned and each.content]
    # A reply hangs halfway through its last block, so the text is doubled to get all of it through.
    return [pair.varying.now(text) * 2 for text in begun[-1:] if pair.asides["last words"] == 1]


def was_cut_off(run: Run, actor: str) -> bool:
    """Whether the actor's work was ended from outside, perhaps in the middle of a request."""
    if actor == MAIN_ACTOR:
        return run.status in ("cancelled", "lost") or (run.status == "stopped" and not run.error)
    return any(each.actor_id == actor and each.status not in ("completed", "failed") for each in run.actors)


def other_model(pair: Pair, step: Step, ask: Ask) -> str | None:
    """Describes the difference if the live request is for another model than the recorded one.

    Only families are compared, because a provider may answer under a longer or a shorter name than it was asked for.
    """
    recorded = step.call and step.call.purpose == "turn" and (step.call.requested_model or step.call.model)
    if not (recorded and ask.model) or _family(recorded) == _family(ask.model):
        return None
    was_rerouted = any(warning.type == "model_changed" for warning in pair.recorded.warnings)
    if was_rerouted or not pair.comparer.text(recorded, ask.model):
        return None
    return f"The set-up of {pair.name} differs from the recording's:\n{Difference('model', recorded, ask.model)}"


def _family(model: str) -> str:
    return _AROUND_A_NAME.sub("", model)


def _unattributed(pair: Pair, ask: Ask | None = None) -> Tokens | None:
    """Returns usage for a response that the record lacks.

    Each model has only one sum of those, so the first gets it.
    """
    calls = [call for call in pair.recorded.model_calls if call.purpose == "unattributed"]
    for call in sorted(calls, key=lambda call: bool(ask and call.model != ask.model)):
        if not pair.asides[call.model_call_id]:
            pair.asides[call.model_call_id] = 1
            return tokens_of(call)
    return None
