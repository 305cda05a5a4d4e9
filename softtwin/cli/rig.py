"""The commands for setting up hardware."""

import math
from contextlib import closing, suppress
from pathlib import Path

import click

from softtwin.cli import tags
from softtwin.cli.common import PATH, emit, json_option, output_options, seed_option


@click.group(commands=[tags.lens, tags.tag])
def rig() -> None:
    """Set up a real rig, or run a virtual one.

    Example: softtwin rig init arm --out my-rig.toml
    """


@rig.command()
@click.argument("robot", default="arm")
@click.option("--out", type=PATH, default="my-rig.toml", show_default=True, help="The hardware file to write.")
@output_options
def init(robot: str, out: Path, overwrite: bool, as_json: bool) -> None:
    """Write a commented hardware file.

    ROBOT is arm (the default), or another such as bend.

    Example: softtwin rig init arm --out my-rig.toml
    """
    from softtwin.lab.bringup.setup import write_template

    write_template(robot, out, overwrite)
    emit({"rig": out}, f"Fill in what {out} marks REQUIRED, then run: softtwin rig doctor {out}", as_json)


@rig.command("list")
@json_option
def list_devices(as_json: bool) -> None:
    """Find the serial ports and cameras.

    Example: softtwin rig list
    """
    from softtwin.lab.bringup import setup as rig_setup

    ports, cameras = rig_setup.serial_ports(), rig_setup.cameras()
    port_lines = [f"  {p['port']}  {p['description']}{'  <- a Nucleo' if p['st_link'] else ''}" for p in ports]
    camera_lines = [f"  {camera['source']}  (driver {camera['driver']})" for camera in cameras]
    lines = ["Serial ports:", *(port_lines or ["  none"]), "Cameras:", *(camera_lines or ["  none"])]
    emit({"ports": ports, "cameras": cameras}, "\n".join(lines), as_json)


@rig.command()
@click.argument("file", type=PATH)
@json_option
def doctor(file: Path, as_json: bool) -> None:
    """Check the rig of a hardware FILE with small pulses. The robot will move.

    Real hardware arms only after this has passed, and again after each change to the file.

    Example: softtwin rig doctor my-rig.toml
    """
    from softtwin.lab.bringup.doctor import doctor

    findings = []
    for finding in doctor(file):
        findings.append(finding._replace(remedy="") if finding.passed else finding)
        check, passed, detail, remedy = findings[-1]
        click.echo(f"{'ok  ' if passed else 'FAIL'} {check}: {detail}" + f"\n     {remedy}" * bool(remedy), err=as_json)
    passed = all(finding.passed for finding in findings)
    verdict = f"Passed. Use it as --rig {file}" if passed else "Fix what failed, and run the doctor again."
    emit({"passed": passed, "findings": [finding._asdict() for finding in findings]}, verdict, as_json)
    click.get_current_context().exit(0 if passed else 1)


@rig.command()
@click.option("--drive", type=PATH, help="Copy it to the board's USB drive, in place of using st-flash.")
@click.option("--out", type=PATH, help="Only build it, into this .bin file.")
@output_options
def flash(drive: Path | None, out: Path | None, overwrite: bool, as_json: bool) -> None:
    """Build the firmware and write it to a Nucleo-F413ZH. Turn the air off first.

    Example: softtwin rig flash
    """
    from softtwin.hw.board.toolchain import build_image
    from softtwin.lab.bringup import setup as rig_setup

    if out and drive:
        raise click.UsageError("--out only builds, so it cannot go with --drive")
    confirmed = False
    if out:
        build_image(out, overwrite=overwrite)
        text = f"Built {out}"
    elif confirmed := rig_setup.flash(drive):
        text = "Flashed. Next: softtwin rig doctor"
    else:
        text = "Copied, but the drive did not confirm it. softtwin rig doctor shows whether the firmware answers."
    emit({"flashed": not out, "confirmed": confirmed, "image": out}, text, as_json)


@rig.command()
@click.argument("file", type=PATH)
@click.option("--seconds", type=click.FloatRange(1, 600), default=20.0, show_default=True, help="How long to watch.")
@json_option
def pivot(file: Path, seconds: float, as_json: bool) -> None:
    """Measure the arm's pivot and radius.

    While it watches, tilt the vented link in all directions.

    Example: softtwin rig pivot my-rig.toml
    """
    from softtwin.lab.bringup.setup import measure_pivot

    centre, radius, rms = measure_pivot(file, seconds)
    shown = ", ".join(f'"{1e3 * value:.1f} mm"' for value in centre)
    lines = f'pivot = [{shown}]\nradius = "{1e3 * radius:.1f} mm"'
    text = f"The fit is within {1e3 * rms:.1f} mm RMS. Under [pose], set:\n{lines}"
    emit({"pivot_m": centre.tolist(), "radius_m": radius, "rms_m": rms}, text, as_json)


@rig.command()
@click.argument("robot", default="arm")
@click.option("--out", type=PATH, default="virtual-rig.toml", show_default=True, help="The hardware file to write.")
@click.option("--cameras/--no-cameras", default=None, help="Render frames.  [default: if the robot has cameras]")
@click.option("--seconds", type=click.FloatRange(0), default=math.inf, help="Stop after this long, not at Ctrl-C.")
@click.option("--fault", help="A fault to inject, such as sensor-wire. A wrong name lists them all.")
@click.option("--after", type=click.FloatRange(0), default=2.0, show_default=True, help="Armed seconds before it.")
@seed_option
@output_options
def virtual(
    robot: str,
    out: Path,
    cameras: bool | None,
    seconds: float,
    fault: str | None,
    after: float,
    seed: int,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Serve a virtual rig in real time.

    Another process uses it as hardware. ROBOT is arm (the default), another such as bend, or a twin's TOML file.
    The result is printed once the rig is ready.

    Example: softtwin rig virtual arm --out virtual-rig.toml
    """
    from softtwin.hw.virtual.bench import Bench, check_fault
    from softtwin.hw.virtual.server import Server
    from softtwin.registry import find_robot
    from softtwin.sim.catalog import default_twin, load_twin

    if fault:
        check_fault(fault)
    twin = load_twin(robot) if robot.lower().endswith(".toml") else default_twin(robot)
    bench = Bench(twin, cameras=find_robot(twin.robot).has_cameras if cameras is None else cameras)
    with closing(Server(bench, out, overwrite)) as server, suppress(KeyboardInterrupt):
        bench.reset(seed)
        emit({"rig": out, "port": server.port}, f"Serving. Use it as --rig {out}, and stop it with Ctrl-C.", as_json)
        server.run(seconds, fault, after)


COMMANDS: list[click.Command] = [rig]
