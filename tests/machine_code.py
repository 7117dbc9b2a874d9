"""Reads a kernel's machine code, to find the one way in which we know `ptxas` to miscompile.

Before lanes may part, `BSSY Bn` adds them to *convergence barrier* n. `BSYNC Bn` waits for them
all and clears it, and a lane that jumps past that must first leave by `BREAK Bn`. `ptxas` can omit
the `BREAK`. If the barrier is then used again, it waits for lanes that are elsewhere, and the warp
falls apart. docs/protocol.md says which source code brings that about.
"""

import re
import subprocess
import tempfile

from cuda.pathfinder import find_nvidia_binary_utility

_INSTRUCTION = re.compile(r"\s*/\*(\w+)\*/\s+(@!?U?P\w+)?\s*(\w+)(\S*)\s*(.*);")


def disassemble(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [find_nvidia_binary_utility("nvdisasm"), "--print-code", file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def abandoned_barriers(listing):
    """The address of each `BSSY` from which some path misses both `BSYNC` and `BREAK`.

    A path may end the thread, which leaves all barriers. It is reported if it comes to another
    `BSSY` of the same barrier.
    """
    program, labels = [], {}
    for line in listing.splitlines():
        if match := _INSTRUCTION.match(line):
            program.append(match.groups())
        elif line.endswith(":"):
            labels[line.strip(" :")] = len(program)

    def is_abandoned(start, barrier):
        # Each path has the guard of a `BREAK` that it has just passed, if there is one.
        pending, seen = [(start + 1, None)], set()
        while pending:
            place, broken_if = step = pending.pop()
            if step in seen or place == len(program):
                continue
            seen.add(step)
            _, guard, name, modifiers, operands = program[place]
            if re.search(rf"\b{barrier}\b", operands):
                if name == "BSSY":
                    return True
                if not guard:
                    continue
                broken_if = guard
            is_jump = name in ("BRA", "BRX", "CALL")
            if is_jump and not (guard and guard == broken_if):
                targets = re.findall(r"[.$][\w$]+", operands)
                pending += [(labels[each], None) for each in targets if each in labels]
            is_sure = not guard and not (name == "BRA" and (modifiers or "," in operands))
            if not (is_sure and name in ("BRA", "BRX", "EXIT", "RET", "BPT")):
                pending.append((place + 1, None if is_jump and guard == broken_if else broken_if))
        return False

    return [
        address
        for place, (address, _, name, _, operands) in enumerate(program)
        if name == "BSSY" and is_abandoned(place, operands.split(",")[0])
    ]
