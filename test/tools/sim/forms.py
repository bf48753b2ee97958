"""Spells the forms of Hopper's own instructions so that those of two compilers can be compared.

A report lists the opcodes that ran and the modes of their descriptors and tensor maps. PTX text
gives the opcodes alone, but also for kernels that are too large to run.
"""

import re

HOPPER = re.compile(r"wgmma|mbarrier|bulk|fence\.proxy|cluster|mapa|getctarank|tensormap|matrix")
# What an opcode means when it is left out.
DEFAULTS = {"mbarrier": {"release", "acquire", "cta"}, "cp": {"tile"}}


def spell(form):
    """The forms that an opcode or a mode stands for. A wgmma's shape and its types are two."""
    if " " in form:
        return {form}
    mnemonic, *modifiers = form.replace("shared::cta", "shared").split(".")
    if "mma_async" in modifiers:
        shape = next(word for word in modifiers if word.startswith("m64"))
        rest = [word for word in modifiers if word not in (shape, "mma_async", "sync", "aligned")]
        return {f"wgmma of shape {shape}", f"wgmma of types {'.'.join(rest)}"}
    kept = [word for word in modifiers if word not in DEFAULTS.get(mnemonic, ())]
    # The order of a copy's two state spaces is its direction. No other order matters.
    spaces = [word for word in kept if word.startswith(("shared", "global"))]
    return {".".join([mnemonic, *sorted(set(kept) - set(spaces)), *spaces])}


def of_report(report):
    return {each for row in report["kernels"] for form in row["forms"] for each in spell(form)}


def of_ptx(text):
    text = re.sub(r"//.*", "", text)
    opcodes = re.findall(r"(?<![\w.%$:])[a-z]\w*(?:\.[\w:]+)+", text)
    forms = {each for opcode in set(opcodes) if HOPPER.search(opcode) for each in spell(opcode)}
    if re.search(r"\.(reqnctapercluster|explicitcluster)|%n?cluster", text):
        forms.add("launch in clusters")
    return forms
