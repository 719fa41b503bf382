"""Programs in the text form, and what running them costs."""

import os
from pathlib import Path

import ferrule


def compiled(text):
    return ferrule.compile(ferrule.parse(text))


def vm_of(text, **options):
    return ferrule.VM(compiled(text), **options)


def resident_mebibytes():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 2**20
