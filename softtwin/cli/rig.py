"""The commands for setting up hardware."""

import math
from contextlib import closing, suppress
from pathlib import Path

import click

from softtwin.cli import tags
from softtwin.cli.common import PATH, emit, json_option, output_options, seed_option

_NUCLEO, _ARDUINOS = "nucleo-f413zh", ("uno", "mega", "other")


@click.group(commands=[tags.lens, tags.tag])
def rig() -> None:
    """Set up a real rig, or run a virtual one.

    Example: softtwin rig init arm --out my-rig.toml
    """


@rig.command()
@click.argument("robot", default="arm")
@click.option("--out", type=PATH, default="my-rig.toml", show_default=True, help="The hardware file to write.")
@click.option("--bench", default="nucleo", show_default=True, help="The board and its valves: see above.")
@click.option("--board", type=click.Choice(_ARDUINOS), help="The Arduino.  [default: uno, or mega if it must be]")
@click.option("--pose", help="flex, aruco, or board for your own driver.  [default: what suits the robot]")
@click.option("--twin", type=PATH, help="The twin's file, which sets the number of valves and sensors.")
@output_options
def init(
    robot: str,
    out: Path,
    bench: str,
    board: str | None,
    pose: str | None,
    twin: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Write a commented hardware file.

    ROBOT is arm (the default), or another such as bend. The benches are:

    \b
    nucleo         a Nucleo-F413ZH with proportional valves or regulators
    fill-and-vent  an Arduino with two solenoid valves for each chamber
    three-way      an Arduino with one three-way solenoid valve for each
    regulator-pwm  an Arduino that sets regulators by PWM
    regulator-dac  an Arduino that sets regulators through an I2C DAC
    own            your own driver, as for a Raspberry Pi or a DAQ card

    Example: softtwin rig init bend --bench fill-and-vent --out my-rig.toml
    """
    from softtwin.lab.bringup.template import write_template

    write_template(robot, out, overwrite, bench, board, pose, twin)
    flex = "rig zero" in out.read_text(encoding="utf-8")
    steps = [f"  softtwin rig {step} {out}" for step in ["flash"] * (bench != "own") + ["zero"] * flex + ["doctor"]]
    first = f"Fill in what {out} marks REQUIRED{', except pose.zero and pose.gain' * flex}. Then run:"
    air = ["Keep the air and the 12 V off until you run the doctor."] * (bench != "own")
    emit({"rig": out}, "\n".join([first, *steps, *air]), as_json)


@rig.command("list")
@json_option
def list_devices(as_json: bool) -> None:
    """Find the serial ports and cameras.

    Example: softtwin rig list
    """
    from softtwin.lab.bringup import setup as rig_setup

    ports, cameras = rig_setup.serial_ports(), rig_setup.cameras()
    hints = ["  <- a Nucleo" if p["st_link"] else "  <- perhaps an Arduino" if p["arduino"] else "" for p in ports]
    port_lines = [f"  {p['port']}  {p['description']}{hint}" for p, hint in zip(ports, hints, strict=True)]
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
@click.argument("file", type=PATH, required=False)
@click.option("--board", type=click.Choice([*_ARDUINOS, _NUCLEO]), help="[default: that of FILE, or the Nucleo]")
@click.option("--port", help="An Arduino's serial port, in place of that in FILE.")
@click.option("--drive", type=PATH, help="Copy it to a Nucleo's USB drive, in place of using st-flash.")
@click.option("--out", type=PATH, help="Only build it: into a .bin file for the Nucleo, or a .hex for an Arduino.")
@click.option("--sketch", type=click.Path(path_type=Path), help="Only write this folder, for the Arduino IDE.")
@output_options
def flash(
    file: Path | None,
    board: str | None,
    port: str | None,
    drive: Path | None,
    out: Path | None,
    sketch: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Build the firmware and write it to the board. Turn the air off first.

    An Arduino's pins and valves come from the hardware FILE. Without one, they are those of the one-actuator bench.

    Example: softtwin rig flash my-rig.toml --board uno
    """
    from softtwin.hw.board import arduino, toolchain
    from softtwin.lab.bringup import setup as rig_setup

    if sum(map(bool, (port, drive, out, sketch))) > 1:
        raise click.UsageError("give only one of --port, --drive, --out and --sketch: --out only builds")
    wired = rig_setup.board_to_flash(file, board or ("uno" if sketch and not file else None))
    nucleo, confirmed = wired.model == _NUCLEO, False
    if (port or sketch) if nucleo else drive:
        raise click.UsageError("--drive is for the Nucleo, and --port and --sketch are for an Arduino")
    if sketch:
        path = arduino.write_sketch(wired, sketch, overwrite)
        text = f"Switch the 12 V off first. Then open {path} in the Arduino IDE, and upload it."
    elif out:
        toolchain.build_image(out, overwrite=overwrite) if nucleo else arduino.build_image(wired, out, overwrite)
        text = f"Built {out}"
    else:
        if not nucleo:
            arduino.flash(wired.replace(port=port or wired.port))
        confirmed = not nucleo or rig_setup.flash(drive)
        unconfirmed = "Copied, but the drive did not confirm it. softtwin rig doctor shows whether it answers."
        text = "Flashed. Next: softtwin rig doctor" if confirmed else unconfirmed
    emit({"flashed": not (out or sketch), "confirmed": confirmed, "image": out, "sketch": sketch}, text, as_json)


@rig.command()
@click.argument("file", type=PATH)
@click.option("--angles", type=(float, float), default=(0, 90), show_default=True, help="The two angles, in degrees.")
@json_option
def zero(file: Path, angles: tuple[float, float], as_json: bool) -> None:
    """Measure the zero and the gain of each flex sensor.

    It asks you to hold the vented robot at two known angles in turn.

    Example: softtwin rig zero my-rig.toml --angles 0 90
    """
    from softtwin.hw.config import Setup
    from softtwin.lab.bringup.flex import measure_flex

    def hold_at(axis: str, angle: float) -> None:
        request = f"Hold the robot with {axis} at {math.degrees(angle):g} deg, press Enter, and keep still for a second"
        click.prompt(request, default="", show_default=False, err=True)

    scale = measure_flex(Setup.load(file), (math.radians(angles[0]), math.radians(angles[1])), hold_at)
    zeros = ", ".join(f'"{volts:.4f} V"' for volts in scale.zero)
    gains = ", ".join(f'"{math.degrees(gain):.2f} deg/V"' for gain in scale.gain)
    text = f"Under [pose], set:\nzero = [{zeros}]\ngain = [{gains}]"
    emit({"zero_v": scale.zero.tolist(), "gain_rad_per_v": scale.gain.tolist()}, text, as_json)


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
