"""The sections of gpu.py, in the order that they run."""

from gpu_sections import attention, checks, decoding, norm, steps

SECTIONS = checks.SECTIONS | attention.SECTIONS | norm.SECTIONS | steps.SECTIONS | decoding.SECTIONS
