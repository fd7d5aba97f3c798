"""`launcher.py FILE COMMAND...` runs the command, and writes its seconds, CPU seconds and peak resident bytes.

A child's peak starts at its parent's, so a command must be started by a process as small as this one.
"""

import os
import sys
import time


def main() -> int:
    file, *command = sys.argv[1:]
    start = time.perf_counter()
    try:
        child = os.posix_spawnp(command[0], command, os.environ)
    except OSError as error:
        sys.exit(str(error))
    _, status, usage = os.wait4(child, 0)
    seconds = time.perf_counter() - start
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    os.write(os.open(file, os.O_WRONLY), f"{seconds} {usage.ru_utime + usage.ru_stime} {peak_bytes}".encode())
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
