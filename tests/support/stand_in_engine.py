"""Takes the place of `podman` or `docker`. Its containers are made by bubblewrap, and have no cgroup.

Its settings are `info`, `is_missing` for the image, and `fails`, which maps a verb to a message.
"""

import csv
import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

HERE = Path(__file__).parent
SETTINGS = json.loads((HERE / "settings").read_text())


def run(arguments):
    flags = [argument.partition("=")[::2] for argument in arguments[:-2]]
    named, command = dict(flags), [*SETTINGS["bwrap"], "--as-pid-1"]
    for flag, value in flags:
        if flag == "--mount":
            mount = dict(field.partition("=")[::2] for field in next(csv.reader([value])))
            target = mount["destination"]
            command += [x for parent in Path(target).parents[-2::-1] for x in ("--dir", str(parent))]
            if mount["type"] == "tmpfs":
                command += ["--perms", mount["tmpfs-mode"], "--tmpfs", target]
            else:
                command += ["--ro-bind" if "readonly" in mount else "--bind", mount["source"], target]
    (HERE / "hosts").write_text("127.0.0.1 localhost\n")
    command += ["--ro-bind", str(HERE / "hosts"), "/etc/hosts"]
    command += ["--remount-ro", "/"] if "--read-only" in named else []
    variables = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    variables |= dict(value.split("=", 1) for flag, value in flags if flag == "--env")
    command += [*SETTINGS["as"], named["--entrypoint"], arguments[-1]]
    if SETTINGS["as"]:
        os.fchown(1, 65534, 65534)
    print("WARNING: This is a stand-in.", file=sys.stderr, flush=True)
    info = os.open(HERE / f"{named['--name']}.json", os.O_CREAT | os.O_WRONLY)
    os.set_inheritable(info, True)
    command[1:1] = ["--info-fd", str(info)]
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(command[0], command, variables | {"PATH": "/usr/bin:/bin"})


def alive():
    """The name of each container that is running, and the id of its first process."""
    for file in HERE.glob("*.json"):
        with suppress(OSError, ValueError):
            info = json.loads(file.read_text())
            if Path(f"/proc/{info['child-pid']}/ns/mnt").stat().st_ino == info["mnt-namespace"]:
                yield file.stem, info["child-pid"]


def main(verb, *arguments):
    with (HERE / "calls").open("a") as calls:
        print(json.dumps([verb, *arguments]), file=calls)
    if problem := SETTINGS.get("fails", {}).get(verb):
        print(problem, file=sys.stderr)
        sys.exit(125)
    if verb == "info":
        print(json.dumps(SETTINGS["info"]))
    elif verb == "image":
        sys.exit(SETTINGS.get("is_missing", False))
    elif verb == "run":
        run(arguments)
    elif verb == "ps":
        sys.stdout.write("".join(dict(alive())))
    elif verb == "rm" and (first := dict(alive()).get(arguments[-1])):
        os.kill(first, 9)


if __name__ == "__main__":
    main(*sys.argv[1:])
