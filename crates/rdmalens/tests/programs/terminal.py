"""terminal.py STEP... -- COMMAND: runs COMMAND on a terminal of its own, and exits as it does.

A step is `ctrl-c`, `hang-up`, or a shell command, which is repeated until it succeeds and finds
COMMAND's process id in $PID. The step `show` copies the terminal's output to standard output, to
its end. A first step `columns=N` sets the terminal's width.
"""

import contextlib
import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios
import time

split = sys.argv.index("--")
steps, command = sys.argv[1:split], sys.argv[split + 1:]
columns = int(steps.pop(0).split("=")[1]) if steps[0].startswith("columns=") else 0
pid, terminal = pty.fork()
if pid == 0:
    fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    os.execvp(command[0], command)
deadline = time.monotonic() + 50
for step in steps:
    if step == "ctrl-c":
        os.write(terminal, b"\x03")
    elif step == "show":
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError):
            while output := os.read(terminal, 4096):
                sys.stdout.buffer.write(output)
    elif step == "hang-up":
        os.close(terminal)
    else:
        while subprocess.call(step, shell=True, env={**os.environ, "PID": str(pid)}) != 0:
            if time.monotonic() > deadline:
                os.kill(pid, 9)
                sys.exit(f"it never succeeded: {step}")
            time.sleep(0.01)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
