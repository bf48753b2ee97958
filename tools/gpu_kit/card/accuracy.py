"""Stage 1: tiny models against the logits that transformers gave when the kit was packed."""

import json
from typing import Any

import numpy as np

from .support import KIT, Failed, Figures, join_ids, require_same_bits, run_artifact, score


class Model:
    """`ids` is a prompt and transformers' greedy continuation. `exact` holds its logits in f32,
    and `bf16_norms` and `bf16_peaks` how far each row is off when it runs in bf16."""

    def __init__(self, name: str) -> None:
        self.artifact = KIT / "models" / name
        self.stored = dict(np.load(KIT / "models" / f"{name}.npz"))
        self.ids: list[int] = self.stored["ids"].tolist()
        self.prefill = int(self.stored["prefill"])
        self.is_batched = "batch_ids" in self.stored

    def check_logits(self, found: Any) -> Figures:
        """The project's accuracy rule, for prefill and decode apart, and a looser one by row."""
        exact, own = self.stored["exact"].astype(np.float64), self.stored["bf16_norms"]
        errors, norms = np.linalg.norm(found - exact, axis=1), np.linalg.norm(exact, axis=1)
        if self.stored["rounds_routes"]:
            return self.check_typical_rows(errors / norms, own / norms)
        wrong = np.flatnonzero(~(errors / norms <= 3 * (own / norms).max()))
        if wrong.size:
            raise Failed(
                f"of {self.prefill} prefilled and {len(exact) - self.prefill} decoded rows, "
                f"{wrong.size} are wrong: {wrong[:16].tolist()}, "
                f"by {(errors / norms)[wrong[:16]].round(3).tolist()}"
            )
        figures = {}
        phases = {"prefill": slice(self.prefill), "decode": slice(self.prefill, None)}
        for phase, rows in phases.items():
            ratio = float(np.linalg.norm(errors[rows]) / np.linalg.norm(own[rows]))
            if ratio > 1.5:
                raise Failed(f"the error of {phase} is {ratio:.2f} times that of bf16 itself")
            figures[f"{phase}_error_over_bf16"] = round(ratio, 3)
        return figures

    def check_typical_rows(self, errors: Any, own: Any) -> Figures:
        """The rule for a mixture of experts, where rounding can change a row's route."""
        typical, figures = np.median(own), {}
        for phase, rows in (
            ("prefill", errors[: self.prefill]),
            ("decode", errors[self.prefill :]),
        ):
            ratio = float(np.median(rows) / typical)
            if not ratio <= 1.5:
                raise Failed(
                    f"the median error of {phase} is {ratio:.2f} times that of bf16 itself"
                )
            figures[f"{phase}_error_over_bf16"] = round(ratio, 3)
        outliers, allowed = (np.count_nonzero(~(one <= 3 * typical)) for one in (errors, own))
        if outliers > allowed:
            raise Failed(f"{outliers} rows are far off, and {allowed} for bf16 itself")
        return figures

    def check_generation(self, pdl: bool) -> None:
        wanted = self.ids[self.prefill :]
        given = ("--ids", join_ids(self.ids[: self.prefill]), "--max-tokens", len(wanted))
        greedy = ("--temperature", 0, "--ignore-eos", "--json")
        found = json.loads(run_artifact(self.artifact, "generate", *given, *greedy, pdl=pdl))["ids"]
        for row, (token, best) in enumerate(zip(found, wanted, strict=True), self.prefill - 1):
            logits = self.stored["exact"][row]
            if logits[best] - logits[token] > 3 * self.stored["bf16_peaks"][row]:
                raise Failed(f"it generates {found}, and transformers {wanted}")
            # After a near tie has gone the other way, the stored logits are of another sequence.
            if token != best:
                break


def check_model(name: str, pdl: bool) -> Figures:
    model = Model(name)
    logits = score(model.artifact, model.ids, model.prefill, pdl)
    figures = model.check_logits(logits)
    model.check_generation(pdl)
    if pdl:
        require_same_bits(logits, score(model.artifact, model.ids, model.prefill, pdl=False))
    return figures
