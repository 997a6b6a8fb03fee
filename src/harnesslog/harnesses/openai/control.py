"""Control's patches to the `openai` client. A request cannot be stopped once it is made, so the next is refused."""

from typing import Any

from harnesslog._threads import in_thread
from harnesslog.harnesses.openai import sdk
from harnesslog.harnesses.openai.tap import MODEL_CALLS
from harnesslog.harnesses.seams import Seam
from harnesslog.harnesses.steering import Control, Plan


def seams(control: Control) -> list[Seam]:
    def is_controlled(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        options = sdk.request_options(args, kwargs)
        return options.method.lower() == "post" and options.url.partition("?")[0] in MODEL_CALLS and control.applies()

    def admitted() -> Plan | None:
        if plan := control.plan():
            plan.admit(None, None)
        return plan

    def request(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (is_controlled(args, kwargs) and (plan := admitted())):
            return wrapped(*args, **kwargs)
        with plan.prompting(None, None, first=False):
            return wrapped(*args, **kwargs)

    async def async_request(wrapped: Any, client: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (is_controlled(args, kwargs) and (plan := await in_thread(admitted))):
            return await wrapped(*args, **kwargs)
        with plan.prompting(None, None, first=False):
            return await wrapped(*args, **kwargs)

    return sdk.request_seams(request, async_request)
