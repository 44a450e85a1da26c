"""The entry point."""

import gc
import importlib.util
import os
import sys
from typing import Annotated

import typer

from hdlss_jax._checks import InputError
from hdlss_jax._version import __version__

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for _name in ("simulate", "study", "figures", "fit", "plan", "bench"):
    if importlib.util.find_spec(f"hdlss_jax.cli.{_name}"):
        app.command()(getattr(importlib.import_module(f"hdlss_jax.cli.{_name}"), _name))


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Monte Carlo for PCA when the dimension d dwarfs the sample size n."""
    if version or context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())
        raise typer.Exit


def _reuse_compiled_code() -> None:
    """Turn on JAX's cache on disk, for this process. The user's own JAX settings come first."""
    os.environ.setdefault(
        "JAX_COMPILATION_CACHE_DIR",
        os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hdlss_jax"),
    )
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def run(arguments: list[str] | None = None) -> int:
    """Run the command line and return its exit status. A user's mistake is one line and status 2."""
    try:
        return app(arguments, prog_name="hdlss", standalone_mode=False) or 0
    except (KeyboardInterrupt, typer.Abort):
        return 130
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
    _reuse_compiled_code()
    gc.set_threshold(200_000)  # importing and tracing make many objects that all stay alive
    status = run()
    gc.freeze()
    sys.exit(status)
