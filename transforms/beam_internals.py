"""Every use that the library makes of what Beam and CPython do not promise. Each has a test of its own.

Beam is imported inside the functions, since storage and the readers use this module without it.
"""

import contextlib
import lzma
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


class StartsYamlPipeline:
    """Tells Beam's YAML launcher that a transform takes no input."""

    _yaml_requires_inputs = False


def options_of_file_systems() -> Any:
    """Gives the options that Beam's own file systems use in this process: an object, a dict or None."""
    from apache_beam.io.filesystems import FileSystems
    from apache_beam.options.value_provider import RuntimeValueProvider

    return FileSystems._pipeline_options or RuntimeValueProvider.runtime_options


def list_entries(file_system: Any, path: str) -> Iterable[Any]:
    """Lists a path. Beam's public `match` expands globs, which would misread a name that has brackets in it."""
    return file_system._list(path)


def kept_with(pipeline: Any, make: Callable[[], T]) -> T:
    """Gives a pipeline's one object of a class. It may refer to the pipeline, so a table of ours would keep both."""
    attributes, name = vars(pipeline), f"tokenbeam{make.__name__}"
    if name not in attributes:
        attributes[name] = make()
    return attributes[name]


def pickled(value: Any) -> bytes:
    """Pickles a value as Beam pickles a DoFn, so that it may hold a user's lambda."""
    from apache_beam.internal import pickler

    return pickler.dumps(value)


def unpickled(content: bytes) -> Any:
    from apache_beam.internal import pickler

    return pickler.loads(content)


def before_each_apply(pipeline: Any, check: Callable[[Any, Any, Any], None]) -> None:
    """Has `check` called with each transform, its input, and the applied transform that it is to be a part of."""
    apply = pipeline.apply

    def checked_apply(transform: Any, given: Any = None, label: str | None = None) -> Any:
        check(transform, given, pipeline.transforms_stack[-1])
        return apply(transform, given, label)

    pipeline.apply = checked_apply


def around_each_run(pipeline: Any, context: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
    """Enters the context when the pipeline is run, and leaves it when its job has ended or has been waited for."""
    from apache_beam.runners.runner import PipelineState

    run = pipeline.run

    def run_in_context(*arguments: Any, **named: Any) -> Any:
        with contextlib.ExitStack() as stack:
            stack.enter_context(context())
            result = run(*arguments, **named)
            if not PipelineState.is_terminal(result.state):
                held, wait = stack.pop_all(), result.wait_until_finish

                def wait_in_context(*arguments: Any, **named: Any) -> Any:
                    with held:
                        return wait(*arguments, **named)

                result.wait_until_finish = wait_in_context
            return result

    pipeline.run = run_in_context


def stop_timed_flushes() -> None:
    """Stops the timer by which Beam's local runner empties buffers that other threads are writing to, with no lock.

    That loses elements in silence, or cuts one in two. No option turns it off. Full buffers are still sent.
    """
    from apache_beam.runners.portability.fn_api_runner import worker_handlers

    worker_handlers.DATA_BUFFER_TIME_LIMIT_MS = 0


def raise_on_damaged_later_stream(decompressing: Any) -> None:
    """Makes a bz2 or lzma file raise at a damaged second stream, which it would take for trailing garbage."""
    decompressing._buffer.raw._trailing_error = ()


class _XzAfterPadding:
    """A decompressor for what follows an xz stream. While that is only zeros, it counts as having ended."""

    def __init__(self, **options: Any) -> None:
        self._stream, self._has_begun = lzma.LZMADecompressor(**options), False

    @property
    def eof(self) -> bool:
        return self._stream.eof or not self._has_begun

    def decompress(self, data: bytes, max_length: int) -> bytes:
        if not self._has_begun:
            data = data.lstrip(b"\0")
            self._has_begun = bool(data)
        return self._stream.decompress(data, max_length)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def skip_padding_between_xz_streams(decompressing: Any) -> None:
    """Makes an lzma file skip the zeros that the format allows after each stream."""
    decompressing._buffer.raw._decomp_factory = _XzAfterPadding
