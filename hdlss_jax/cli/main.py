"""The entry point."""

import _thread
import gc
import os
import signal
import sys
import threading
from typing import Annotated

import typer

from hdlss_jax._checks import InputError
from hdlss_jax._version import __version__
from hdlss_jax.cli.bench import bench
from hdlss_jax.cli.figures import figures
from hdlss_jax.cli.fit import fit
from hdlss_jax.cli.plan import plan
from hdlss_jax.cli.simulate import simulate
from hdlss_jax.cli.study import study
from hdlss_jax.cli.table import compare, table

_INTERRUPTED = 130  # the shell's status for Ctrl-C
_AGAIN_AFTER = 0.1  # seconds: long enough to leave the code that lost it

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for _command in (simulate, study, table, compare, figures, fit, plan, bench):
    app.command()(_command)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Monte Carlo for PCA when the dimension d dwarfs the sample size n."""
    if version or context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())
        raise typer.Exit


class _Interrupt(KeyboardInterrupt):
    """Ctrl-C, which comes again if it is lost.

    Python drops an exception that is raised in a callback of the garbage collector, and JAX has such a callback.
    Some libraries also swallow one while they are imported.
    """

    seen = False

    def __del__(self) -> None:  # if it was not lost, the process ends first
        threading.Timer(_AGAIN_AFTER, _thread.interrupt_main).start()


def _on_interrupt(*_: object) -> None:
    _Interrupt.seen = True
    raise _Interrupt


def run(arguments: list[str] | None = None) -> int:
    """Run the command line and return its exit status. A user's mistake is one line and status 2."""
    try:
        return app(arguments, prog_name="hdlss", standalone_mode=False) or 0
    except (KeyboardInterrupt, typer.Abort):
        return _INTERRUPTED
    except (InputError, OSError, FloatingPointError) as error:
        message = str(error)
    except Exception as error:
        if not hasattr(error, "format_message"):  # the parser's errors have no public class in every typer
            raise
        message = error.format_message()
    print("hdlss:", " ".join(message.split()), file=sys.stderr)
    return 2


def main() -> None:
    """The `hdlss` command."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _on_interrupt)
    gc.set_threshold(200_000)  # importing and tracing make many objects that all stay alive
    try:
        status = run()
    except BaseException:  # an import that is interrupted may raise anything
        if not _Interrupt.seen:
            raise
        status = _INTERRUPTED
    if status:  # files are closed by now, so do not wait for a compilation or a last task
        sys.stdout.flush()
        os._exit(status)
    gc.freeze()
    sys.exit(status)
