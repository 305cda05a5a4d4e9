"""The `softtwin` command. Each command imports its job only when it runs, so that help is quick."""

import functools
import logging
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

import click

import softtwin
from softtwin.cli import (
    arm,
    bend,
    calibration,
    control,
    gripper,
    groups,
    importing,
    markers,
    outline,
    rig,
    show,
    trunk,
    twin,
    validation,
)
from softtwin.errors import SofttwinError
from softtwin.files import naming_full_disk, protects_inputs

_MODULES = twin, bend, markers, outline, arm, trunk, gripper, importing, calibration, validation, control, rig, show
_COMMANDS = [
    groups.collect,
    groups.train,
    *(command for module in _MODULES for command in module.COMMANDS),
]


def _repeat_interrupt(unraisable: Any) -> None:
    """Raise Ctrl-C again if Python has discarded it inside a finaliser, of which h5py runs many."""
    if issubclass(unraisable.exc_type, KeyboardInterrupt):
        threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(unraisable)


class _Group(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands by purpose, each with the whole first sentence of its help."""
        width = max(map(len, self.commands))
        for purpose, commands in groups.by_purpose(self).items():
            with formatter.section(purpose):
                formatter.write_dl([(f"{each.name:{width}}", each.get_short_help_str(200)) for each in commands])

    def invoke(self, ctx: click.Context) -> Any:
        """Show progress on standard error, and turn an expected failure into one line."""
        logger, handler = logging.getLogger("softtwin"), logging.StreamHandler()
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        hook, sys.unraisablehook = sys.unraisablehook, _repeat_interrupt
        try:
            return super().invoke(ctx)
        except (SofttwinError, OSError) as error:
            raise click.ClickException(str(error)) from None
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:  # Without its context it prints no usage.
            raise click.UsageError(error.format_message()) from None
        finally:
            sys.unraisablehook = hook
            logger.removeHandler(handler)


@click.group(cls=_Group, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(softtwin.__version__)
def main() -> None:
    """A digital twin for soft pneumatic robots.

    Start with `softtwin demo --out demo`. Each command's --help gives its options and an example.
    """


def _guarded(callback: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(callback)
    def guarded(**options: Any) -> Any:
        # Each output reports a full disk itself. This covers the files of other libraries, such as Numba's cache.
        with naming_full_disk(f"a cache or a temporary file for {options.get('out') or 'this command'}"):
            return protects_inputs(callback)(**options)

    return guarded


def _guard(command: click.Command) -> None:
    """Protect the input files of this command and of all its subcommands from being overwritten."""
    if isinstance(command, click.Group):
        for each in command.commands.values():
            _guard(each)
    elif command.callback:
        command.callback = _guarded(command.callback)


_guard(main)
