"""Ways to put a wrapper around other people's code, and to take it off again."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from wrapt import FunctionWrapper

Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]  # wrapt's: wrapped, instance, args, kwargs
Undo = Callable[[], object]

_CHAIN = "_harnesslog_chain"


def wrap_attribute(owner: Any, name: str, wrapper: Wrapper) -> Undo:
    """Replaces the attribute with a wrapped one. This is the usual way to patch."""
    original, enabled = inspect.getattr_static(owner, name), [True]
    # Another library may wrap ours later. Ours then stays in place, and `enabled` turns it off.
    wrapped = FunctionWrapper(original, wrapper, enabled=lambda: bool(enabled))
    setattr(owner, name, wrapped)

    def undo() -> None:
        enabled.clear()
        if inspect.getattr_static(owner, name) is wrapped:
            setattr(owner, name, original)

    return undo


def wrap_function(module: ModuleType, name: str, wrapper: Callable[..., Any]) -> Undo:
    """Wraps a module's function. The wrapper gets the original, and then the arguments.

    Unlike wrapt's proxy, the replacement can be pickled, as the target of a process has to be.
    """
    original = getattr(module, name)

    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    replacement.__module__, replacement.__name__, replacement.__qualname__ = module.__name__, name, name
    setattr(module, name, replacement)

    def undo() -> None:
        if getattr(module, name) is replacement:
            setattr(module, name, original)

    return undo


def original_function(owner: type, name: str) -> FunctionType | None:
    """The function that the class was written with, if it can be found and wrapped in place."""
    function = inspect.unwrap(inspect.getattr_static(owner, name), stop=_chain_of)
    is_own = type(function) is FunctionType and function.__globals__ is vars(sys.modules[owner.__module__])
    return function if is_own and function.__closure__ is None else None


def wrap_in_place(function: FunctionType, wrapper: Wrapper) -> Undo:
    """Changes the code of the function itself, which is a plain or an async method.

    Replacing the attribute is not enough beside other tracers. One that came first may have copied the function to a
    subclass or a client, which then never sees our attribute. One that is switched off later restores the function that
    it found, which would remove our wrapper.
    """
    chain = _chain_of(function) or _Chain(function)
    chain.wrappers += (wrapper,)

    def undo() -> None:
        chain.wrappers = tuple(each for each in chain.wrappers if each is not wrapper)
        if not chain.wrappers:
            function.__code__, function.__kwdefaults__ = chain.original.__code__, chain.original.__kwdefaults__
            vars(function).pop("__wrapped__", None)

    return undo


class _Chain:
    """Takes over a function's calls, and passes them through the wrappers, newest first, to a copy of the original."""

    def __init__(self, function: FunctionType) -> None:
        self.wrappers: tuple[Wrapper, ...] = ()
        self.original = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
        self.original.__kwdefaults__ = function.__kwdefaults__
        vars(function)["__wrapped__"] = self.original  # where `inspect` finds the signature and the source
        function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), _CHAIN: self}
        function.__code__ = (_awaiting if inspect.iscoroutinefunction(function) else _calling).__code__

    def __call__(self, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = partial(self.original, instance)
        for wrapper in self.wrappers:
            call = partial(_through, wrapper, call, instance)
        return call(*args, **kwargs)


def _chain_of(function: object) -> _Chain | None:
    defaults = function.__kwdefaults__ if type(function) is FunctionType else None
    return defaults.get(_CHAIN) if defaults else None


def _through(wrapper: Wrapper, inner: Callable[..., Any], instance: Any, /, *args: Any, **kwargs: Any) -> Any:
    return wrapper(inner, instance, args, kwargs)


def _calling(self: Any, *args: Any, _harnesslog_chain: _Chain, **kwargs: Any) -> Any:
    return _harnesslog_chain(self, args, kwargs)


async def _awaiting(self: Any, *args: Any, _harnesslog_chain: _Chain, **kwargs: Any) -> Any:
    return await _harnesslog_chain(self, args, kwargs)
